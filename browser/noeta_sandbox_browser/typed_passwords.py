"""Keeps a typed password out of what a page logs, copies or sends in a URL."""

import json
import re
from collections import deque
from urllib.parse import unquote, unquote_plus

from .text import one_line

_HIDDEN = "(password)"
_MAX_PASSWORDS = 50
# Anything shorter is too often something else.
_MIN_CHARACTERS = 4
_QUERY_VALUE = re.compile(r"""([?&][^\s?&=]{1,100}=)([^\s&#"]+)""")


class TypedPasswords:
    """A password may be a word such as "admin", which must stay readable in text and in paths."""

    def __init__(self) -> None:
        self._passwords: deque[str] = deque(maxlen=_MAX_PASSWORDS)

    def add(self, password: str) -> None:
        if len(password.strip()) >= _MIN_CHARACTERS and password not in self._passwords:
            self._passwords.append(password)

    def hide_in_urls(self, text: str) -> str:
        def hide(pair: re.Match[str]) -> str:
            readings = (unquote(pair[2]), unquote_plus(pair[2]))
            return pair[1] + _HIDDEN if any(r in self._passwords for r in readings) else pair[0]

        return _QUERY_VALUE.sub(hide, text) if self._passwords else text

    def hide_in_quotes(self, line: str) -> str:
        """For a line of ours that quotes the page."""
        for password in sorted(self._passwords, key=len, reverse=True):
            # The page may have logged it as JSON, which our quoting escapes again.
            for form in (password, one_line(password), _escaped(password)):
                word = rf"(?<![\w/]){re.escape(_escaped(form))}(?![\w/])"
                start, mark, quoted = line.partition('"')
                line = start + mark + re.sub(word, _HIDDEN, quoted)
        return line


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
