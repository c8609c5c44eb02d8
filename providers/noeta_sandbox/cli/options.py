"""Options whose text has a syntax of its own."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

import click

from noeta_sandbox.units import parse_duration

_MOUNT = re.compile(r"(?:(volume|pvc|nas):)?(.+):(/[^:]*)(?::(ro|rw))?")


class Mount(NamedTuple):
    source: str
    target: str
    mode: str
    kind: str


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


def _timeout(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("it must be above 0; leave it out for no limit")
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
