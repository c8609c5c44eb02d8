"""Wait until the page shows a text."""

import asyncio
import time

from ..debug import ignoring
from ..errors import BrowserError, ElementError
from ..page.discovery import discover
from ..page.tab import Tab
from ..page.world import World
from ..session import Session
from ..text import quote
from . import tool

# Within a call's bound even if the last look waits for a server. For longer, the host asks again.
_MAX_SECONDS = 10
_POLL_SECONDS = 0.1
_MAX_FRAMES = 50


@tool
async def wait_for(session: Session, text: str, timeout: float = _MAX_SECONDS) -> str:
    if not text.strip():
        raise BrowserError("Give the text to wait for.")
    seconds = min(timeout, _MAX_SECONDS) if timeout > 0 else 0
    deadline = time.monotonic() + seconds
    discovered: set[World] = set()
    while True:
        await session.tidy_tabs()
        # Chromium holds our scripts back until a navigation commits.
        if not session.tab.loading.is_navigating and await _shows(session.tab, text, discovered):
            return f"The page shows {quote(text)}."
        if time.monotonic() >= deadline:
            # The host knows this failure from the others by its first words.
            raise BrowserError(
                f"The page did not show {quote(text)} in {seconds:g} s. Extract, or wait again."
            )
        await asyncio.sleep(_POLL_SECONDS)


async def _shows(tab: Tab, text: str, discovered: set[World]) -> bool:
    frames: list[tuple[World, int] | None] = [None]
    for frame in frames:
        with ignoring(ElementError):  # Documents come and go during a wait.
            world = await (tab.frame_world(*frame) if frame else tab.world())
            if world not in discovered:
                await discover(world)
                discovered.add(world)
            found = await world.call("seekText", text)
            if found is True:
                return True
            frames += [(world, frame_id) for frame_id in found[: _MAX_FRAMES - len(frames)]]
    return False
