"""Press a key in whatever has the focus."""

from playwright.async_api import Error

from ..errors import BrowserError
from ..session import Session
from ..text import quote
from . import tool


@tool
async def press_key(session: Session, key: str) -> str:
    await session.tab.await_response()
    page = session.tab.page
    async with session.acting():
        try:
            await page.keyboard.press(key)
        except Error as error:
            if "Unknown key" in error.message:
                for modifier in ("Alt", "Control", "Meta", "Shift"):
                    if modifier in key:  # It went down before the unknown key was met.
                        await page.keyboard.up(modifier)
                raise BrowserError(
                    f"{quote(key)} is not a key. Use a name such as Enter, ArrowDown or Control+a."
                ) from error
            if not page.is_closed():  # Closing the tab may be what the key does.
                raise
    return f"You pressed {key}."
