"""Use the mouse by coordinates, for what no index names, and find those coordinates."""

import asyncio

from playwright.async_api import Error

from ..debug import ignoring
from ..errors import BrowserError, ElementError
from ..page.discovery import discover
from ..page.world import World
from ..session import Session
from ..text import quote
from . import tool
from .mouse import checked_button

# Pages begin a drag only after some movement, and many follow it once a frame.
_DRAG_STEPS = 12
_STEP_SECONDS = 0.02


@tool
async def locate(session: Session, text: str = "") -> str:
    await session.tab.await_response()
    world = await session.tab.world()
    await discover(world)
    width, height = await _viewport(world)
    places = await world.call("listPlaces", text)
    if not places:
        places = [f"Nothing in it has the text {quote(text)}." if text else "It is empty."]
    return "\n".join([f"The viewport is {width} by {height}.", *places])


@tool
async def click_at(session: Session, x: int, y: int, button: str = "left", count: int = 1) -> str:
    pressed = checked_button(button, count)
    world = await _world_with(session, (x, y))
    page = session.tab.page
    async with session.acting(world):
        await page.mouse.move(x, y)
        name = await world.call("nameAt", x, y)  # Hovering may have changed what is there.
        try:
            await page.mouse.click(x, y, button=pressed, click_count=count)
        except Error:
            if not page.is_closed():  # Closing the tab may be what the click does.
                raise
    selection = await _selection(world) if count > 1 else ""
    return f"You clicked ({x}, {y}), on {name}.{selection}"


@tool
async def drag_at(session: Session, x: int, y: int, to_x: int, to_y: int) -> str:
    world = await _world_with(session, (x, y), (to_x, to_y))
    mouse = session.tab.page.mouse
    async with session.acting(world):
        await mouse.move(x, y)
        name = await world.call("nameAt", x, y)
        await mouse.down()
        try:
            # The last point comes twice: a drop needs a `dragover` after the `dragenter`.
            for step in (*range(1, _DRAG_STEPS + 1), _DRAG_STEPS):
                share = step / _DRAG_STEPS
                await mouse.move(x + (to_x - x) * share, y + (to_y - y) * share)
                await asyncio.sleep(_STEP_SECONDS)
        finally:
            await mouse.up()
    return f"You dragged from ({x}, {y}), on {name}, to ({to_x}, {to_y}).{await _selection(world)}"


async def _viewport(world: World) -> tuple[int, int]:
    width, height = await world.call("viewportSize")
    return width, height


async def _world_with(session: Session, *points: tuple[int, int]) -> World:
    """The current document, if all of the points are in view."""
    await session.tab.await_response()
    world = await session.tab.world()
    width, height = await _viewport(world)
    for x, y in points:
        if not (0 <= x < width and 0 <= y < height):
            raise BrowserError(
                f"({x}, {y}) is outside the viewport, which is {width} by {height}. "
                "Scroll or resize first."
            )
    return world


async def _selection(world: World) -> str:
    with ignoring(ElementError):  # The gesture may have led to another page.
        if text := await world.call("selectedText"):
            return f" The selected text is {quote(text)}."
    return ""
