"""Moves the real mouse: to an element, along a drag, and its wheel."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from playwright.async_api import Mouse

from ..errors import BrowserError
from ..page.world import World
from ..text import quote
from ..view.targets import Element

Button = Literal["left", "middle", "right"]
_BUTTONS: tuple[Button, ...] = ("left", "middle", "right")
# Libraries start a drag after a few pixels, and look at where it is on a timer.
_DRAG_START_PIXELS = 12
_DRAG_PAUSE_SECONDS = 0.12
_MAX_WHEEL_TURNS = 30


@dataclass(frozen=True)
class Aim:
    x: float
    y: float
    label: str
    downloads: bool
    #: It is a closed combobox, which a click must open.
    opens: bool


def checked_button(button: str, count: int) -> Button:
    if not 1 <= count <= 3:
        raise BrowserError(f"The count of clicks must be 1 to 3, not {count}.")
    for known in _BUTTONS:
        if button == known:
            return known
    raise BrowserError(f"{quote(button)} is not a button. Use left, right or middle.")


async def aim_at(element: Element, gesture: str) -> Aim:
    """Where the element is in the tab's viewport, after scrolling to it."""
    found = await element.world.call("aim", element.id, gesture)
    x, y = await in_tab(element.world, found)
    return Aim(x, y, found["label"], found["downloads"], found["opens"])


async def in_tab(world: World, point: dict[str, float]) -> tuple[float, float]:
    while world.owner:
        world, frame_id = world.owner
        point = await world.call("throughFrame", frame_id, point["x"], point["y"])
    return point["x"], point["y"]


async def move_to(element: Element) -> Aim:
    aim = await aim_at(element, element.gesture)
    await element.tab.page.mouse.move(aim.x, aim.y)
    return aim


@asynccontextmanager
async def holding(mouse: Mouse, x: float, y: float) -> AsyncIterator[None]:
    """Picks up what is at this point, and lets go at the end."""
    await mouse.move(x, y)
    await mouse.down()
    try:
        await mouse.move(x + _DRAG_START_PIXELS, y, steps=3)
        await asyncio.sleep(_DRAG_PAUSE_SECONDS)
        yield
    finally:
        await mouse.up()


async def carry_to(mouse: Mouse, x: float, y: float) -> None:
    """Jumps there, since a list would rearrange itself along the way."""
    for short in (2, 1, 0):
        await mouse.move(x - short, y)
    await asyncio.sleep(_DRAG_PAUSE_SECONDS)


async def turn_wheel(element: Element) -> str:
    """Scrolls by less than a screen, however far the page takes one turn to be."""
    await move_to(element)
    way, sign = ("up", -1) if element.gesture == "wheelUp" else ("down", 1)
    start = await element.world.call("wheelPosition", element.id)
    moved = 0
    for _ in range(_MAX_WHEEL_TURNS):
        await element.tab.page.mouse.wheel(0, sign * start["height"] * 0.4)
        now = await element.world.call("wheelPosition", element.id)
        step = abs(now["offset"] - start["offset"]) - moved
        moved += step
        if step <= 0 or moved + step > start["height"] * 0.9:
            break
    return f"turned the wheel {way} over it. Extract to see what is there."
