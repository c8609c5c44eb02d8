"""Get a text into a field or an editor exactly, and say what it then holds."""

import json
import re

from ..view.targets import Element

# The end of a text goes in key by key, for pages that listen to keys; the rest is pasted, for
# speed. Line breaks and tabs are always pasted: as keys they would submit or leave the field.
_TYPED_END = re.compile(r"[^\x00-\x1f]*\Z")
_MAX_TYPED = 40
_SHOWN_CHARACTERS = 500
_LINE_SEPARATORS = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


async def enter_text(field: Element, kind: str, text: str, *, clear: bool) -> None:
    """`kind` is "line", "textarea", "editable", or "drawn" for an editor with a hidden field."""
    keyboard = field.tab.page.keyboard
    if kind in ("editable", "drawn"):
        # An editor's own selection also covers the lines that it has not drawn.
        await keyboard.press("Control+a" if clear else "Control+End")
    if not text:
        if clear:
            await keyboard.press("Delete")
    elif kind == "drawn" or (kind == "editable" and not clear):
        await _paste(field, text)
    else:
        typed = _TYPED_END.findall(text[-_MAX_TYPED:])[0]
        if pasted := text.removesuffix(typed):
            await keyboard.insert_text(pasted)
        await keyboard.type(typed)
        # Keys make an editor close brackets and indent. What a one-line field does is meant.
        if kind != "line" and clear and await _was_rewritten(field, text):
            await keyboard.press("Control+a")
            await _paste(field, text)


async def held_text(field: Element, kind: str, text: str) -> str | None:
    """None if the editor does not tell."""
    held: str | None = await field.world.call("heldText", field.id)
    if kind == "drawn" or (kind == "editable" and _plain(held or "") != _plain(text)):
        keyboard = field.tab.page.keyboard
        await keyboard.press("Control+a")
        copied = await field.world.call("copiedText", field.id)
        await keyboard.press("End")
        if not text and (copied or "\n") == "\n":  # With no selection, editors copy the line.
            return held or ""
        return held if copied is None else str(copied)
    return held


def describe_text(held: str | None, text: str, *, clear: bool, is_secret: bool) -> str:
    if held is None:
        return "but the editor does not tell what it holds. Extract to check"
    is_same = _plain(held) == _plain(text) if clear else _plain(held).endswith(_plain(text))
    if is_secret:
        state = "now (filled, not shown)" if held else "now (empty)"
        return state if is_same else f"{state}, which differs from what you typed"
    state = f"now value={_exactly(held, _SHOWN_CHARACTERS)}"
    if len(held) > _SHOWN_CHARACTERS:
        state += f" ({len(held):,} characters)"
    if is_same:
        return state
    state += ", which differs from what you typed"
    if clear and len(held) > _SHOWN_CHARACTERS:
        pairs = enumerate(zip(_plain(held), _plain(text), strict=False))
        same = next((i for i, (a, b) in pairs if a != b), min(len(held), len(text)))
        state += f": after {same:,} characters it has {_exactly(_plain(held)[same:], 60)}"
    return state


async def _was_rewritten(field: Element, text: str) -> bool:
    held = await field.world.call("heldText", field.id)
    # An empty field has sent its text off, and must not send it twice.
    return bool(held) and _plain(held) != _plain(text)


async def _paste(field: Element, text: str) -> None:
    if not await field.world.call("paste", field.id, text):
        await field.tab.page.keyboard.insert_text(text)


def _plain(text: str) -> str:
    """Browsers store line breaks in one way, and keep spaces apart with no-break ones."""
    return text.replace("\r\n", "\n").replace("\xa0", " ")


def _exactly(text: str, limit: int) -> str:
    quoted = json.dumps(text if len(text) <= limit else f"{text[:limit]}…", ensure_ascii=False)
    return _LINE_SEPARATORS.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
