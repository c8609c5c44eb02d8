"""`noeta-sandbox pull`."""

from dataclasses import asdict

import click

from noeta_sandbox.cli.common import json_option, open_provider, print_json, resolve, say
from noeta_sandbox.cli.options import identifier
from noeta_sandbox.records.tags import task_of
from noeta_sandbox.views import Change, Pulled


@click.command()
@click.argument("sandbox", type=identifier)
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@click.option("--undo", is_flag=True, help="Take back the latest pull, even of a removed sandbox.")
@json_option
def pull(sandbox: str, dry_run: bool, undo: bool, as_json: bool) -> None:
    """Bring a sandbox's changes back to the folders that were copied in.

    Your own edits are never overwritten, and your virtual environments and caches never changed.
    Exits with 1 if an edit conflicts, or a file could not be written.
    """
    with open_provider() as provider:
        backed_up = provider._copies.backups.named
        known = (backed_up(task_of(sandbox)) or backed_up(sandbox)) if undo else []
        sandbox_id = known[0] if len(known) == 1 else resolve(provider, sandbox, or_destroyed=True)
        pulled = provider.pull(sandbox_id, dry_run=dry_run, undo=undo)
    if as_json:
        print_json(asdict(pulled))
    else:
        rows = [(change.action, change) for change in pulled.applied]
        rows += [("conflict", change) for change in pulled.conflicts]
        rows += [("skipped", change) for change in pulled.skipped]
        for label, change in rows:
            click.echo(_row(label, change))
        if not rows:
            say("Nothing to undo." if undo else "Nothing to pull.")
        elif dry_run:
            say("This was a dry run: nothing was changed.")
        elif pulled.applied and not undo:
            say(_how_to_undo(sandbox_id))
        if pulled.conflicts and not undo:
            say("Your side of each conflict is untouched. `noeta-sandbox cp` fetches the other.")
    failed = any(change.cause == "error" for change in pulled.skipped)
    raise SystemExit(1 if pulled.conflicts or failed else 0)


def summarize(pulled: Pulled, sandbox_id: str) -> None:
    """What `sync` did at the end of another command. A warning has named any work that it left."""
    for change in pulled.skipped:
        if change.cause == "cache":
            say(_row("skipped", change))
    if count := len(pulled.applied):
        say(f"Pulled {count} change{'s' * (count > 1)}. {_how_to_undo(sandbox_id)}")


def _row(label: str, change: Change) -> str:
    line = f"{change.path} ({change.reason})" if change.reason else change.path
    return f"{label:<9} {line if line.isprintable() else ascii(line)}"


def _how_to_undo(sandbox_id: str) -> str:
    return f"To take this back, run `noeta-sandbox pull {sandbox_id} --undo`."
