"""Options whose text has a syntax of its own."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from noeta_sandbox.basics.units import parse_duration

_MOUNT = re.compile(r"(?:(volume|pvc|nas):)?(.+):(/[^:]*)(?::(ro|rw))?")
_LONGEST_TIMEOUT = 365 * 86400


class Mount(NamedTuple):
    source: str
    target: str
    mode: str
    kind: str


def utf8(text: str) -> str:
    """For what reaches the ledger. An argument can hold any bytes."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{text!r} is not valid UTF-8") from None
    return text


def filled(text: str) -> str:
    """An empty argument is mostly an unset shell variable, and must not pass for a default."""
    if not text:
        raise ValueError("it is empty")
    return text


def identifier(text: str) -> str:
    return utf8(filled(text))


def path(text: str) -> Path:
    """No shell has expanded the ~ in `--option=~/x`, or in an MCP client's configuration."""
    return Path(os.path.expanduser(filled(text)))


def file(text: str) -> Path:
    click.Path(exists=True, dir_okay=False).convert(found := path(text), None, None)
    return found


def folder(text: str) -> str:
    existing = click.Path(exists=True, file_okay=False, resolve_path=True)
    return os.fsdecode(existing.convert(path(text), None, None))


def mount(text: str) -> Mount:
    if not (match := _MOUNT.fullmatch(text)):
        raise ValueError(f"{text!r} is not a mount; write it like ./data:/data or ./data:/data:ro")
    kind, source, target, mode = match.groups()
    if kind:
        return Mount(source, target, mode or "rw", kind)
    return Mount(os.path.abspath(os.path.expanduser(source)), target, mode or "rw", "local-path")


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name:
        raise ValueError("a variable needs a name; write NAME=VALUE")
    if not equals and name not in os.environ:
        raise ValueError(f"{name} is not set here; write {name}=VALUE")
    return name, value if equals else os.environ[name]


def _label(text: str) -> tuple[str, str]:
    key, equals, value = utf8(text).partition("=")
    if not (key and equals):
        raise ValueError(f"{text!r} is not a label; write KEY=VALUE")
    return key, value


def label_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--label", type=_label, multiple=True, metavar="KEY=VALUE", help=help)


def _timeout(text: str) -> float:
    if not 0 < (seconds := parse_duration(text)) <= _LONGEST_TIMEOUT:
        raise ValueError("it must be above 0 and at most 365d; leave it out for no limit")
    return seconds


def spelled(parse: Callable[[str], object]) -> Callable[[str], str]:
    """Checks the text before anything starts, and passes it on as it was written."""

    def check(text: str) -> str:
        parse(text)
        return text

    return check


env_option = click.option(
    "--env",
    "-e",
    type=_variable,
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Set a variable. A name alone passes on its value here. Repeatable.",
)
timeout_option = click.option(
    "--timeout",
    type=_timeout,
    metavar="DURATION",
    help="Kill the command after this long, such as 90, 30s or 1h30m, and exit with 124.",
)
