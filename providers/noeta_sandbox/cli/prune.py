"""`noeta-sandbox prune`."""

from typing import TYPE_CHECKING

import click

from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.cli.common import json_option, open_provider
from noeta_sandbox.cli.gc import report
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.views import UNNAMED

if TYPE_CHECKING:
    from noeta_sandbox.api.provider import Provider


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def prune(dry_run: bool, as_json: bool) -> None:
    """Remove the sandboxes and checkpoints that are set aside.

    No record names them, as after an older ledger was put back. They may hold the only copy of
    someone's files, and work again if their records return.
    """
    with open_provider() as provider:
        report(provider.prune(dry_run=dry_run), dry_run, as_json)


def describe_set_aside(provider: "Provider") -> str | None:
    try:
        unnamed = [each for each in provider.prune(dry_run=True) if each.reason == UNNAMED]
    except SandboxError:  # there is no engine to hold anything, or an earlier provisioner
        ignored()
        return None
    if not unnamed:
        return None
    archives = sum(each.action == "swept" for each in unnamed)
    return (
        f"Set aside, because no record names them: {len(unnamed) - archives} sandbox(es) and "
        f"{archives} checkpoint(s). They work again if the newer ledger is put back. "
        f"To list them, run {provider._command('prune', '--dry-run')}. Without --dry-run, that "
        "removes them."
    )
