"""The browser tools beyond the SDK's five, for Noeta's model and for an MCP client's.

Each public method is a tool: its signature is the schema, and its docstring is what a model reads.
"""

import inspect
import json
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.browser import Browser
from noeta_sandbox.calls.files import Files
from noeta_sandbox.errors import BrowserError, ConfigError

_Index = Annotated[int, Field(ge=0)]
_Button = Literal["left", "right", "middle"]
_Count = Annotated[int, Field(ge=1, le=3)]

_PREFIX = "browser_"
# Outside /workspace, from where logins would reach the user's folder and be committed.
_STATE_FILE = "/tmp/browser-state.json"
_MAX_STATE_BYTES = 64 << 20
# As much as the SDK shows of a page.
_MAX_VALUE_CHARACTERS = 30_000


class BrowserTools:
    def __init__(self, browser: Browser, files: Files) -> None:
        self._browser, self._files = browser, files

    def browser_click(self, index: _Index, button: _Button = "left", count: _Count = 1) -> str:
        """Click the element that browser_navigate or browser_extract listed with this index.

        The right button opens a context menu, and a `count` of 2 is a double click. Call
        browser_extract afterwards to see the page.
        """
        return self._browser.click(index, button=button, count=count)

    def browser_locate(self, text: str = "") -> str:
        """Find where a text is on the screen, or with none, where all text is.

        Gives coordinates for browser_click_at and browser_drag_at.
        """
        return self._browser.locate(text)

    def browser_click_at(
        self, x: float, y: float, button: _Button = "left", count: _Count = 1
    ) -> str:
        """Click a point, in a screenshot's pixels from the top left.

        For what has no index, such as a place on a canvas or a map.
        """
        return self._browser.click_at(x, y, button=button, count=count)

    def browser_drag(self, source: _Index, target: _Index) -> str:
        """Drag the element with the index `source` onto the one with the index `target`."""
        return self._browser.drag(source, target)

    def browser_drag_at(self, x: float, y: float, to_x: float, to_y: float) -> str:
        """Drag between two points, in a screenshot's pixels. Over text, that selects it."""
        return self._browser.drag_at(x, y, to_x, to_y)

    def browser_press(self, key: str) -> str:
        """Press a key, such as Escape, ArrowDown or Control+Enter, in whatever has the focus."""
        return self._browser.press(key)

    def browser_console(self) -> str:
        """Read the page's console messages, uncaught errors and failed requests."""
        return self._browser.console()

    def browser_evaluate(self, script: str) -> str:
        """Run JavaScript in the page, and get its last value as JSON.

        A promise is awaited, and a function is called.
        """
        value = json.dumps(self._browser.evaluate(script), ensure_ascii=False)
        # A JavaScript string can hold half of a character, and a reply cannot.
        value = value.encode(errors="backslashreplace").decode()
        if (more := len(value) - _MAX_VALUE_CHARACTERS) > 0:
            return f"{value[:_MAX_VALUE_CHARACTERS]}\n[and {more} more characters: return less]"
        return value

    def browser_wait_for(
        self, text: str, timeout: Annotated[float, Field(ge=0, le=120)] = 30
    ) -> str:
        """Wait until the page shows this text, for at most `timeout` seconds."""
        return self._browser.wait_for(text, timeout)

    def browser_resize(self, width: int, height: int) -> str:
        """Set the size of the viewport in pixels, as to see a page's layout on a phone."""
        return self._browser.resize(width, height)

    def browser_save_state(self, path: str = _STATE_FILE) -> str:
        """Save the browser's cookies and storage to a file, for browser_load_state.

        The file holds logins: do not read it, and keep it out of /workspace unless asked.
        """
        try:
            self._read_state(path)  # so that no other kind of file is replaced
        except FileNotFoundError:
            is_new = True
        else:
            is_new = False
        self._files.write(path, self._browser.save_state(), mode=0o600, exclusive=is_new)
        return f"Saved the browser's state to {path}."

    def browser_load_state(self, path: str = _STATE_FILE) -> str:
        """Take on the cookies and storage in a file that browser_save_state wrote."""
        return self._browser.load_state(self._read_state(path))

    def _read_state(self, path: str) -> str:
        content = self._files.read(path, length=_MAX_STATE_BYTES)
        with ignoring(ValueError, RecursionError):
            match json.loads(text := content.decode()):
                case {"cookies": list(), "origins": list()}:
                    return text
        raise BrowserError(
            f"{path} is not a saved state of at most {_MAX_STATE_BYTES >> 20} MiB, and was left "
            "alone. Give another path."
        )


NAMES = tuple(name for name in vars(BrowserTools) if name.startswith(_PREFIX))


def description_of(name: str) -> str:
    return inspect.cleandoc(getattr(BrowserTools, name).__doc__)


def choose(wanted: bool | Iterable[str]) -> tuple[str, ...]:
    """The tools' full names, in one order, so that the order given does not change a prompt."""
    if not isinstance(wanted, Iterable):
        return NAMES if wanted else ()
    chosen = set()
    for given in wanted:
        if (name := _PREFIX + str(given).removeprefix(_PREFIX)) not in NAMES:
            known = ", ".join(each.removeprefix(_PREFIX) for each in NAMES)
            raise ConfigError(f"There is no further browser tool {given!r}. Choose from {known}.")
        chosen.add(name)
    return tuple(name for name in NAMES if name in chosen)
