"""`noeta-sandbox diff`."""

import collections
import stat
from dataclasses import asdict

import click

from noeta_sandbox.cli.common import json_option, open_provider, print_json, resolve, say
from noeta_sandbox.cli.options import identifier
from noeta_sandbox.views import Difference

_KINDS = {stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFIFO: "FIFO"}


@click.command()
@click.argument("name", metavar="SANDBOX", type=identifier)
@click.argument("old", metavar="CHECKPOINT", type=identifier)
@click.argument("new", metavar="[LATER]", type=identifier, required=False)
@click.option("--patch", "-p", is_flag=True, help="Print a patch for `git apply`.")
@click.option("--home", is_flag=True, help="List changes in $HOME too.")
@click.option("--path", "paths", multiple=True, metavar="PATH", help="Only this. Repeatable.")
@json_option
def diff(
    name: str,
    old: str,
    new: str | None,
    patch: bool,
    home: bool,
    paths: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show what changed since a checkpoint, or between two."""
    with open_provider() as provider:
        sandbox_id = resolve(provider, name, or_destroyed=True)
        found = provider.diff(sandbox_id, old, new, patch=patch, home=home, paths=paths)
    if as_json:
        print_json(asdict(found))
    elif not found.changes:
        say("No changes.")
    elif patch:
        click.echo(found.patch.encode(), nl=False)
        omitted = collections.defaultdict(list)
        for change in found.changes:
            if change.omitted:
                omitted[change.omitted].append(change.path)
        for reason, (first, *others) in omitted.items():
            more = f" and {len(others)} more" if others else ""
            say(f"Not in the patch, as {reason}: {_shown(first)}{more}.")
    else:
        click.echo("\n".join(map(_line, found.changes)))


def _line(change: Difference) -> str:
    line = f"{change.action:<8}  {_shown(change.path)}"
    line += {"folder": "/", "link": f" -> {_shown(change.target)}"}.get(change.kind, "")
    old, new = change.old_mode, change.new_mode
    if not (old and new) or old == new:
        return line
    if stat.S_IFMT(old) != stat.S_IFMT(new):
        return f"{line}  (was a {_KINDS.get(stat.S_IFMT(old), 'file')})"
    return f"{line}  (mode {stat.S_IMODE(old):o} to {stat.S_IMODE(new):o})"


def _shown(name: str) -> str:
    """A line break in a name would pass for another line of the list."""
    return name if name.isprintable() else repr(name)
