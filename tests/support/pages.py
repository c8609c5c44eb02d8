"""The Markdown pages, their fenced blocks, links and anchors."""

import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
_FENCED = re.compile(r"^ *(`{3,}|~{3,})(.*)\n((?s:.*?))^ *\1$", re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, at.start()) + 1, at[2].strip(), textwrap.dedent(at[3]))
        for at in _FENCED.finditer(text)
    ]


def broken_links(page):
    prose = re.sub(r"`[^`]*`", "", _prose(page))
    targets = re.findall(r"(?:\]\(|^\[[^]]+\]: +)([^)\s]+)", prose, re.MULTILINE)
    return [to for to in targets if not re.match(r"\w+:", to) and not _resolves(page, to)]


def _prose(page):
    return _FENCED.sub("", page.read_text("utf-8"))


def _resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in _anchors(target))


def _anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ +(.+)", _prose(page), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}
