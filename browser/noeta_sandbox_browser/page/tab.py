"""One tab: its documents, and waiting for it to settle."""

import asyncio
import time
from typing import Any, Self

from playwright.async_api import CDPSession, Error, Page

from ..debug import ignored, ignoring
from ..errors import BrowserError, ElementError
from ..notes import Notes
from ..text import one_line, without_login
from .console import ALERT_BINDING, Console
from .loading import Loading, until
from .world import WORLD_NAME, World

RESPONSE_SECONDS = 20
_PARSE_SECONDS = 8
# A page is usable without its last images, so they get less time than its markup.
_LOAD_SECONDS = 3
_REACTION_SECONDS = 3
# More than a login hands a tab on; a page that goes beyond is in a loop.
_MAX_NAVIGATIONS = 8


class Tab:
    def __init__(self, page: Page, cdp: CDPSession, frame_id: str, notes: Notes) -> None:
        self.page = page
        self.cdp = cdp
        self.loading = Loading(cdp, frame_id)
        self.console = Console(cdp, frame_id, notes)
        self.has_crashed = False
        #: The visit in which the page last copied more than a reply quotes.
        self.long_copy_visit: int | None = None
        self.frame_id = frame_id
        self._notes = notes
        self._world: World | None = None
        # Counts the events after which the world may be gone. Without one, it need not be asked.
        self._doubts = 0
        self._preparations: set[asyncio.Task[None]] = set()
        self._making_world = asyncio.Lock()
        page.on("crash", self._on_crash)
        cdp.on("Runtime.executionContextDestroyed", self._on_context_gone)
        cdp.on("Runtime.executionContextsCleared", self._on_context_gone)
        cdp.on("Page.frameNavigated", self._on_committed)

    @classmethod
    async def attach(cls, page: Page, notes: Notes) -> Self:
        cdp = await page.context.new_cdp_session(page)
        # A target's id is that of its top frame.
        target = await cdp.send("Target.getTargetInfo")
        tab = cls(page, cdp, target["targetInfo"]["targetId"], notes)
        await asyncio.gather(
            cdp.send("Page.enable"),
            cdp.send("Runtime.enable"),
            cdp.send("Log.enable"),
            cdp.send("Performance.enable"),
            cdp.send(
                "Runtime.addBinding", {"name": ALERT_BINDING, "executionContextName": WORLD_NAME}
            ),
            # Only the events are wanted, not the bodies.
            cdp.send("Network.enable", {"maxTotalBufferSize": 0, "maxResourceBufferSize": 0}),
        )
        return tab

    @property
    def url(self) -> str:
        return one_line(without_login(self.loading.unreachable_url or self.page.url), 500)

    async def world(self) -> World:
        """Our scripts in the document that the tab shows now."""
        async with self._making_world:
            if self._world and self._doubts:
                # Cleared only by an answer, since the question may be cancelled.
                doubts = self._doubts
                if not await self._world.is_alive():
                    self._world = None
                self._doubts -= doubts
            if self._world is None:
                self._doubts = 0
                self._world = await World.create(self.cdp, self.frame_id)
            return self._world

    async def frame_world(self, parent: World, element_id: int) -> World:
        """Our scripts in the document of one of `parent`'s frames."""
        world = parent.children.get(element_id)
        if world is None or not await world.is_alive():
            element = await parent.handle("nodeOf", element_id)
            node = (await parent.send("DOM.describeNode", objectId=element.object_id))["node"]
            world = await World.create(self.cdp, node.get("frameId", ""))
            world.owner = (parent, element_id)
            parent.children[element_id] = world
        return world

    async def answers_within(self, seconds: float) -> bool:
        try:
            await asyncio.wait_for(self.cdp.send("Runtime.evaluate", {"expression": "0"}), seconds)
        except TimeoutError:
            return False
        except Error:
            ignored()  # A refusal, as between two documents, is an answer too.
        return True

    async def script_clock(self, seconds: float) -> float | None:
        """The processor time that a silent page has used, if it is a script that keeps it busy.

        Chromium interrupts a script to answer this, but not a layout.
        """
        with ignoring(Error, TimeoutError):
            reply = await asyncio.wait_for(self.cdp.send("Performance.getMetrics"), seconds)
            return next((m["value"] for m in reply["metrics"] if m["name"] == "ThreadTime"), None)
        return None

    async def stop_loading(self) -> None:
        with ignoring(Error):  # Refused between two documents, when the load is over anyway.
            await self.cdp.send("Page.stopLoading")

    async def await_response(self) -> None:
        """Let a pending navigation commit or give up on it, so that scripts can run."""
        if not await until(
            lambda: not self.loading.is_navigating or self.is_gone, RESPONSE_SECONDS
        ):
            await self.stop_loading()
            self._notes.add(
                f"The next page did not answer in {RESPONSE_SECONDS} s and was stopped."
            )

    @property
    def is_gone(self) -> bool:
        return self.has_crashed or self.page.is_closed()

    async def settle(
        self, since: float, world: World | None = None, awaited_visit: int | None = None
    ) -> None:
        """Wait, within bounds, for what began after `since`: loads, requests, timers, changes.

        The load of `awaited_visit` is not waited for again.
        """
        loading = self.loading
        deadline = time.monotonic() + _REACTION_SECONDS
        # A page that redirects for ever must not hold the call.
        last_renewal = time.monotonic() + _PARSE_SECONDS
        last_navigation = loading.navigations + _MAX_NAVIGATIONS
        while not self.is_gone:
            await self.await_response()
            if loading.navigations > last_navigation:
                return
            if loading.visits != awaited_visit and time.monotonic() < last_renewal:
                awaited_visit = loading.visits
                await self._await_load()
                deadline = time.monotonic() + _REACTION_SECONDS
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                break
            if not await self._await_quiet(world, since, remaining):
                world = None
            elif loading.has_requests_since(since):
                await until(
                    lambda: not loading.has_requests_since(since) or self.is_gone,
                    deadline - time.monotonic(),
                )
            elif not loading.is_navigating and loading.visits == awaited_visit:
                return
        if not self.is_gone and not loading.is_loading and loading.has_requests_since(since):
            self._notes.add("The page is still waiting for data; extract again to see more.")

    async def _await_load(self) -> None:
        loading = self.loading
        # These round trips fit into the gaps of the load.
        preparing = asyncio.create_task(self._prepare_world())
        self._preparations.add(preparing)
        preparing.add_done_callback(self._preparations.discard)
        navigations = loading.navigations

        def is_left() -> bool:
            return self.is_gone or loading.navigations != navigations

        await until(lambda: not loading.is_parsing or is_left(), _PARSE_SECONDS)
        if not await until(lambda: not loading.is_loading or is_left(), _LOAD_SECONDS):
            self._notes.add("The page is still loading; this is what has arrived so far.")

    async def _prepare_world(self) -> None:
        with ignoring(BrowserError, ElementError):  # Whoever needs it will ask again.
            await (await self.world()).page_document()

    async def _await_quiet(self, world: World | None, since: float, seconds: float) -> bool:
        """False if the document went away, or began to, in the meantime."""

        async def quiet() -> None:
            document = world or await self.world()
            await document.call("settle", since * 1000, seconds * 1000, world is not None)

        waiting = asyncio.create_task(quiet())
        try:
            await until(lambda: waiting.done() or self.loading.is_navigating, seconds + 1)
            return waiting.done() and waiting.exception() is None
        finally:
            waiting.cancel()

    def _on_committed(self, event: dict[str, Any]) -> None:
        self._doubts += 1
        if event["frame"]["id"] == self.frame_id:
            self._world = None

    def _on_context_gone(self, _: object) -> None:
        self._doubts += 1

    def _on_crash(self, _: Page) -> None:
        self.has_crashed = True
