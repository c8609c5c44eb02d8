"""Tokens as people write them, in a file or a variable. No message shows any of the text."""

import re
from typing import NamedTuple

# A `#` within a word is part of the token: generated passwords have them.
_COMMENT = re.compile(r"(^|\s)#.*")
# Taken whole, each of these would be a token that nobody meant, and some are easy to guess.
_DOUBTS = {
    r".*\s.*": "has spaces inside; write one token a line, and begin a comment with ' #'",
    r".*[^!-~].*": "has a character that is not printable ASCII; type the token again",
    r"""(["'`]).*\1|\[.*\]|<.*>""": "is in quotes or brackets; write the token alone",
    r"([A-Z][A-Z_]{2,}|[a-z][a-z_-]{2,})\d{0,2}(=(?!=).*|:)": (
        "begins with a name, as in NAME=value; write the token alone"
    ),
    r"\$([A-Z_]+|\{.*\}|\(.*\))": "is a variable that nothing has expanded; write the token itself",
}


class TokenText(NamedTuple):
    tokens: list[str]
    #: For each line that is neither a token nor a comment, its number and the remedy.
    faults: list[str]


def parse_tokens(text: str) -> TokenText:
    if "\0" in text:  # in UTF-16, even the breaks between lines would be misread
        return TokenText([], ["line 1 is not UTF-8, and may be UTF-16; save it as UTF-8"])
    parsed = TokenText([], [])
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        # Files that were joined have a BOM on any line.
        word = _COMMENT.sub("", line.removeprefix("\ufeff")).strip()
        if doubt := next((why for form, why in _DOUBTS.items() if re.fullmatch(form, word)), None):
            parsed.faults.append(f"line {number} {doubt}")
        elif word:
            parsed.tokens.append(word)
    return parsed
