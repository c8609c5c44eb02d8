"""Keeps text that a page controls from passing as ours."""

import json
import re

# Invisible characters before or inside the bracket would still read as an element line.
_BLANK = r"[^\S\n]|[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
_IMPOSTOR = re.compile(
    rf"^((?:{_BLANK})*)(?=\[(?:\d|{_BLANK})+\]|#+ *Interactive elements)",
    re.MULTILINE | re.IGNORECASE,
)
_LOGIN = re.compile(r"^(https?://)[^/?#]*@", re.IGNORECASE)


def escape_impostors(markdown: str) -> str:
    """Put a backslash before a line that looks like an element line or their heading."""
    return _IMPOSTOR.sub(r"\1\\", markdown)


def without_login(url: str) -> str:
    return _LOGIN.sub(r"\1", url)


def one_line(text: str, limit: int = 300) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[:limit]}…"


def quote(text: str, limit: int = 300) -> str:
    return json.dumps(one_line(text, limit), ensure_ascii=False)


def exact(text: str, limit: int) -> str:
    """Quoted on one line, with its spaces and line breaks."""
    quoted = json.dumps(text if len(text) <= limit else f"{text[:limit]}…", ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", quoted)
