"""`noeta-sandbox ls`, `logs`, `history`, `stop` and `rm`: none of them wakes a sandbox."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from noeta_sandbox.basics.text import printable
from noeta_sandbox.cli.common import (
    describe,
    json_option,
    open_provider,
    print_json,
    resolve,
    say,
    show,
)
from noeta_sandbox.cli.options import identifier, label_option
from noeta_sandbox.cli.prune import describe_set_aside
from noeta_sandbox.errors import SandboxError

if TYPE_CHECKING:
    from noeta_sandbox.api.provider import Provider

_names_argument = click.argument("names", metavar="SANDBOX...", nargs=-1, required=True)


@click.command()
@click.option("--quiet", "-q", is_flag=True, help="Print only the ids.")
@label_option("Only those that have this label. Repeatable: they must have all.")
@json_option
def ls(quiet: bool, label: Sequence[tuple[str, str]], as_json: bool) -> None:
    """List the sandboxes, oldest first."""
    if len(dict(label)) < len(set(label)):
        raise click.UsageError("A label has one value. Give each key once.")
    with open_provider() as provider:
        sandboxes = provider.list(labels=dict(label))
        set_aside = None if quiet else describe_set_aside(provider)
    if quiet:
        _print_ids([info.sandbox_id for info in sandboxes], as_json)
    else:
        unused = [key for key in ("name", "labels") if not any(vars(s)[key] for s in sandboxes)]
        hide = ["image", "created_at", "self_contained", *unused]
        show(sandboxes, as_json, empty="No sandboxes.", hide=hide)
    if set_aside:
        say(set_aside)


@click.command()
@click.argument("name", metavar="SANDBOX")
@click.option("--lines", "-n", type=click.IntRange(min=1), default=200, help="How many, at most.")
@json_option
def logs(name: str, lines: int, as_json: bool) -> None:
    """Print the end of the log of a sandbox's daemon."""
    with open_provider() as provider:
        log = printable(provider.logs(resolve(provider, name), lines=lines)).splitlines()
    if as_json:
        print_json(log)
    elif log:
        click.echo("\n".join(log))


@click.command()
@click.argument("name", metavar="SANDBOX", type=identifier)
@json_option
def history(name: str, as_json: bool) -> None:
    """List what has happened to a sandbox.

    A destroyed sandbox needs its full id.
    """
    with open_provider() as provider:
        entries = provider.history(resolve(provider, name, or_destroyed=True))
    show(entries, as_json, empty="No history.")


@click.command()
@_names_argument
@json_option
def stop(names: Sequence[str], as_json: bool) -> None:
    """End sandboxes' processes, and keep their files.

    A stopped sandbox wakes at its next use.
    """
    with open_provider() as provider:
        _for_each(provider, names, provider.stop, as_json)


@click.command()
@_names_argument
@json_option
def rm(names: Sequence[str], as_json: bool) -> None:
    """Destroy sandboxes, even if they are in use.

    Mounted folders and volumes stay.
    """
    with open_provider() as provider:
        _for_each(provider, names, provider.destroy, as_json)


def _for_each(
    provider: "Provider", names: Sequence[str], act: Callable[[str], None], as_json: bool
) -> None:
    """One failure does not spare the rest."""
    failed = False

    @contextmanager
    def reported() -> Iterator[None]:
        nonlocal failed
        try:
            yield
        except SandboxError as error:
            say(f"Error: {describe(error)}")
            failed = True

    # All names first: once one sandbox is destroyed, an ambiguous prefix would name another.
    found, done = [], []
    for name in dict.fromkeys(names):
        with reported():
            found.append(resolve(provider, name))
    for sandbox_id in dict.fromkeys(found):
        with reported():
            act(sandbox_id)
            done.append(sandbox_id)
    _print_ids(done, as_json)
    raise SystemExit(int(failed))


def _print_ids(ids: list[str], as_json: bool) -> None:
    if as_json:
        print_json(ids)
    elif ids:
        click.echo("\n".join(ids))
