"""All that a solver has: the latest extract, and clicking and typing by index."""

import re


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

    def _index(self, words, nth):
        indexes = list(self.find(*words))
        if len(indexes) <= nth:
            raise LookupError(f"{len(indexes)} element lines have {words}.")
        return indexes[nth]
