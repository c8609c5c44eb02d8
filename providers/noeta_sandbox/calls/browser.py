"""The five methods of the SDK's `BrowserBackend`."""

import json
from collections.abc import Callable
from typing import NotRequired, TypedDict

from noeta_sandbox.basics.arguments import checked_methods
from noeta_sandbox.basics.twins import Twin, awaited
from noeta_sandbox.calls.replies import call_of, parsed, too_old
from noeta_sandbox.errors import BrowserError
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes


class _Block(TypedDict, total=False):
    text: str
    data: bytes


class _Result(TypedDict):
    content: list[_Block]
    isError: NotRequired[bool]


@checked_methods
class Browser:
    """`box.browser`. What the page or the browser refuses is a `BrowserError`."""

    def __init__(self, link: Callable[[], Link]) -> None:
        self._link = link

    def navigate(self, url: str) -> str:
        """Opens a URL, or a file's absolute path, and describes the page."""
        return self._say("navigate", url=url)

    def click(self, index: int) -> str:
        """Clicks the element with this index in the latest description, and says what happened."""
        return self._say("click", index=index)

    def type(self, index: int, text: str, *, submit: bool = False) -> str:
        """Replaces the text of the field with this index. `submit` then presses Enter."""
        filled = self._say("form_input_fill", index=index, value=text, clear=True)
        return f"{filled}\n{self._say('press_key', key='Enter')}" if submit else filled

    def extract(self) -> str:
        """The page as Markdown, and then its interactive elements with their indexes."""
        page = self._say("get_markdown")
        return f"{page}\n\n# Interactive elements\n{self._say('get_clickable_elements')}"

    def screenshot(self) -> bytes:
        """A picture of the page, as a PNG."""
        for block in self._call("screenshot"):
            if picture := block.get("data"):
                return picture
        raise BrowserError("The browser gave no picture. Navigate, and try again.")

    def _say(self, tool: str, **arguments: object) -> str:
        return _text(self._call(tool, **arguments))

    def _call(self, tool: str, **arguments: object) -> list[_Block]:
        params = {"name": f"browser_{tool}", "arguments": arguments}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        reply = self._link().request(call_of(routes.mcp(), content=body.encode())).json()
        match reply:
            case {"error": {"code": wire.NO_SUCH_TOOL}}:
                raise too_old()
        result = parsed(_Result, reply.get("result"))
        if result.get("isError"):
            raise BrowserError(_text(result["content"]))
        return result["content"]


class AsyncBrowser(Twin[Browser]):
    """`Browser`, awaited."""

    navigate = awaited(Browser.navigate)
    click = awaited(Browser.click)
    type = awaited(Browser.type)
    extract = awaited(Browser.extract)
    screenshot = awaited(Browser.screenshot)


def _text(blocks: list[_Block]) -> str:
    return "\n".join(text for block in blocks if (text := block.get("text")))
