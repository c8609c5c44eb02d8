"""Drag one element onto another with the real mouse."""

import re

from ..errors import BrowserError, ElementError
from ..session import Session
from ..view.targets import Element
from . import tool
from .mouse import aim_at, carry_to, holding, in_tab

_INDEX = re.compile(r"\s*\[?(\d{1,15})\]?\s*")


@tool
async def drag(session: Session, source: int, target: int) -> str:
    await session.tab.await_response()
    return await _drag(session, source, _element(session, source), _element(session, target))


async def drag_to_typed(session: Session, index: int, source: Element, where: str) -> str:
    """`where` is an element's number, or a text on the page."""
    if number := _INDEX.fullmatch(where):
        place = _element(session, int(number[1]))
    else:
        found = await source.world.call("placeNamed", where)
        place = Element(source.tab, source.world, found, "drop")
    return await _drag(session, index, source, place)


def _element(session: Session, index: int) -> Element:
    try:
        found = session.find(index)
    except ElementError as error:
        raise BrowserError(f"Element [{index}] {error}") from error
    if not isinstance(found, Element):
        raise BrowserError(f"Element [{index}] is the browser's own, and takes no part in a drag.")
    return found


async def _drag(session: Session, index: int, source: Element, place: Element) -> str:
    mouse = source.tab.page.mouse
    try:
        end = await aim_at(place, "drop")
    except ElementError as error:
        raise BrowserError(f"Nothing was dragged: the place to drop on {error}") from error
    try:
        start = await aim_at(source, "drag")
    except ElementError as error:
        raise BrowserError(f"Element [{index}] {error}") from error
    neighbour = source.id if source.world is place.world else None
    async with session.acting(source.world), holding(mouse, start.x, start.y):
        point = await place.world.call("dropPoint", place.id, neighbour)
        await carry_to(mouse, *await in_tab(place.world, point))
    return f"You dragged [{index}] {start.label} onto {end.label}."
