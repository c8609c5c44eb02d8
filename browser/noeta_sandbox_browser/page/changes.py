"""Says briefly what an action changed on the page, or that it changed nothing."""

import asyncio
from typing import Any, Self

from ..text import quote
from .world import World

_MAX_DOCUMENTS = 10
_TEXT_CHARACTERS = 80
_LIST_CHARACTERS = 160


class Changes:
    def __init__(self, worlds: list[World]) -> None:
        self._worlds = worlds

    @classmethod
    async def watch(cls, target: World) -> Self:
        """Remember the document that gets the input, and the page's others that have been read."""
        top = target
        while top.owner:
            top = top.owner[0]
        family = [top]
        for world in family:
            family.extend(world.children.values())
        worlds = list(dict.fromkeys([top, target, *family]))[:_MAX_DOCUMENTS]
        outcomes = await _ask(worlds, "rememberPage")
        return cls([w for w, outcome in zip(worlds, outcomes, strict=True) if outcome is None])

    async def describe(self) -> list[str]:
        outcomes = await _ask(self._worlds, "pageChanges")
        if not outcomes or not isinstance(outcomes[0], dict):
            return []  # The page was left, and the reply says for where.
        found = [outcome for outcome in outcomes if isinstance(outcome, dict)]
        lines = [
            f"{heading}: {_listed([outcome[kind] for outcome in found])}."
            for kind, heading in (("shown", "New on the page"), ("gone", "Gone from the page"))
            if any(outcome[kind]["count"] for outcome in found)
        ]
        if not lines and any(outcome["reordered"] for outcome in found):
            lines.append("The page's text changed its order.")
        if len(found) < len(outcomes):
            lines.append("A frame was replaced or removed.")
        fields = sum(outcome["fields"] for outcome in found)
        # The reply gives the value of the field that was acted on.
        if fields > any(outcome["focusedField"] for outcome in found):
            lines.append(f"{fields} field{'s' * (fields > 1)} changed in value.")
        if lines or fields:
            return lines
        if any(outcome["mutated"] for outcome in found):
            return ["The page's markup changed, but not its text."]
        if any(outcome["showsOthers"] for outcome in found):
            return ["Controls or pictures came or went, but no text."]
        if any(outcome["draws"] for outcome in found):
            return ["The page's text and elements did not change; drawings are not compared."]
        return ["The page's text and elements did not change."]


async def _ask(worlds: list[World], name: str) -> list[Any]:
    return await asyncio.gather(*(world.call(name) for world in worlds), return_exceptions=True)


def _listed(samples: list[dict[str, Any]]) -> str:
    quoted: list[str] = []
    for text in (text for sample in samples for text in sample["texts"]):
        item = quote(text, _TEXT_CHARACTERS)
        if sum(map(len, quoted)) + len(item) > _LIST_CHARACTERS:
            break
        quoted.append(item)
    rest = sum(sample["count"] for sample in samples) - len(quoted)
    if not quoted:
        return "some text"
    return ", ".join(quoted) + (f" and {rest} more" if rest else "")
