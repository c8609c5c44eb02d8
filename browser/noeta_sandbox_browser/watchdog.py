"""Bounds a call, and leaves the browser fit for the next one whatever went wrong."""

import asyncio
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
# So many silent checks in a row are more than the layout of a very large page takes.
_MAX_SILENT_CHECKS = 10

_CRASHED = "Chromium crashed. It restarts with the next call, logins kept: navigate again."


async def supervised(session: Session, call: Coroutine[Any, Any, T]) -> T:
    work = asyncio.create_task(call)
    silent_checks = 0
    try:
        while not (await asyncio.wait([work], timeout=_CHECK_SECONDS))[0]:
            if not await session.chromium.checkpoint():
                raise BrowserError(_CRASHED)
            while not work.done() and await _is_silent(session):
                silent_checks += 1
                if silent_checks >= _MAX_SILENT_CHECKS:
                    work.cancel()
                    raise BrowserError(await _stop_script(session))
            silent_checks = 0
        if work.exception() and not await session.chromium.checkpoint():
            raise BrowserError(_CRASHED)
        if session.tabs:
            await session.tab.console.catch_up()
        return work.result()
    finally:
        work.cancel()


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
