"""Reads a page one part at a time, through its frames."""

from dataclasses import dataclass, field

from ..debug import ignored
from ..errors import ElementError
from ..page.discovery import discover
from ..page.tab import Tab
from ..page.world import World
from .targets import Element

# The SDK cuts a snapshot at 30,000 characters. The rest is for the header, the notes, the
# pseudo-elements, and the one element line by which a part can overrun.
_PART_CHARACTERS = 23_000
# Each frame costs several round trips, so many of them end a part as much text does.
_FRAME_COST = 400
_UNREADABLE_FRAME = "(A frame here could not be read.)"

#: Where reading resumes: a bookmark in each document, from the page to the innermost frame.
Position = tuple[tuple[World, int | None], ...]


@dataclass
class Part:
    texts: list[str] = field(default_factory=list)
    elements: list[tuple[Element, str]] = field(default_factory=list)
    next: Position = ()
    #: Where the URL's fragment points, if that is not in this part.
    fragment: Position = ()
    is_covered: bool = False


class Pager:
    """The parts of one visit to a page. Only those read so far are known."""

    def __init__(self, tab: Tab, world: World) -> None:
        self.tab = tab
        self.world = world
        self.visit = tab.loading.visits
        self.current = 0
        self.starts: list[Position] = [((world, None),)]
        #: The second part starts at the URL's fragment, not where the first one ends.
        self.jumped = False
        self._is_fresh = True

    async def read(self) -> Part:
        part = await _read_part(self.tab, self.starts[self.current])
        if part is None:  # The page has changed under the bookmark.
            self.current = 0
            return await self.read()
        is_fresh, self._is_fresh = self._is_fresh, False
        if is_fresh and part.fragment:
            if at_fragment := await _read_part(self.tab, part.fragment):
                self.starts.append(part.fragment)
                self.current, self.jumped, part = 1, True, at_fragment
        elif self.current == 0:
            self.jumped = False
        if part.next:
            self.starts[self.current + 1 : self.current + 2] = [part.next]
        else:
            del self.starts[self.current + 1 :]
        return part


async def _read_part(tab: Tab, start: Position) -> Part | None:
    part = Part()
    stack = list(start)
    room = _PART_CHARACTERS
    discovered: set[World] = set()
    while stack and room > 0:
        world, bookmark = stack.pop()
        try:
            if world not in discovered:
                await discover(world)
                discovered.add(world)
            piece = await world.call("read", bookmark, room)
        except ElementError:
            ignored()
            if world.owner is None:
                raise
            part.texts.append(_UNREADABLE_FRAME)
            continue
        if piece is None:
            return None

        room -= piece["size"]
        part.texts.append(piece["text"])
        part.elements += [
            (Element(tab, world, entry["id"], entry["gesture"]), entry["line"])
            for entry in piece["elements"]
        ]
        part.is_covered |= piece["covered"]
        if world.owner is None:
            # Once a piece has passed the fragment's target, later ones must not point back at it.
            is_ahead = piece["fragment"] is not None and (bookmark is None or part.fragment)
            part.fragment = ((world, piece["fragment"]),) if is_ahead else ()
        if piece["next"] is None:
            continue
        stack.append((world, piece["next"]))
        if piece["frame"] is None:
            break
        room -= _FRAME_COST
        try:
            stack.append((await tab.frame_world(world, piece["frame"]), None))
        except ElementError:
            ignored()
            part.texts.append(_UNREADABLE_FRAME)
    part.next = tuple(stack)
    return part
