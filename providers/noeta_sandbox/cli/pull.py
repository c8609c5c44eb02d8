"""`noeta-sandbox pull`."""

from dataclasses import asdict

import click

from noeta_sandbox.cli.common import json_option, open_provider, print_json, resolve, say
from noeta_sandbox.cli.options import identifier


@click.command()
@click.argument("sandbox", type=identifier)
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@json_option
def pull(sandbox: str, dry_run: bool, as_json: bool) -> None:
    """Bring a sandbox's changes back to the folders that were copied in.

    Your own edits are never overwritten. Exits with 1 if any of them conflicts.
    """
    with open_provider() as provider:
        pulled = provider.pull(resolve(provider, sandbox, or_destroyed=True), dry_run=dry_run)
    if as_json:
        print_json(asdict(pulled))
    else:
        rows = [(change.action, change) for change in pulled.applied]
        rows += [("conflict", change) for change in pulled.conflicts]
        rows += [("skipped", change) for change in pulled.skipped]
        for label, change in rows:
            line = f"{change.path} ({change.reason})" if change.reason else change.path
            click.echo(f"{label:<9} {line if line.isprintable() else ascii(line)}")
        if not rows:
            say("Nothing to pull.")
        elif dry_run:
            say("This was a dry run: nothing was changed.")
        if pulled.conflicts:
            say("Your side of each conflict is untouched. `noeta-sandbox cp` fetches the other.")
    raise SystemExit(1 if pulled.conflicts else 0)
