"""The five methods of the SDK's `BrowserBackend`."""

import json
from collections.abc import Callable

from pydantic import Base64Bytes, BaseModel

from noeta_sandbox.basics.arguments import checked_methods
from noeta_sandbox.calls.replies import CALL_SECONDS, parsed
from noeta_sandbox.errors import BrowserError
from noeta_sandbox.transport.link import Call, Link


class _Block(BaseModel):
    text: str | None = None
    data: Base64Bytes | None = None


class _Result(BaseModel):
    content: list[_Block]
    isError: bool = False

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.content if block.text)


@checked_methods
class Browser:
    """What the page or the browser refuses is a `BrowserError`. See `docs/browser.md`."""

    def __init__(self, link: Callable[[], Link]) -> None:
        self._link = link

    def navigate(self, url: str) -> str:
        return self._call("navigate", url=url).text

    def click(self, index: int) -> str:
        return self._call("click", index=index).text

    def type(self, index: int, text: str, *, submit: bool = False) -> str:
        filled = self._call("form_input_fill", index=index, value=text, clear=True).text
        return f"{filled}\n{self._call('press_key', key='Enter').text}" if submit else filled

    def extract(self) -> str:
        page = self._call("get_markdown").text
        return f"{page}\n\n# Interactive elements\n{self._call('get_clickable_elements').text}"

    def screenshot(self) -> bytes:
        """A PNG."""
        for block in self._call("screenshot").content:
            if block.data:
                return block.data
        raise BrowserError("The browser gave no picture. Navigate, and try again.")

    def _call(self, tool: str, **arguments: object) -> _Result:
        params = {"name": f"browser_{tool}", "arguments": arguments}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        reply = self._link().request(
            Call("POST", "/mcp", CALL_SECONDS, body.encode(), mutates=True)
        )
        result = parsed(_Result, reply.json().get("result"))
        if result.isError:
            raise BrowserError(result.text)
        return result
