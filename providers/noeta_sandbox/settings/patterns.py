"""The syntax of `exclude`."""

import re
from collections.abc import Iterable, Mapping


def parse_patterns(value: object) -> tuple[str, ...]:
    """A list of a `.gitignore`'s lines, or text with commas or line breaks between them."""
    if isinstance(value, str):
        value = [part.strip() for part in re.split(r"[,\n]", value)]
    if isinstance(value, Mapping | set | frozenset) or not isinstance(value, Iterable):
        raise ValueError("give a list of patterns, in their order, like ['.env', 'data/']")
    return tuple(line for item in value for line in _lines(item))


def _lines(item: object) -> list[str]:
    from pathspec import GitIgnoreSpec  # few programs need it

    if not isinstance(item, str):
        raise ValueError(f"each pattern must be text, not {type(item).__name__}")
    lines = [line for line in item.splitlines() if line.strip()]
    for line in lines:
        # Git takes these, and matches nothing: the secret would be sent.
        if line.startswith(("./", "../", "~/")):
            raise ValueError(f"{line!r} can match nothing; begin with / for the top of the folder")
        try:
            GitIgnoreSpec.from_lines([line, line.rstrip().removesuffix("/")])
        except (ValueError, re.error):
            raise ValueError(f"{line!r} is not a pattern that .gitignore could hold") from None
    return lines
