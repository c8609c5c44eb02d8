"""Look at the page without changing it."""

import base64

from ..session import Session
from ..view.snapshot import take_snapshot
from . import tool


@tool
async def get_markdown(session: Session) -> str:
    snapshot = await take_snapshot(session)
    session.pending_elements = snapshot.elements
    await session.tab.console.catch_up()
    return "\n".join([snapshot.header, *session.notes.take(), "", snapshot.markdown])


@tool
async def get_clickable_elements(session: Session) -> str:
    elements, session.pending_elements = session.pending_elements, None
    return elements or (await take_snapshot(session)).elements


@tool
async def screenshot(session: Session) -> bytes:
    await session.tab.await_response()
    # Playwright's own screenshot waits for fonts, which a page may never finish loading.
    reply = await session.tab.cdp.send("Page.captureScreenshot", {"format": "png"})
    return base64.b64decode(reply["data"])
