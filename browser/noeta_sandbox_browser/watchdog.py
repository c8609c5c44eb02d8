"""Bounds a call, and leaves the browser fit for the next one whatever went wrong."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from playwright.async_api import Error

from .debug import ignoring
from .errors import BrowserError
from .session import Session

T = TypeVar("T")

# Leaves time to recover within the 45 s that a call may take.
CALL_SECONDS = 36
_CHECK_SECONDS = 1
# A page is frozen once it has been silent for so long, with this much of the processor's time spent
# in scripts. Silence alone proves nothing: a large page on a busy machine is silent too.
_FROZEN_SECONDS = 10
_FROZEN_SCRIPT_SECONDS = 2
_SLOW_SECONDS = 25

_CRASHED = "Chromium crashed. It restarts with the next call, logins kept: navigate again."


async def supervised(session: Session, call: Coroutine[Any, Any, T]) -> T:
    work = asyncio.create_task(call)
    try:
        while not (await asyncio.wait([work], timeout=_CHECK_SECONDS))[0]:
            if not await session.chromium.checkpoint():
                raise BrowserError(_CRASHED)
            await _wait_out_silence(session, work)
        if work.exception() and not await session.chromium.checkpoint():
            raise BrowserError(_CRASHED)
        if session.tabs:
            await session.tab.console.catch_up()
        return work.result()
    finally:
        work.cancel()


async def _wait_out_silence(session: Session, work: asyncio.Task[Any]) -> None:
    start = time.monotonic()
    in_scripts = 0.0
    last_clock = None
    # The call may close the silent tab while it is being checked.
    while not work.done() and await _is_silent(session) and session.tabs:
        clock = await session.tab.script_clock(_CHECK_SECONDS)
        if clock is not None and last_clock is not None:
            in_scripts += clock - last_clock
        last_clock = clock
        silence = 0 if work.done() else time.monotonic() - start
        if silence >= _FROZEN_SECONDS and in_scripts >= _FROZEN_SCRIPT_SECONDS:
            work.cancel()
            raise BrowserError(await _stop_script(session))
        if silence >= _SLOW_SECONDS:
            raise BrowserError(
                f"The page is slow: it has been busy for {_SLOW_SECONDS} s, and is still open. "
                "Extract to try again, or navigate away."
            )


async def _is_silent(session: Session) -> bool:
    if not session.tabs:
        return False
    tab = session.tab
    if tab.has_crashed:
        raise BrowserError("The page crashed, perhaps for lack of memory. Navigate again.")
    return not await tab.answers_within(_CHECK_SECONDS) and not tab.loading.is_navigating


async def _stop_script(session: Session) -> str:
    tab = session.tab
    with ignoring(Error, TimeoutError):
        await asyncio.wait_for(tab.cdp.send("Runtime.terminateExecution"), _CHECK_SECONDS)
    if await tab.answers_within(_CHECK_SECONDS):
        return "A script froze the page and was stopped. Extract to see what state the page is in."
    await session.close_tab(tab)
    return "A script froze the page, so its tab was closed. Navigate to go on."
