"""Set the browser up: the viewport, and what sites have stored."""

import json
import time
from typing import Any

from playwright.async_api import Error

from ..errors import BrowserError
from ..session import Session
from ..text import one_line
from . import tool

_SIDES = range(100, 4097)
# The daemon takes requests of 4 MiB, and what is saved must load again.
_MAX_STATE_BYTES = 4_000_000
_REMEDY = "Nothing was changed. Give what save_state returned, or Playwright's storage state."


@tool
async def resize(session: Session, width: int, height: int) -> str:
    if width not in _SIDES or height not in _SIDES:
        raise BrowserError(f"Give a width and a height from {_SIDES[0]} to {_SIDES[-1]} pixels.")
    await session.tab.await_response()
    since = time.time()
    session.viewport = {"width": width, "height": height}
    await session.tidy_tabs()
    await session.tab.settle(since)
    return f"The viewport is now {width} by {height}. Extract again."


@tool
async def save_state(session: Session) -> str:
    chromium = session.chromium
    state = json.dumps(await chromium.storage.export(chromium.context))
    if len(json.dumps(state)) > _MAX_STATE_BYTES:
        raise BrowserError(
            f"The sites have stored more than {_MAX_STATE_BYTES // 10**6} MB. "
            "Delete their caches with evaluate, and save again."
        )
    return state


@tool
async def load_state(session: Session, state: str) -> str:
    chromium, wanted = session.chromium, _parsed(state)
    # Only Chromium knows all that it refuses, so a context that is thrown away goes first.
    assert chromium.context.browser
    try:
        await (await chromium.context.browser.new_context(storage_state=wanted)).close()
    except Error as error:
        reason = one_line(error.message.partition("Call log")[0].partition(": ")[2])
        raise BrowserError(f"The state cannot be loaded: {reason} {_REMEDY}") from error
    await chromium.storage.replace(chromium.context, session.tab.cdp, wanted)
    return (
        f"Loaded {len(wanted['cookies'])} cookies and the storage of {len(wanted['origins'])} "
        "sites, in place of what was there. Navigate for a page to see them."
    )


def _parsed(text: str) -> Any:
    try:
        state = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BrowserError(f"The state is not JSON: {error}. {_REMEDY}") from error
    match state:
        case {"cookies": list()} | {"origins": list()}:
            cookies, origins = state.get("cookies", []), state.get("origins", [])
            if isinstance(cookies, list) and isinstance(origins, list):
                return {"cookies": cookies, "origins": [_site(site) for site in origins]}
    raise BrowserError(f'The state needs the lists "cookies" and "origins". {_REMEDY}')


def _site(site: object) -> dict[Any, Any]:
    match site:
        case {"origin": str(origin), **rest} if origin.startswith(("http://", "https://")):
            return {"origin": origin, "localStorage": [], **rest}
    raise BrowserError(f'Each of "origins" needs an http or https "origin". {_REMEDY}')
