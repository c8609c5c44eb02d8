"""What the commands share: their provider, and how they print."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from noeta_sandbox.text import printable

if TYPE_CHECKING:
    from noeta_sandbox.provider import Provider

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def open_provider(**settings: Any) -> "Provider":
    from noeta_sandbox.engines.docker.provider import DockerProvider

    return DockerProvider(**{"reap_interval": 0} | settings)


def show(rows: Sequence[Any], as_json: bool, *, empty: str, hide: Sequence[str] = ()) -> None:
    """Dataclasses as a JSON list, or as a table without the columns in `hide`."""
    records = [asdict(row) for row in rows]
    if as_json:
        click.echo(json.dumps(records, indent=2, default=datetime.isoformat))
    elif not records:
        click.echo(empty, err=True)
    else:
        names = [name for name in records[0] if name not in hide]
        lines = [[name.replace("_", " ").upper() for name in names]]
        lines += [[_cell(record[name]) for name in names] for record in records]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return printable(" ".join(str(value).split()))
