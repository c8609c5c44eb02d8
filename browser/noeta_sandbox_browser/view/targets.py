"""The numbers that the model acts on. A number is given out once, even across restarts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import BrowserError, DocumentGoneError
from ..page.tab import Tab
from ..page.world import World
from ..state import StateFile


@dataclass(frozen=True)
class Element:
    tab: Tab
    world: World
    id: int
    gesture: Literal[
        "click", "double", "hover", "up", "down", "wheelUp", "wheelDown", "drag", "drop"
    ]


@dataclass(frozen=True)
class PseudoElement:
    """Something a person does with the browser rather than with the page."""

    kind: Literal[
        "part", "back", "switch", "close", "escape", "dialog", "chooser", "login", "clipboard"
    ]
    tab: Tab
    #: The tab's visit in which it was offered; None if it holds for the tab's life.
    visit: int | None = None
    part: int = 0
    origin: str = ""


Target = Element | PseudoElement


class Targets:
    def __init__(self, state_dir: Path) -> None:
        self._saved = StateFile(state_dir / "next-index.json", 1)
        self._next: int = self._saved.value
        self._indexes: dict[Target, int] = {}
        self._targets: dict[int, Target] = {}

    def number(self, targets: list[Target]) -> list[int]:
        for target in targets:
            if target not in self._indexes:
                self._indexes[target] = self._next
                self._targets[self._next] = target
                self._next += 1
        self._saved.save(self._next)
        return [self._indexes[target] for target in targets]

    def find(self, index: int) -> Target:
        if not 0 < index < self._next:
            raise BrowserError(f"There is no element [{index}]. Extract again for current numbers.")
        if index not in self._targets:
            raise DocumentGoneError
        return self._targets[index]

    def forget(self, tab: Tab) -> None:
        """Free the elements of a document that is gone."""
        for index, target in list(self._targets.items()):
            if target.tab is tab and isinstance(target, Element):
                del self._targets[index], self._indexes[target]
