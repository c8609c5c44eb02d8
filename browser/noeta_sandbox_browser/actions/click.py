"""Click an element with the real mouse, or hover over or scroll it if it was listed for that."""

import asyncio

from playwright.async_api import Error

from ..debug import ignoring
from ..errors import ElementError
from ..page.loading import until
from ..session import Session
from ..view.targets import Element
from . import tool
from .mouse import Aim, Button, checked_button, move_to, turn_wheel
from .pseudo import click_pseudo_element

# Hovering can shift the layout, and an animation can carry the element away.
_ATTEMPTS = 4
_VERDICT_SECONDS = 15


@tool
async def click(session: Session, index: int, button: str = "left", count: int = 1) -> str:
    pressed = checked_button(button, count)
    await session.tab.await_response()
    target = session.find(index)
    if not isinstance(target, Element):
        return f"You clicked [{index}]: {await click_pseudo_element(session, target)}"

    is_plain = (button, count) == ("left", 1)
    if is_plain and target.gesture in ("drag", "drop"):
        raise ElementError(
            "is listed for dragging. Type the number of where to drop into the element to drag."
        )
    if is_plain and target.gesture == "double":
        count = 2

    async with session.acting(target.world):
        if is_plain and target.gesture in ("wheelUp", "wheelDown"):
            return f"You clicked [{index}]: {await turn_wheel(target)}"
        if is_plain and target.gesture in ("up", "down"):
            await target.world.call("scroll", target.id, target.gesture)
            return (
                f"You clicked [{index}]: scrolled {target.gesture}. Extract to see what is there."
            )
        if is_plain and target.gesture == "hover":
            aim = await move_to(target)
            return f"You clicked [{index}]: the mouse rests on {aim.label}. Extract to see more."
        aim = await press(target, pressed, count)
    if is_plain and aim.opens and await _is_still_closed(target):
        async with session.acting(target.world):
            await target.tab.page.keyboard.press("ArrowDown")
        if await _is_still_closed(target):
            raise ElementError("was clicked, but did not open. Extract to see what else opens it.")
    verb = ("clicked", "double-clicked", "triple-clicked")[count - 1]
    how = "" if button == "left" else f" with the {button} button"
    return f"You {verb} [{index}] {aim.label}{how}{await _outcome(target)}."


async def _is_still_closed(element: Element) -> bool:
    with ignoring(ElementError):  # The click may have removed it.
        return bool(await element.world.call("isStillClosed", element.id))
    return False


async def press(element: Element, button: Button, count: int) -> Aim:
    page = element.tab.page
    for _ in range(_ATTEMPTS):
        aim = await move_to(element)
        await element.world.call("guardPress", element.id)
        try:
            for nth in range(1, count + 1):
                await page.mouse.down(button=button, click_count=nth)
                await page.mouse.up(button=button, click_count=nth)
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
