"""Things that happened in the browser, kept for the next reply."""

# Their room in a snapshot; a page can raise dialogs without end.
_MAX_CHARACTERS = 1200


class Notes:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._left_out = 0

    def add(self, line: str) -> None:
        if sum(map(len, self._lines)) + len(line) > _MAX_CHARACTERS:
            self._left_out += 1
        else:
            self._lines.append(line)

    def take(self) -> list[str]:
        lines, self._lines = self._lines, []
        if self._left_out:
            lines.append(f"{self._left_out} more events like these are left out.")
            self._left_out = 0
        return lines
