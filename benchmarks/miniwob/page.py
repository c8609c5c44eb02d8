"""All that a solver has: the latest extract, what `locate` says, and the mouse and keyboard."""

import re
from typing import NamedTuple


class Place(NamedTuple):
    name: str
    x: float
    y: float
    width: float
    height: float


class Page:
    def __init__(self, browser):
        self._browser = browser
        self.snapshot = browser.extract()

    def read(self, pattern):
        """The groups of the first match in the page's text."""
        match = re.search(pattern, self.snapshot.partition("\n# Interactive elements\n")[0])
        if match is None:
            raise LookupError(f"The text has no {pattern!r}.")
        return match.groups()

    def find(self, *words):
        """The description of each element whose line has all the words, by index."""
        lines = re.findall(r"^\[(\d+)\] (.*)", self.snapshot, re.MULTILINE)
        return {int(index): line for index, line in lines if all(word in line for word in words)}

    def click(self, *words, nth=0):
        self._browser.click(self._index(words, nth))
        self.snapshot = self._browser.extract()

    def type(self, text, *words):
        self._browser.type(self._index(words, 0), text)
        self.snapshot = self._browser.extract()

    def drag(self, source, target):
        self._browser.drag(source, target)
        self.snapshot = self._browser.extract()

    def boxes(self, word):
        """The controls and shapes in view whose line has the word, each with its centre."""
        found = re.findall(
            r"^(<.*) at \((\d+), (\d+)\) size (\d+)x(\d+)$", self._browser.locate(), re.MULTILINE
        )
        boxes = [Place(name, *map(int, numbers)) for name, *numbers in found if word in name]
        if not boxes:
            raise LookupError(f"Nothing in view has {word!r}.")
        return boxes

    def ends(self, text):
        """The x and y at which a text begins, and those at which it ends."""
        line = rf'text "{re.escape(text)}" from \((\d+), (\d+)\) to \((\d+), (\d+)\)'
        if not (match := re.search(line, self._browser.locate(text))):
            raise LookupError(f"{text!r} is not in view.")
        return [int(number) for number in match.groups()]

    def click_at(self, x, y):
        self._browser.click_at(x, y)
        self.snapshot = self._browser.extract()

    def drag_at(self, x, y, to_x, to_y):
        self._browser.drag_at(x, y, to_x, to_y)
        self.snapshot = self._browser.extract()

    def _index(self, words, nth):
        indexes = list(self.find(*words))
        if len(indexes) <= nth:
            raise LookupError(f"{len(indexes)} element lines have {words}.")
        return indexes[nth]
