"""Starts and stops Chromium, and carries its cookies from one run to the next."""

import asyncio
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

from playwright.async_api import BrowserContext, Error, async_playwright

from .debug import ignored, ignoring
from .errors import BrowserError
from .page.world import script
from .state import StateFile
from .text import one_line

_PROGRAMS = ("chromium-headless-shell", "chromium")
# Frames of other sites then share their page's process: fewer processes under the container's
# limits, and one hit test from the page down to the element. The container is the boundary.
_FLAGS = ["--disable-site-isolation-trials"]
_START_SECONDS = 25
# For requests that no page takes part in, which a live Chromium answers at once.
_ANSWER_SECONDS = 4


class Chromium:
    def __init__(self, state_dir: Path) -> None:
        self._cookies = StateFile(state_dir / "cookies.json", [])
        self._running = AsyncExitStack()
        self._context: BrowserContext | None = None

    @property
    def context(self) -> BrowserContext:
        if self._context is None:
            raise BrowserError("Chromium has stopped. It restarts with the next call.")
        return self._context

    async def start(self) -> BrowserContext:
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        if program is None:
            raise BrowserError("Chromium is not on PATH. Add chromium-headless-shell to the image.")
        playwright = await self._running.enter_async_context(async_playwright())
        try:
            browser = await playwright.chromium.launch(
                executable_path=program, args=_FLAGS, timeout=_START_SECONDS * 1000
            )
        except Error as error:
            raise BrowserError(
                "Chromium did not start; check the sandbox's memory and process limits. "
                + one_line(error.message, 1000)
            ) from error
        context = await browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-US")
        # Calls are bounded as a whole, by the watchdog.
        context.set_default_timeout(0)
        await context.add_init_script(script("timers"))
        # One cookie that Chromium will not take back must not keep it from starting.
        await asyncio.gather(
            *(context.add_cookies([cookie]) for cookie in self._cookies.value),
            return_exceptions=True,
        )
        self._context = context
        return context

    async def checkpoint(self) -> bool:
        """Save the cookies. False if Chromium is not there to give them."""
        if self._context is None:
            return False
        try:
            cookies = await asyncio.wait_for(self._context.cookies(), _ANSWER_SECONDS)
        except Exception:  # Playwright reports the death of its driver as a bare Exception.
            ignored()
            return False
        self._cookies.save(cookies)
        return True

    async def stop(self) -> None:
        self._context = None
        # Playwright's driver takes Chromium with it. Either may be dead already.
        with ignoring(Exception):
            await asyncio.wait_for(self._running.aclose(), _ANSWER_SECONDS)
