"""The hunks between two texts, in a time that their content cannot stretch.

`difflib` alone can take hours. So lines that occur once on each side are paired first, and it
gets only the short stretches between them.
"""

import bisect
import collections
import difflib
import time
from collections.abc import Iterator

_CONTEXT = 3
_LARGEST_STRETCH = 200 * 200


def hunks(old: str, new: str, deadline: float) -> Iterator[str]:
    """After the deadline they are still right, but may be longer than they need be."""
    before, after = _lines(old), _lines(new)
    for group in _Matcher(before, after, deadline).get_grouped_opcodes(_CONTEXT):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(" " if tag == "equal" else "-", before[old_start:old_end])
            if tag != "equal":
                yield from _marked("+", after[new_start:new_end])


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield mark + mark.join(lines)
        if not lines[-1].endswith("\n"):
            yield "\n\\ No newline at end of file\n"


def _trimmed(old: list[str], new: list[str]) -> tuple[int, int, list[str], list[str]]:
    """How many lines are the same at each end, and what is left of each side."""
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    return head, tail, old[head : len(old) - tail], new[head : len(new) - tail]


class _Matcher(difflib.SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str], deadline: float) -> None:
        super().__init__()
        self._old, self._new, self._deadline = old, new, deadline

    def get_matching_blocks(self) -> list[difflib.Match]:
        end = len(self._old), len(self._new)
        blocks, i, j = [difflib.Match(0, 0, 0)], 0, 0
        for next_i, next_j in (*self._anchors(), end):
            found = [*self._between(i, next_i, j, next_j), (next_i, next_j, next_i < end[0])]
            for a, b, size in found:
                if (last := blocks[-1]).a + last.size == a and last.b + last.size == b:
                    blocks[-1] = last._replace(size=last.size + size)
                elif size:
                    blocks.append(difflib.Match(a, b, size))
            i, j = next_i + 1, next_j + 1
        return [*blocks, difflib.Match(*end, 0)]

    def _anchors(self) -> list[tuple[int, int]]:
        """The most lines that occur once on each side, and in the same order."""
        head, _, old, new = _trimmed(self._old, self._new)
        in_old, in_new = collections.Counter(old), collections.Counter(new)
        places = {line: j for j, line in enumerate(new, head) if in_old[line] == in_new[line] == 1}
        pairs = [(i, places[line]) for i, line in enumerate(old, head) if line in places]
        tips: list[int] = []
        lengths = []
        for _, j in pairs:
            lengths.append(length := bisect.bisect(tips, j))
            tips[length : length + 1] = [j]
        chosen: list[tuple[int, int]] = []
        for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
            if length == len(tips) - len(chosen) - 1:
                chosen.append(pair)
        return chosen[::-1]

    def _between(self, i: int, i_end: int, j: int, j_end: int) -> Iterator[tuple[int, int, int]]:
        head, tail, old, new = _trimmed(self._old[i:i_end], self._new[j:j_end])
        yield i, j, head
        if 0 < len(old) * len(new) <= _LARGEST_STRETCH and time.monotonic() < self._deadline:
            for a, b, size in difflib.SequenceMatcher(None, old, new, False).get_matching_blocks():
                yield i + head + a, j + head + b, size
        yield i_end - tail, j_end - tail, tail
