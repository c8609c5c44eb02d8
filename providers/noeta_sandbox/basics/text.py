"""Text that is not what it should be, and showing text to a person."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# The other surrogates stand for bytes that are not UTF-8.
_UNFIT_FOR_LINUX = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


def printable(text: str) -> str:
    """Without control characters, which could drive the terminal that shows it."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def is_unicode(text: str) -> bool:
    """Bytes that are not UTF-8 reach Python as lone surrogates, which JSON cannot store."""
    return not _SURROGATE.search(text)


def unfit_for_linux(text: str) -> str | None:
    """What it holds that no path, argument or variable can."""
    if found := _UNFIT_FOR_LINUX.search(text):
        return "a NUL" if found[0] == "\0" else f"half of a character ({found[0]!a})"
    return None


def well_formed(text: str) -> str:
    """Fit for JSON and for printing, whatever bytes it came from."""
    return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def say(message: str) -> None:
    """For a wait that a person would otherwise take for a hang."""
    print(f"noeta-sandbox: {message}", file=sys.stderr, flush=True)
