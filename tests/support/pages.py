"""The Markdown pages, their fenced blocks, links and anchors."""

import re
import shlex
import textwrap
from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# A reader follows these from top to bottom, and so does `tests/support/reader.py`.
WALKTHROUGHS = [
    *(ROOT / name for name in ("README.md", "docs/quickstart.md", "docs/undo.md")),
    *sorted(ROOT.glob("docs/guides/*.md")),
]
_FENCED = re.compile(r"^ *(`{3,}|~{3,})(.*)\n((?s:.*?))^ *\1$", re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self):
        """In a walkthrough, a program that begins `# NAME.py` is saved, for a later command."""
        named = re.match(r"# (\w+\.py)\n", self.code)
        return named[1] if named and self.page in WALKTHROUGHS else None

    @property
    def is_excused(self):
        """Whether the line above it is `<!-- not run: REASON -->`."""
        above = self.page.read_text("utf-8").splitlines()[self.line - 2]
        return bool(re.fullmatch(r"<!-- not run: .+ -->", above))


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, at.start()) + 1, at[2].strip(), textwrap.dedent(at[3]))
        for at in _FENCED.finditer(text)
    ]


def links(page):
    """Those within the repository."""
    prose = re.sub(r"`[^`]*`", "", _prose(page))
    targets = re.findall(r"(?:\]\(|^\[[^]]+\]: +)([^)\s]+)", prose, re.MULTILINE)
    return [to for to in targets if not re.match(r"\w+:", to)]


def broken_links(page):
    return [to for to in links(page) if not _resolves(page, to)]


def uses_of(program, page):
    """The arguments of each call of `program`, in the shell blocks and in inline code."""
    shell = [block.code.replace("\\\n", "") for block in blocks(page) if block.language == "sh"]
    inline = [code.replace("\n", " ") for code in re.findall(r"`([^`]*)`", _prose(page))]
    code = re.sub(r"(^| )#.*", "", "\n".join(shell + inline), flags=re.MULTILINE)
    for rest in re.findall(rf"(?<![^\s(]){program} +(?=(.*))", code):
        words = shlex.shlex(rest, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield list(takewhile(lambda word: word.strip("();<>|&"), words))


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
