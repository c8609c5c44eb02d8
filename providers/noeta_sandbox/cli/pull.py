"""`noeta-sandbox pull` and `push`."""

from dataclasses import asdict

import click

from noeta_sandbox.basics.command_line import CommandLine
from noeta_sandbox.cli.common import json_option, open_provider, print_json, resolve, say
from noeta_sandbox.cli.options import identifier
from noeta_sandbox.records.tags import task_of
from noeta_sandbox.views import NOT_WORK, Change, Pulled, Pushed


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
        command = provider._command
        fetch = provider._copies.how_to_fetch(sandbox_id, pulled.conflicts) if not undo else ""
    if as_json:
        print_json(asdict(pulled))
    else:
        has_rows = _show(pulled)
        for commits in pulled.commits:
            click.echo(f"commits   {commits.ref} ({commits.count} new)")
            if not dry_run:
                say(f"To take the commits, run `{commits.command}`.")
        if not (has_rows or pulled.commits):
            say("Nothing to undo." if undo else "Nothing to pull.")
        elif dry_run:
            say("This was a dry run: nothing was changed.")
        elif pulled.applied and not undo:
            say(_how_to_undo(sandbox_id, command))
        if fetch:
            say(f"Your side of each conflict is untouched. {fetch}")
    raise SystemExit(_exit_code(pulled))


@click.command()
@click.argument("sandbox", type=identifier)
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@json_option
def push(sandbox: str, dry_run: bool, as_json: bool) -> None:
    """Send your later edits to a sandbox's copies of your folders.

    What was changed in the sandbox is never overwritten. Exits with 1 if an edit conflicts, or a
    file could not be sent.
    """
    with open_provider() as provider:
        pushed = provider.push(sandbox_id := resolve(provider, sandbox), dry_run=dry_run)
        fetch = provider._copies.how_to_fetch(sandbox_id, pushed.conflicts)
    if as_json:
        print_json(asdict(pushed))
    else:
        if not _show(pushed):
            say("Nothing to push.")
        elif dry_run:
            say("This was a dry run: nothing was changed.")
        if fetch:
            say(f"The sandbox's side of each conflict is untouched. {fetch}")
    raise SystemExit(_exit_code(pushed))


def summarize(pulled: Pulled, sandbox_id: str, command: CommandLine) -> None:
    """What `sync` did at the end of another command. A warning has named any work that it left."""
    for change in pulled.skipped:
        if change.cause in NOT_WORK:
            say(_row("skipped", change))
    if count := len(pulled.applied):
        say(f"Pulled {count} change{'s' * (count > 1)}. {_how_to_undo(sandbox_id, command)}")


def _show(merged: Pulled | Pushed) -> bool:
    rows = [(change.action, change) for change in merged.applied]
    rows += [("conflict", change) for change in merged.conflicts]
    rows += [("skipped", change) for change in merged.skipped]
    for label, change in rows:
        click.echo(_row(label, change))
    return bool(rows)


def _exit_code(merged: Pulled | Pushed) -> int:
    return int(bool(merged.conflicts) or any(change.cause == "error" for change in merged.skipped))


def _row(label: str, change: Change) -> str:
    line = f"{change.path} ({change.reason})" if change.reason else change.path
    return f"{label:<9} {line if line.isprintable() else ascii(line)}"


def _how_to_undo(sandbox_id: str, command: CommandLine) -> str:
    return f"To take this back, run {command('pull', sandbox_id, '--undo')}."
