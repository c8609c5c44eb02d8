"""Follows what a tab is loading."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from playwright.async_api import CDPSession

_POLL_SECONDS = 0.005
# Requests whose answers tend to change what is on the page.
_CONTENT_REQUESTS = {"Document", "XHR", "Fetch", "Script"}


async def until(condition: Callable[[], object], seconds: float) -> bool:
    """Wait for a condition that events bring about. False if it did not come in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True


class Loading:
    def __init__(self, cdp: CDPSession, frame_id: str) -> None:
        self._frame_id = frame_id
        self._requests: dict[str, float] = {}
        self._document_request = ""
        #: A navigation awaits its response. Chromium holds back our scripts meanwhile.
        self.is_navigating = False
        self.is_parsing = False
        self.is_loading = False
        #: Counts the documents and the addresses that the tab has shown.
        self.visits = 0
        self.navigations = 0
        #: Where the latest navigation set out for, and whether it is that one which has arrived.
        self.requested_url = ""
        self.shows_requested = False
        self.status = ""
        self._last_error = ""
        #: Why the tab shows Chromium's error page, if it does.
        self.failure = ""
        self.unreachable_url = ""
        self.windows_announced = 0
        self.downloads_announced = 0

        cdp.on("Page.frameStartedNavigating", self._on_navigating)
        cdp.on("Page.frameNavigated", self._on_committed)
        cdp.on("Page.navigatedWithinDocument", self._on_moved)
        cdp.on("Page.domContentEventFired", self._on_parsed)
        cdp.on("Page.frameStoppedLoading", self._on_stopped)
        cdp.on("Page.windowOpen", self._on_window)
        cdp.on("Page.downloadWillBegin", self._on_download)
        cdp.on("Network.requestWillBeSent", self._on_request)
        cdp.on("Network.responseReceived", self._on_response)
        cdp.on("Network.loadingFinished", self._on_request_done)
        cdp.on("Network.loadingFailed", self._on_request_done)

    def has_requests_since(self, moment: float) -> bool:
        return any(started >= moment for started in self._requests.values())

    def _on_navigating(self, event: dict[str, Any]) -> None:
        if (
            event["frameId"] == self._frame_id
            and "samedocument" not in event["navigationType"].lower()
        ):
            self.is_navigating = self.is_loading = True
            self.navigations += 1
            self.requested_url, self.shows_requested = event["url"], False
            self._document_request = event["loaderId"]
            self.status = self._last_error = ""

    def _on_committed(self, event: dict[str, Any]) -> None:
        if event["frame"]["id"] == self._frame_id:
            self.is_navigating = False
            self.is_parsing = self.is_loading = True
            self.unreachable_url = event["frame"].get("unreachableUrl", "")
            self.failure = self._last_error if self.unreachable_url else ""
            self.shows_requested = event["frame"]["loaderId"] == self._document_request
            self.visits += 1
            self._requests.clear()

    def _on_moved(self, event: dict[str, Any]) -> None:
        if event["frameId"] == self._frame_id and event["navigationType"] == "fragment":
            self.visits += 1

    def _on_parsed(self, _: dict[str, Any]) -> None:
        self.is_parsing = False

    def _on_stopped(self, event: dict[str, Any]) -> None:
        if event["frameId"] == self._frame_id:
            self.is_navigating = self.is_parsing = self.is_loading = False

    def _on_window(self, _: dict[str, Any]) -> None:
        self.windows_announced += 1

    def _on_download(self, _: dict[str, Any]) -> None:
        self.downloads_announced += 1

    def _on_request(self, event: dict[str, Any]) -> None:
        # A worker's script has no loader, and its end is reported to the worker alone.
        if event.get("type") in _CONTENT_REQUESTS and event["loaderId"]:
            self._requests[event["requestId"]] = time.time()

    def _on_response(self, event: dict[str, Any]) -> None:
        if event["requestId"] == self._document_request:
            response = event["response"]
            self.status = f"{response['status']} {response['statusText'][:60]}".strip()

    def _on_request_done(self, event: dict[str, Any]) -> None:
        self._requests.pop(event["requestId"], None)
        # The error page then loads under the same id, and that succeeds.
        if event["requestId"] == self._document_request and "errorText" in event:
            self._last_error = event["errorText"]
