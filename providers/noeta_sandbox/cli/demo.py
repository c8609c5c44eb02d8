"""`noeta-sandbox demo`."""

import os
from pathlib import Path

import click

from noeta_sandbox.cli import options
from noeta_sandbox.cli.common import open_provider


@click.command()
@click.option(
    "--output",
    type=options.path,
    metavar="FOLDER",
    default="noeta-sandbox-demo",
    show_default=True,
    help="The folder for the screenshot.",
)
def demo(output: Path) -> None:
    """Watch an agent build a site and wreck it, and a rewind bring it back.

    The session and the sandbox are real. The model is a script, so no API key is needed.
    """
    from noeta_sandbox.demo import session

    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.BadParameter(
            f"cannot make the folder {output}: {error.strerror}.", param_hint="--output"
        ) from error
    if not os.access(output, os.W_OK):
        raise click.BadParameter(f"cannot write to {output}.", param_hint="--output")
    screenshot = output.absolute() / "screenshot.png"
    with open_provider() as provider:
        screenshot.write_bytes(session.run(provider, click.echo))
    click.echo(f"Screenshot: {screenshot}")
