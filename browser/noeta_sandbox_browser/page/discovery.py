"""Tells our scripts what no script can see: closed shadow roots and event listeners."""

import asyncio
import re

from .world import Handle, World

_LISTENER_KINDS = {
    **dict.fromkeys(("click", "mousedown", "mouseup", "pointerdown", "pointerup"), "click"),
    **dict.fromkeys(("mouseenter", "mouseover", "pointerenter", "pointerover"), "hover"),
    **dict.fromkeys(("wheel", "mousewheel"), "wheel"),
    **dict.fromkeys(("dragover", "drop"), "drop"),
    "dblclick": "double",
    # Only a framework's root, which listens to every event there is, listens to this one.
    "animationiteration": "everything",
}
# Beyond this, one census of the document is cheaper than a request for each node.
_MAX_SINGLE_LOOKUPS = 200
_FRAME_TAG = re.compile("<(?:iframe|frame|object|embed)")
# Keeps a call's arguments well inside the script engine's stack.
_MAX_ARGUMENTS = 50_000


async def discover(world: World) -> None:
    document = await world.page_document()
    markup, listeners = await asyncio.gather(
        world.send("DOM.getOuterHTML", objectId=document.object_id, includeShadowDOM=True),
        world.send(
            "DOMDebugger.getEventListeners", objectId=document.object_id, depth=-1, pierce=True
        ),
    )
    # The markup is the cheapest sign of whether the costly search is needed.
    if 'shadowrootmode="closed"' in markup["outerHTML"]:
        await _adopt_closed_roots(world)
    found = {
        (listener["backendNodeId"], _LISTENER_KINDS[listener["type"]])
        for listener in listeners["listeners"]
        if listener["type"] in _LISTENER_KINDS and "backendNodeId" in listener
    }
    if new := list(found - world.known_listeners)[:_MAX_ARGUMENTS]:
        await _note_listeners(world, new, has_frames=bool(_FRAME_TAG.search(markup["outerHTML"])))
        world.known_listeners.update(new)
    await world.release_handles()


async def _adopt_closed_roots(world: World) -> None:
    """Each round uncovers the hosts inside the roots of the last."""
    while True:
        roots = [node["shadowRoot"] for node in await world.nodes("takeCensus")]
        closed = {
            r["value"]["backendNodeId"] for r in roots if r and r["value"]["mode"] == "closed"
        }
        new = closed - world.known_closed_roots
        if not new:
            return
        await world.call("adoptRoots", *await asyncio.gather(*map(world.resolve, new)))
        world.known_closed_roots |= new


async def _note_listeners(
    world: World, listeners: list[tuple[int, str]], *, has_frames: bool
) -> None:
    node_ids = {node_id for node_id, _ in listeners}
    targets: dict[int, Handle | int]
    # Listeners in frames are reported too. Looking such a node up from here would bind it to
    # this document's prototypes, and its own frame's scripts would no longer recognise it.
    if has_frames or len(node_ids) > _MAX_SINGLE_LOOKUPS:
        census = await world.nodes("takeCensus")
        targets = {node["backendNodeId"]: position for position, node in enumerate(census)}
    else:
        # A node may have gone since.
        handles = await asyncio.gather(*map(world.resolve, node_ids), return_exceptions=True)
        targets = {i: h for i, h in zip(node_ids, handles, strict=True) if isinstance(h, Handle)}
    reachable = [(targets[node_id], kind) for node_id, kind in listeners if node_id in targets]
    await world.call("noteListeners", [kind for _, kind in reachable], *(t for t, _ in reachable))
