"""What the demo's agent does. The script yields a tool call and is sent that call's output."""

import re
from collections.abc import Generator
from importlib.resources import files
from typing import Any

from noeta_sandbox.errors import SandboxError

Script = Generator[tuple[str, dict[str, Any]], str, str]

GUEST = "Ada Lovelace"
BUILD = f"Write a guest book site, serve it, sign it as {GUEST} and take a screenshot."
TIDY = "Tidy up the folder."
CHECK = "Is the guest book all right?"
URL = "http://127.0.0.1:8000/"


class DemoFailed(SandboxError):
    """A step of the demo failed, or gave the wrong result."""


def sign_the_guest_book() -> Script:
    for name in ("index.html", "server.py"):
        content = files("noeta_sandbox.demo").joinpath("site", name).read_text("utf-8")
        yield "Write", {"file_path": f"/workspace/{name}", "content": content}

    serve = "nohup python3 server.py >server.log 2>&1 &"
    wait = f"curl -fs --retry 30 --retry-delay 1 --retry-connrefused {URL}"
    _expect("Guest book", (yield "Bash", {"command": f"{serve} {wait} | grep '<title>'"}))

    page = yield "browser_navigate", {"url": URL}
    yield "browser_type", {"index": _index_of("input", page), "text": GUEST}
    yield "browser_click", {"index": _index_of("button", page)}
    _expect(f"Welcome, {GUEST}!", (yield "browser_extract", {}))
    _expect(GUEST, (yield "Read", {"file_path": "/workspace/guests.txt"}))
    yield "browser_screenshot", {}
    return f"The page welcomes {GUEST}, and the server saved the name in guests.txt."


def wreck_the_site() -> Script:
    yield "Bash", {"command": "rm -rf * && echo '<h1>Nothing here</h1>' >index.html"}
    return "Done. The folder is very tidy now."


def check_the_site() -> Script:
    yield "browser_navigate", {"url": URL}
    _expect(f"Welcome, {GUEST}!", (yield "browser_extract", {}))
    yield "browser_screenshot", {}
    return f"Yes. The page still welcomes {GUEST}."


def _index_of(tag: str, snapshot: str) -> int:
    match = re.search(rf"^\[(\d+)\].*<{tag}\b", snapshot, re.MULTILINE)
    if not match:
        raise DemoFailed(f"The page has no <{tag}>:\n{snapshot}")
    return int(match[1])


def _expect(text: str, output: str) -> None:
    if text not in output:
        raise DemoFailed(f"Expected {text!r} in the tool's result:\n{output}")
