"""What sites keep in the browser, as far as Chromium's profile does not look after it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, CDPSession, Error, Page

from .debug import ignoring
from .state import StateFile

# Chromium puts localStorage on disk a second late, so the latest writes are kept here too.
_RECENT_SECONDS = 10
_SAVE_DELAY_SECONDS = 0.5
# Saving the state visits each.
_MAX_ORIGINS = 200
_FILES = "file://"
_WRITE = """(writes) => {
  for (const [key, value] of writes) {
    if (key === null) localStorage.clear();
    else if (value === null) localStorage.removeItem(key);
    else localStorage.setItem(key, value);
  }
}"""


def origin_of(url: str) -> str:
    """Of a URL as Chromium writes it."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class Storage:
    def __init__(self, state_dir: Path) -> None:
        self._cookies = StateFile(state_dir / "cookies.json", [])
        self._origins = StateFile(state_dir / "origins.json", [])
        self._saved_writes = StateFile(state_dir / "recent-writes.json", [])
        self._blank_file = state_dir.absolute() / "blank.html"
        #: By origin and key: the value, and when. No value is a removal, and no key a clearing.
        self._writes: dict[tuple[str, str | None], tuple[str | None, float]] = {}
        self._saving: asyncio.TimerHandle | None = None
        for write in self._saved_writes.value:
            match write:
                case [str(origin), str() | None as key, str() | None as value]:
                    self._writes[origin, key] = value, time.monotonic()

    @property
    def origins(self) -> list[str]:
        """Those that tabs have shown, in this run or an earlier one."""
        return [str(origin) for origin in self._origins.value]

    async def restore(self, context: BrowserContext) -> None:
        # The profile has no session cookies, and its others may be from before a logout.
        await context.clear_cookies()
        # What Chromium will not take back must not keep it from starting.
        await asyncio.gather(
            *(context.add_cookies([cookie]) for cookie in self._cookies.value),
            return_exceptions=True,
        )
        by_origin: dict[str, list[list[str | None]]] = {}
        for (origin, key), (value, _) in list(self._writes.items()):
            by_origin.setdefault(origin, []).append([key, value])
            self._writes[origin, key] = value, time.monotonic()
        if by_origin:
            async with self._visiting(context) as visit:
                for origin, writes in by_origin.items():
                    with ignoring(Error, OSError):
                        await (await visit(origin)).evaluate(_WRITE, writes)

    async def save(self, context: BrowserContext) -> None:
        self._cookies.save(await context.cookies())
        oldest = time.monotonic() - _RECENT_SECONDS
        self._writes = {at: write for at, write in self._writes.items() if write[1] > oldest}
        self._save_writes()

    async def watch(self, cdp: CDPSession) -> None:
        cdp.on("Page.frameNavigated", self._on_navigated)
        for change in ("ItemAdded", "ItemUpdated", "ItemRemoved", "ItemsCleared"):
            cdp.on(f"DOMStorage.domStorage{change}", self._on_write)
        await cdp.send("DOMStorage.enable")

    async def export(self, context: BrowserContext) -> Any:
        # Playwright reads only the origins that it has seen since it started.
        async with self._visiting(context) as visit:
            for origin in self.origins:
                await visit(origin)
        return await context.storage_state(indexed_db=True)

    async def replace(self, context: BrowserContext, cdp: CDPSession, state: Any) -> None:
        # This also ends open pages' hold on their databases, which Playwright would wait for.
        for origin in self.origins:
            kinds = "local_storage,indexeddb"
            await cdp.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": kinds})
        await context.set_storage_state(state)
        for origin in self.origins:
            self._record(origin, None, None)
        for site in state["origins"]:
            self.remember(origin := origin_of(site["origin"]))
            for item in site["localStorage"]:
                self._record(origin, item["name"], item["value"])

    def remember(self, url: str) -> None:
        if url.startswith(("http://", "https://")):
            origin = origin_of(url)
            others = [other for other in self.origins if other != origin]
            self._origins.save([*others, origin][-_MAX_ORIGINS:])

    def _on_navigated(self, event: dict[str, Any]) -> None:
        if "parentId" not in event["frame"]:
            self.remember(event["frame"]["url"])

    def _on_write(self, event: dict[str, Any]) -> None:
        area = event["storageId"]
        if area["isLocalStorage"]:
            self._record(area["securityOrigin"], event.get("key"), event.get("newValue"))

    def _record(self, origin: str, key: str | None, value: str | None) -> None:
        if key is None:
            self._writes = {at: write for at, write in self._writes.items() if at[0] != origin}
        self._writes[origin, key] = value, time.monotonic()
        if self._saving is None:
            loop = asyncio.get_running_loop()
            self._saving = loop.call_later(_SAVE_DELAY_SECONDS, self._save_writes)

    def _save_writes(self) -> None:
        if self._saving:
            self._saving.cancel()
            self._saving = None
        self._saved_writes.save([[*at, value] for at, (value, _) in self._writes.items()])

    @asynccontextmanager
    async def _visiting(
        self, context: BrowserContext
    ) -> AsyncIterator[Callable[[str], Awaitable[Page]]]:
        """Opens blank documents of any origin, and asks no server for them."""
        page = await context.new_page()

        async def visit(origin: str) -> Page:
            if origin == _FILES:
                self._blank_file.touch()
            await page.goto(self._blank_file.as_uri() if origin == _FILES else origin)
            return page

        try:
            cdp = await context.new_cdp_session(page)
            await cdp.send("Network.enable")
            await cdp.send("Network.setBypassServiceWorker", {"bypass": True})
            await page.route(
                "http{,s}://**", lambda route: route.fulfill(content_type="text/html", body="<p>")
            )
            yield visit
        finally:
            await page.close()
