# mypy: disable-error-code="empty-body"
"""The routes that AIO Sandbox's client calls and the Noeta SDK does not. It defines the bodies."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict
from urllib.parse import parse_qsl, unquote

from noeta_sandbox_tools.wire.route import DECLARED, Route, route

#: The longest that a call waits for a command, which then runs on.
LONGEST_WAIT = 3600
_SESSIONS = "DELETE /v1/shell/sessions/"
_UNSERVED = {
    "/v1/shell/terminal-url": "There is no terminal in a web page. Use `noeta-sandbox shell ID`.",
    "/v1/file/watch": "Files cannot be watched. Poll with `list_path`, or run a watcher yourself.",
}


class Unserved(Exception):
    pass


def find(method: str, target: str) -> tuple[Route[..., Any], dict[str, str]] | None:
    """The route, and the arguments that were in the address. A provisioner relays plain paths."""
    path, _, query = target.partition("?")
    for start, why in _UNSERVED.items():
        if path.startswith(start):
            raise Unserved(why)
    line = f"{method} {path}"
    if line.startswith(_SESSIONS):
        return end_session, {"id": unquote(line.removeprefix(_SESSIONS))}
    if line == "GET /v1/file/download":
        return download, dict(parse_qsl(query))
    found = edit if line == "POST /v1/file/str_replace_editor" else DECLARED.get(line)
    return (found, {}) if found in _OURS and found else None


def longest_wait(body: Mapping[str, Any], default: float) -> float:
    """Of an exec or a wait, so that the gateway and the daemon agree on it."""
    given = [body.get(name) for name in ("timeout", "seconds", "max_wait_seconds")]
    asked = min((one for one in given if isinstance(one, int | float)), default=default)
    return max(0, min(asked, LONGEST_WAIT))


class NewSession(TypedDict, total=False):
    id: str
    exec_dir: str
    no_change_timeout: float
    preserve_symlinks: bool


class ExecOptions(NewSession, total=False):
    async_mode: bool
    timeout: float
    hard_timeout: float
    strict: bool
    truncate: bool


_BEFORE = set(DECLARED)


@route("POST /v1/shell/view", mutates=False, in_body=True)
def view(*, id: str) -> Any: ...
@route("POST /v1/shell/wait", mutates=False, in_body=True)
def wait(*, id: str, seconds: float | None = ..., max_wait_seconds: float | None = ...) -> Any: ...
@route("POST /v1/shell/write", mutates=True, in_body=True)
def type_in(*, id: str, input: str, press_enter: bool = ...) -> Any: ...
@route("POST /v1/shell/sessions/update", mutates=False, in_body=True)
def update_session(*, id: str, no_change_timeout: float | None = ...) -> Any: ...
@route("GET /v1/shell/sessions", mutates=False)
def list_sessions() -> Any: ...
@route("GET /v1/shell/sessions/stats", mutates=False)
def count_sessions() -> Any: ...
@route("DELETE /v1/shell/sessions", mutates=True)
def end_sessions() -> Any: ...
@route("DELETE /v1/shell/session", mutates=True)
def end_session(*, id: str) -> Any: ...


@route("POST /v1/file/list", mutates=False, in_body=True)
def list_path(
    *,
    path: str,
    recursive: bool = ...,
    show_hidden: bool = ...,
    file_types: list[str] | None = ...,
    max_depth: int | None = ...,
    include_size: bool = ...,
    include_permissions: bool = ...,
    sort_by: Literal["name", "size", "modified", "type"] = ...,
    sort_desc: bool = ...,
) -> Any: ...
@route("POST /v1/file/find", mutates=False, in_body=True)
def find_files(*, path: str, glob: str) -> Any: ...
@route("POST /v1/file/glob", mutates=False, in_body=True)
def glob_files(
    *,
    path: str,
    pattern: str,
    exclude: list[str] | None = ...,
    include_hidden: bool = ...,
    files_only: bool = ...,
    include_metadata: bool = ...,
    max_results: int = ...,
    sort_by: Literal["path", "name", "size", "modified"] = ...,
    sort_desc: bool = ...,
) -> Any: ...
@route("POST /v1/file/search", mutates=False, in_body=True)
def search(*, file: str, regex: str) -> Any: ...
@route("POST /v1/file/grep", mutates=False, in_body=True)
def grep(
    *,
    path: str,
    pattern: str,
    include: list[str] | None = ...,
    exclude: list[str] | None = ...,
    case_insensitive: bool = ...,
    fixed_strings: bool = ...,
    context_before: int = ...,
    context_after: int = ...,
    max_results: int = ...,
    max_file_size: str = ...,
    multiline: bool = ...,
    offset: int = ...,
    type: str = ...,
    recursive: bool = ...,
) -> Any: ...
@route("POST /v1/file/replace", mutates=True, in_body=True)
def replace(*, file: str, old_str: str, new_str: str) -> Any: ...
@route("POST /v1/file/editor", mutates=True, in_body=True)
def edit(
    *,
    command: Literal["view", "create", "str_replace", "insert", "undo_edit"],
    path: str,
    file_text: str | None = ...,
    old_str: str = ...,
    new_str: str | None = ...,
    insert_line: int | None = ...,
    view_range: tuple[int, int] | None = ...,
    replace_mode: Literal["ALL", "FIRST", "LAST"] | None = ...,
) -> Any: ...
@route("POST /v1/file/upload", mutates=True)
def upload() -> Any: ...
@route("GET /v1/file/content", mutates=False)
def download(*, path: str) -> Any: ...


_OURS = [one for line, one in DECLARED.items() if line not in _BEFORE]
