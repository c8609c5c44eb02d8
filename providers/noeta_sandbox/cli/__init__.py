"""The `noeta-sandbox` command.

Each command has a module here and imports the engine's library and the SDK inside its function,
so that `--help` loads neither.
"""

from typing import Any

import click

from noeta_sandbox.cli.build import build
from noeta_sandbox.cli.demo import demo
from noeta_sandbox.cli.doctor import doctor
from noeta_sandbox.cli.gc import gc
from noeta_sandbox.errors import SandboxError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SandboxError as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[build, demo, doctor, gc],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="noeta-sandbox")
def main() -> None:
    """Sandboxes for Noeta agents: Bash, files and a browser in a container.

    Settings are read from NOETA_SANDBOX_* variables.
    """
