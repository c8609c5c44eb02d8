"""Put a value into a field of any kind."""

import re

from playwright.async_api import Keyboard

from ..debug import ignored
from ..errors import ElementError
from ..files import upload_paths
from ..session import Session
from ..view.targets import Element
from . import tool
from .pseudo import fill_pseudo_element

# The end of a text goes in key by key, for pages that listen to keys; the rest is pasted, for
# speed. Line breaks and tabs are always pasted: as keys they would submit or leave the field.
_TYPED_END = re.compile(r"[^\x00-\x1f]*\Z")
_MAX_TYPED = 40


@tool
async def form_input_fill(session: Session, index: int, value: str, clear: bool = True) -> str:
    await session.tab.await_response()
    target = session.find(index)
    if not isinstance(target, Element):
        return f"You filled [{index}]: {await fill_pseudo_element(session, target, value)}"

    world = target.world
    async with session.acting(world):
        field = await world.call("beginFill", target.id, value, clear)
        if field["needs"] == "keys":
            await _type(target.tab.page.keyboard, value, clear=clear)
        elif field["needs"] == "presses":
            for key in value.split():
                await target.tab.page.keyboard.press(key)
        elif field["needs"] == "files":
            paths = upload_paths(session.workspace, value, multiple=field["multiple"])
            node = await world.handle("nodeOf", target.id)
            await world.send("DOM.setFileInputFiles", objectId=node.object_id, files=paths)
    try:
        state = await world.call("filledValue", target.id)
        outcome = f"now {state}" if state else "by pressing those keys"
    except ElementError:
        ignored()
        outcome = "which the page then removed"
    return f"You filled [{index}] {field['label']}, {outcome}."


async def _type(keyboard: Keyboard, text: str, *, clear: bool) -> None:
    if clear and not text:
        await keyboard.press("Delete")
    typed = _TYPED_END.findall(text[-_MAX_TYPED:])[0]
    if pasted := text.removesuffix(typed):
        await keyboard.insert_text(pasted)
    await keyboard.type(typed)
