"""Put a value into a field of any kind."""

from dataclasses import replace
from typing import Any

from ..debug import ignored, ignoring
from ..errors import ElementError
from ..files import upload_paths
from ..session import Session
from ..view.targets import Element
from . import tool
from .click import press
from .drag import drag_to_typed
from .pseudo import fill_pseudo_element
from .sliders import slide, slider_value
from .text_entry import describe_text, enter_text, held_text


@tool
async def form_input_fill(session: Session, index: int, value: str, clear: bool = True) -> str:
    await session.tab.await_response()
    target = session.find(index)
    if not isinstance(target, Element):
        return f"You filled [{index}]: {await fill_pseudo_element(session, target, value)}"

    # Not every page shows what can be dragged.
    where = value.removeprefix("drag to ")
    if target.gesture == "drag" or (
        where != value and not await target.world.call("takesText", target.id)
    ):
        return await drag_to_typed(session, index, target, where)

    if await target.world.call("isClosedCell", target.id, value):
        async with session.acting(target.world):
            await press(target, "left", 2)
        target = replace(target, id=await target.world.call("cellEditor", target.id))

    world, keyboard = target.world, target.tab.page.keyboard
    async with session.acting(world):
        field = await world.call("beginFill", target.id, value, clear)
        if field["needs"] == "keys":
            if field["isSecret"]:
                session.chromium.typed_passwords.add(value)
            with ignoring(ElementError):  # The page may remove the field as it is filled.
                await enter_text(target, field["kind"], value, clear=clear)
        elif field["needs"] == "presses":
            for key in value.split():
                await keyboard.press(key)
        elif field["needs"] == "slide":
            for key in field["nudge"]:
                await keyboard.press(key)
            await slide(target, field["goal"])
        elif field["needs"] == "files":
            paths = upload_paths(session.workspace, value, multiple=field["multiple"])
            node = await world.handle("nodeOf", target.id)
            await world.send("DOM.setFileInputFiles", objectId=node.object_id, files=paths)
    try:
        await world.call("followAction", target.id)
        outcome = await _outcome(target, field, value, clear=clear)
    except ElementError:
        ignored()
        outcome = "which the page then removed"
    return f"You filled [{index}] {field['label']}, {outcome}."


async def _outcome(target: Element, field: dict[str, Any], value: str, *, clear: bool) -> str:
    if field["needs"] == "keys":
        held = await held_text(target, field["kind"], value)
        return describe_text(held, value, clear=clear, is_secret=field["isSecret"])
    state = await target.world.call("filledValue", target.id)
    if field["needs"] == "slide" and await slider_value(target) != field["goal"]:
        return f"now {state}, which differs from what you typed: its keys took it no nearer"
    return f"now {state}" if state else "by pressing those keys"
