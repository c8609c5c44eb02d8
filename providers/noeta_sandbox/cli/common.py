"""What the commands share: their provider, how they name a sandbox, and how they print."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

import noeta_sandbox
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.cli.log import show_log
from noeta_sandbox.errors import ConfigError, SandboxGone
from noeta_sandbox.settings import variables

if TYPE_CHECKING:
    from noeta_sandbox.api.provider import Provider
    from noeta_sandbox.api.sandbox import Sandbox

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def open_provider(name: str | None = None, /, **settings: Any) -> "Provider":
    show_log()
    name = name or variables.provider_name()
    # No command has a model to ask meanwhile, and each should report a failed start as such.
    settings["lazy_start"] = False
    if name == "remote":
        own = ("state_dir", "sync", "egress", "lazy_start")
        return noeta_sandbox.RemoteProvider(**{k: settings[k] for k in own if k in settings})
    kind = noeta_sandbox.DockerProvider if name == "docker" else noeta_sandbox.KubernetesProvider
    if "reap_interval" not in settings:  # only `serve`, which names one, outlives a sandbox
        # A pool ends with its process, so it would only start sandboxes that nobody gets.
        settings = {"pool_size": 0} | settings
        if "reap_interval" not in variables.read():
            settings["reap_interval"] = 0
    return kind(**settings)


def resolve(provider: "Provider", name: str, *, or_destroyed: bool = False) -> str:
    """The id that `name` stands for: an id, a name, a task's id or a unique prefix of an id.

    A destroyed sandbox is not listed, so `or_destroyed` takes an unknown name for its full id.
    """
    sandboxes = provider.list()
    matches = (
        [info.sandbox_id for info in sandboxes if info.sandbox_id == name]
        or [info.sandbox_id for info in sandboxes if name and info.name == name]
        or [info.sandbox_id for info in sandboxes if info.task_id == name]
        or [info.sandbox_id for info in sandboxes if name and info.sandbox_id.startswith(name)]
    )
    if len(matches) > 1:
        raise ConfigError(f"{name!r} could be {' or '.join(matches)}. Give more of the id.")
    if matches:
        return matches[0]
    if or_destroyed:
        with ignoring(SandboxGone):
            provider.history(name)
            return name
    raise ConfigError(f"No sandbox is named {name!r}. To list them, run {provider._command('ls')}.")


@contextmanager
def attached(name: str) -> Iterator["Sandbox"]:
    from noeta_sandbox.api.sandbox import Sandbox

    with open_provider() as provider, Sandbox(provider.attach(resolve(provider, name))) as sandbox:
        yield sandbox


def say(message: str) -> None:
    """On stderr, which leaves stdout to results."""
    click.echo(printable(message), err=True)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        subject = "" if error.filename is None else f"{error.filename}: "
        return printable(" ".join(f"{subject}{error.strerror}".splitlines()))
    return printable(str(error))


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, default=datetime.isoformat))


def show(rows: Sequence[Any], as_json: bool, *, empty: str, hide: Sequence[str] = ()) -> None:
    """Dataclasses as a JSON list, or as a table without the columns in `hide`."""
    records = [asdict(row) for row in rows]
    if as_json:
        print_json(records)
    elif not records:
        click.echo(empty, err=True)
    else:
        names = [name for name in records[0] if name not in hide]
        lines = [[name.replace("_", " ").upper() for name in names]]
        lines += [[_cell(record[name]) for name in names] for record in records]
        print_table(lines)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return local_time(value)
    if isinstance(value, dict):
        value = ",".join(f"{key}={text}" for key, text in value.items())
    return printable(" ".join(str(value).split()))
