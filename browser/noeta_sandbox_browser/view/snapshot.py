"""Puts a part of the page, and what the browser itself offers, into words."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from ..debug import ignored
from ..errors import BrowserError, DocumentGoneError
from ..session import Session
from ..text import escape_impostors, one_line, quote, without_login
from .parts import Pager, Part
from .targets import PseudoElement, Target

# A page may move on while it is being read.
_ATTEMPTS = 3


@dataclass(frozen=True)
class Snapshot:
    header: str
    markdown: str
    elements: str


async def take_snapshot(session: Session) -> Snapshot:
    for _ in range(_ATTEMPTS):
        await session.tab.await_response()
        try:
            pager = await session.pager()
            # The browser's own process knows the history, so that costs the page no time.
            part, title, history = await asyncio.gather(
                pager.read(),
                pager.world.call("title"),
                pager.world.send("Page.getNavigationHistory"),
            )
        except DocumentGoneError:
            ignored()
            await session.tab.settle(time.time())
            await session.tidy_tabs()
            continue
        entries: list[tuple[Target, str]] = [*part.elements]
        entries += _pseudo_elements(session, pager, part, history)
        indexes = session.targets.number([target for target, _ in entries])
        lines = [f"[{index}] {line}" for index, (_, line) in zip(indexes, entries, strict=True)]
        return Snapshot(
            header=_header(pager, part, title),
            markdown=escape_impostors("\n\n".join(filter(None, part.texts))) or "(No text.)",
            elements="\n".join(lines) or "(No interactive elements.)",
        )
    raise BrowserError("The page keeps reloading and cannot be read. Try again, or navigate away.")


def _header(pager: Pager, part: Part, title: str) -> str:
    lines = [f"Title: {title}", f"URL: {pager.tab.url}"]
    if pager.tab.loading.unreachable_url:
        lines.append(f"This page could not be loaded: {pager.tab.loading.failure}")
    if pager.current or part.next:
        place = "A later part" if pager.jumped else f"Part {pager.current + 1}"
        rest = 'click "Next part" in the element list for more' if part.next else "it is the last"
        lines.append(f"{place} of a long page; {rest}.")
    if part.is_covered:
        lines.append("A dialog or overlay is open; what lies behind it is left out.")
    return "\n".join(lines)


def _pseudo_elements(
    session: Session, pager: Pager, part: Part, history: dict[str, Any]
) -> list[tuple[Target, str]]:
    tab, visit = pager.tab, pager.visit
    entries: list[tuple[Target, str]] = []
    if part.next:
        target = PseudoElement("part", tab, visit, pager.current + 1)
        entries.append((target, "<browser> Next part of this page"))
    if pager.current:
        which = "First" if pager.jumped and pager.current == 1 else "Previous"
        target = PseudoElement("part", tab, visit, pager.current - 1)
        entries.append((target, f"<browser> {which} part of this page"))
    if part.is_covered:
        entries.append((PseudoElement("escape", tab, visit), "<browser> Press Escape"))
    if session.file_chooser and session.file_chooser.page is tab.page:
        line = "<browser> File chooser: type the path of a workspace file"
        entries.append((PseudoElement("chooser", tab, visit), line))
    if origin := session.chromium.passwords.wanted.get(tab):
        line = f"<browser> Log in to {one_line(origin, 100)}: type user:password"
        entries.append((PseudoElement("login", tab, visit, origin=origin), line))
    if tab.long_copy_visit == visit:
        entries.append((PseudoElement("clipboard", tab, visit), "<browser> Read the clipboard"))
    if session.dialogs.has_asked:
        line = "<browser> Next confirm or prompt: click to dismiss it, or type the prompt's answer"
        entries.append((PseudoElement("dialog", tab, visit), line))

    earlier = history["entries"][: history["currentIndex"]]
    if earlier and earlier[-1]["url"] != "about:blank":
        line = f"<browser> Go back to {quote(without_login(earlier[-1]['url']), 100)}"
        entries.append((PseudoElement("back", tab, visit), line))
    for other in session.tabs:
        if other is not tab:
            line = f"<browser> Switch to tab {one_line(other.url, 100)}"
            entries.append((PseudoElement("switch", other), line))
    if len(session.tabs) > 1:
        entries.append((PseudoElement("close", tab), "<browser> Close this tab"))
    return entries
