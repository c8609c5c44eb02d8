"""The questions with which the SDK's own adapter opens a turn, answered from a forecast."""

import base64
import re
import shlex
from collections.abc import Sequence
from typing import Any, Protocol

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes
from noeta_sandbox_tools.wire.route import Route

_EXISTS = re.compile(r"test -e (\S+)")
_RUN = re.compile(r"cd (\S+) && (git [\w -]+)")
_SNAPSHOT = re.compile(
    r"find -L (?P<roots>[^|]+) -type f 2>/dev/null \| while [^;]+; do p=[^;]+; "
    r"if \[ \S+ = (?P<name>[\w.]+) \]; then c=[^;]+; "
    r"printf 'C %s %s\\n' [^;]+; else printf 'F %s\\n' [^;]+; fi; done"
)


class Unforeseen(Exception):
    """Only the sandbox can tell."""


class Foresight(Protocol):
    def exists(self, path: str) -> bool: ...

    def read(self, path: str) -> bytes: ...

    def snapshot(self, roots: Sequence[str], name: str) -> dict[str, bytes | None]: ...

    def output(self, argv: Sequence[str], cwd: str) -> str: ...


def foretold(
    forecast: Foresight, route: Route[..., Any] | None, request: dict[str, Any]
) -> dict[str, Any]:
    """The daemon's reply, or `Unforeseen`."""
    try:
        if route is routes.stock_read and request.keys() == {"file"}:
            return _read(forecast, str(request["file"]))
        if route is routes.stock_exec:
            exit_code, output = _run(forecast, str(request.get("command")))
            return wire.stock_reply(
                {"status": "completed", "exit_code": exit_code, "output": output}
            )
    except ValueError as error:  # text that is not UTF-8, or a quote that never ends
        raise Unforeseen from error
    raise Unforeseen


def _read(forecast: Foresight, path: str) -> dict[str, Any]:
    try:
        return wire.stock_reply({"file": path, "content": forecast.read(path).decode()})
    except FileNotFoundError as error:
        return wire.stock_failure(str(error), {"file": path, "error_type": "not_found"})


def _run(forecast: Foresight, command: str) -> tuple[int, str]:
    if asked := _EXISTS.fullmatch(command):
        return int(not forecast.exists(asked[1])), ""
    if asked := _RUN.fullmatch(command):
        return 0, forecast.output(asked[2].split(), asked[1])
    if asked := _SNAPSHOT.fullmatch(command):
        files = forecast.snapshot(shlex.split(asked["roots"]), asked["name"])
        return 0, "".join(_line(path, content) for path, content in files.items())
    raise Unforeseen


def _line(path: str, content: bytes | None) -> str:
    name = base64.b64encode(path.encode()).decode()
    return f"F {name}\n" if content is None else f"C {name} {base64.b64encode(content).decode()}\n"
