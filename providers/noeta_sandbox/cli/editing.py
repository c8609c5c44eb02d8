"""Replacing text in a file for an editor that cannot see line endings or a BOM."""

import difflib
import re
from codecs import BOM_UTF8

_BREAK = re.compile(rb"\r?\n")
_WHOLE_BREAK = rb"(?:\r\n|(?<!\r)\n)"


def replace_once(content: bytes, old: bytes, new: bytes) -> bytes:
    """Raises `ValueError`, with the remedy, unless `old` names one place."""
    if not old:
        raise ValueError("`old` is empty. Give text that occurs once, or use write_file.")
    old_lines, new_lines = _BREAK.split(old), _BREAK.split(new)
    found = list(re.finditer(_WHOLE_BREAK.join(map(re.escape, old_lines)), content))
    exact = [match for match in found if match[0] == old]
    if len(exact) != 1 and len(found) != 1:
        raise ValueError(f"`old` occurs {len(found)} times. Give text that occurs once.")
    start, end = (exact or found)[0].span()
    # With the same lines on both sides, the endings are the very thing to change.
    if old_lines != new_lines and b"\n" in content:
        new = _joined(new_lines, old_lines, _endings(content, start, end))
    edited = content[:start] + new + content[end:]
    lost_bom = content.startswith(BOM_UTF8) and not edited.startswith(BOM_UTF8)
    return BOM_UTF8 + edited if lost_bom and old != BOM_UTF8 else edited


def _endings(content: bytes, start: int, end: int) -> list[bytes]:
    """Of each line that the span touches. A last line without one gets that of the line before."""
    last = content.find(b"\n", end)
    last = content.rfind(b"\n") if last < 0 else last
    is_crlf = content.endswith(b"\r", 0, last)
    return [*_BREAK.findall(content, start, end), b"\r\n" if is_crlf else b"\n"]


def _joined(lines: list[bytes], old_lines: list[bytes], old_endings: list[bytes]) -> bytes:
    """Each line ends as did the one in whose place it stands."""
    endings: list[bytes] = []
    changes = difflib.SequenceMatcher(None, old_lines, lines).get_opcodes()
    for _, old_from, old_to, new_from, new_to in changes:
        last = max(old_to - 1, 0)
        endings += (old_endings[min(old_from + step, last)] for step in range(new_to - new_from))
    endings[-1] = b""
    return b"".join(line + ending for line, ending in zip(lines, endings, strict=True))
