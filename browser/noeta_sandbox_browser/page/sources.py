"""Turns a place in a served script into the place in its author's file."""

import asyncio
import base64
import json
import string
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from playwright.async_api import CDPSession, Error

from ..debug import ignoring
from ..text import one_line

_INLINE_MAP = "//# sourceMappingURL=data:application/json"
_DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
# Decoding holds up the browser's other work. A module of a dev server is far smaller.
_MAX_MAPPINGS = 500_000
_MAX_NUMBER_BITS = 35
_FETCH_SECONDS = 2


@dataclass(frozen=True)
class Place:
    """Lines and columns count from 0, as Chromium's do."""

    url: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{address(self.url)}:{self.line + 1}:{self.column + 1}"


def address(url: str) -> str:
    """A page can name its scripts as it likes: without spaces, a name cannot pass for a remark."""
    return one_line(url, 160).replace(" ", "%20")


async def original(cdp: CDPSession, frame_id: str, place: Place) -> Place:
    """Follows the source map that dev servers put into a script. Without one, `place` stands."""
    with ignoring(Error, TimeoutError, ValueError, LookupError, TypeError, RecursionError):
        asking = cdp.send("Page.getResourceContent", {"frameId": frame_id, "url": place.url})
        script = (await asyncio.wait_for(asking, _FETCH_SECONDS))["content"]
        _, has_map, rest = script.rpartition(_INLINE_MAP)
        if has_map:
            return _mapped(json.loads(base64.b64decode(rest.split(",")[1].split()[0])), place)
    return place


def _mapped(source_map: dict[str, Any], place: Place) -> Place:
    mappings = str(source_map["mappings"])
    if len(mappings) > _MAX_MAPPINGS:
        return place
    found = place
    source = line = column = 0
    for number, segments in enumerate(mappings.split(";")[: place.line + 1]):
        served_column = 0
        for steps in map(_numbers, filter(None, segments.split(","))):
            served_column += steps[0]
            if len(steps) == 1:
                continue
            source, line, column = source + steps[1], line + steps[2], column + steps[3]
            if number == place.line and (served_column <= place.column or found is place):
                found = Place(urljoin(place.url, str(source_map["sources"][source])), line, column)
    return found


def _numbers(segment: str) -> list[int]:
    """Base64 VLQ: five bits a digit, the sixth says that more follow, and the lowest is a sign."""
    numbers = []
    value = shift = 0
    for digit in map(_DIGITS.index, segment):
        value |= (digit & 31) << shift
        shift += 5
        if shift > _MAX_NUMBER_BITS:
            raise ValueError(segment)
        if digit < 32:
            numbers.append(-(value >> 1) if value & 1 else value >> 1)
            value = shift = 0
    return numbers
