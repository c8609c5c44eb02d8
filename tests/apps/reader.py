"""Works a page as a model does: by the five tools, with indexes found in the replies' text."""

import json
import re
import time

from tests.browser.snapshots import index_of, lines_with, text_of

_PATIENCE_S = 30
_HINT = re.compile(r" \((click to|to drag|more|a place) ")


def eventually(look, wanted):
    deadline = time.monotonic() + _PATIENCE_S
    while not (found := look()):
        assert time.monotonic() < deadline, f"Never saw {wanted}"
        time.sleep(0.3)
    return found


def saved(workspace):
    """The state that the app itself wrote."""
    file = workspace / "saved.json"
    return json.loads(eventually(lambda: file.exists() and file.read_text(), file.name))


class Reader:
    """An element is named by words that only its line has. Looking is repeated, acting never."""

    def __init__(self, browser):
        self._browser = browser

    def call(self, tool, *arguments, **options):
        reply = getattr(self._browser, tool)(*arguments, **options)
        print(f"\n>>> {tool} {arguments} {options}\n{reply}")  # shown when a test fails
        return reply

    def navigate(self, url):
        return self.call("navigate", url)

    def extract(self):
        return self.call("extract")

    def read(self, text):
        """A snapshot whose page has this text."""
        return self._once(lambda snapshot: text in text_of(snapshot), text)

    def find(self, *words):
        lines = lines_with(self._once(lambda page: lines_with(page, *words), words), *words)
        # What can also be dragged or hovered over has a further line, which ends in a hint.
        plain = [line for line in lines if not _HINT.search(line)]
        return index_of("\n".join(plain or lines))

    def click(self, *words):
        return self.call("click", self.find(*words))

    def type(self, *words, text, submit=False):
        return self.call("type", self.find(*words), text, submit=submit)

    def scroll_to(self, text):
        for _ in range(12):
            if text in (snapshot := self.extract()):
                return
            self.call("click", index_of(lines_with(snapshot, "scroll it down")[0]))
        raise AssertionError(f"Scrolling never showed {text}")

    def _once(self, holds, wanted):
        last = None

        def look():
            nonlocal last
            last = self._browser.extract()
            return holds(last) and last

        try:
            return eventually(look, wanted)
        finally:
            print(f"\n>>> extract, for {wanted}\n{last}")
