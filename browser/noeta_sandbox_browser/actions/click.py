"""Click an element with the real mouse, or hover over or scroll it if it was listed for that."""

import asyncio
from dataclasses import dataclass

from playwright.async_api import Error

from ..debug import ignoring
from ..errors import ElementError
from ..page.loading import until
from ..session import Session
from ..view.targets import Element
from . import tool
from .pseudo import click_pseudo_element

# Hovering can shift the layout, and an animation can carry the element away.
_ATTEMPTS = 4
_VERDICT_SECONDS = 15


@dataclass(frozen=True)
class _Aim:
    x: float
    y: float
    label: str
    downloads: bool


@tool
async def click(session: Session, index: int) -> str:
    await session.tab.await_response()
    target = session.find(index)
    if not isinstance(target, Element):
        return f"You clicked [{index}]: {await click_pseudo_element(session, target)}"

    async with session.acting(target.world):
        if target.gesture in ("up", "down"):
            await target.world.call("scroll", target.id, target.gesture)
            return (
                f"You clicked [{index}]: scrolled {target.gesture}. Extract to see what is there."
            )
        if target.gesture == "hover":
            aim = await _move_to(target)
            return f"You clicked [{index}]: the mouse rests on {aim.label}. Extract to see more."
        aim = await _press(target)
    return f"You clicked [{index}] {aim.label}{await _outcome(target)}."


async def _aim(element: Element) -> _Aim:
    """Where the element is in the tab's viewport, after scrolling to it."""
    world = element.world
    point = found = await world.call("aim", element.id, element.gesture)
    while world.owner:
        world, frame_id = world.owner
        point = await world.call("throughFrame", frame_id, point["x"], point["y"])
    return _Aim(point["x"], point["y"], found["label"], found["downloads"])


async def _move_to(element: Element) -> _Aim:
    aim = await _aim(element)
    await element.tab.page.mouse.move(aim.x, aim.y)
    return aim


async def _press(element: Element) -> _Aim:
    page = element.tab.page
    for _ in range(_ATTEMPTS):
        aim = await _move_to(element)
        await element.world.call("guardPress", element.id)
        try:
            await page.mouse.down()
            await page.mouse.up()
        except Error:
            if not page.is_closed():  # Closing the tab may be what the element does.
                raise
        if not await _was_swallowed(element):
            element.tab.loading.downloads_announced += aim.downloads
            return aim
    raise ElementError("keeps moving away from the mouse and was not clicked. Extract again.")


async def _was_swallowed(element: Element) -> bool:
    """Does not wait out a navigation, during which Chromium holds the question back."""
    verdict = asyncio.create_task(element.world.call("releaseGuard"))
    try:
        await until(lambda: verdict.done() or element.tab.loading.is_navigating, _VERDICT_SECONDS)
        return verdict.done() and verdict.exception() is None and verdict.result()
    finally:
        verdict.cancel()


async def _outcome(element: Element) -> str:
    with ignoring(ElementError):  # The click may have removed it.
        if not element.tab.is_gone:
            return str(await element.world.call("clickOutcome", element.id))
    return ""
