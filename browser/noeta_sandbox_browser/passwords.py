"""HTTP authentication. A password is kept in memory only, and goes to its own origin only."""

import re
from base64 import b64encode
from typing import Any
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from playwright.async_api import Error

from .debug import ignoring
from .page.tab import Tab
from .text import without_login

_ASKS_FOR_PASSWORD = re.compile(r"(^|,)\s*(basic|digest)\b", re.IGNORECASE | re.MULTILINE)
_PORTS = {"http": 80, "https": 443}


def _origin(url: str) -> str:
    parts = urlsplit(url)
    host = (parts.hostname or "").encode("idna").decode()
    port = "" if parts.port in (None, _PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"


class Passwords:
    def __init__(self) -> None:
        self._by_origin: dict[str, dict[str, str]] = {}
        #: The requests that have been answered once, and the origins that asked for Basic.
        self._tried: set[str] = set()
        self._basic: set[str] = set()
        #: The origin that asks for one, in each tab's present page.
        self.wanted: WeakKeyDictionary[Tab, str] = WeakKeyDictionary()

    async def watch(self, tab: Tab) -> None:
        def on_response(event: dict[str, Any]) -> None:
            response = event["response"]
            if response["status"] == 401 and any(
                name.lower() == "www-authenticate" and _ASKS_FOR_PASSWORD.search(value)
                for name, value in response["headers"].items()
            ):
                self.wanted[tab] = _origin(response["url"])

        async def on_request(event: dict[str, Any]) -> None:
            answer = {"requestId": event["requestId"], **self._overrides(event["request"])}
            with ignoring(Error):  # The page may have left.
                await tab.cdp.send("Fetch.continueRequest", answer)

        async def on_challenge(event: dict[str, Any]) -> None:
            answer = {"requestId": event["requestId"], "authChallengeResponse": self._answer(event)}
            with ignoring(Error):
                await tab.cdp.send("Fetch.continueWithAuth", answer)

        def on_navigating(event: dict[str, Any]) -> None:
            if event["frameId"] == tab.frame_id:
                self.wanted.pop(tab, None)

        tab.cdp.on("Network.responseReceived", on_response)
        tab.cdp.on("Fetch.requestPaused", on_request)
        tab.cdp.on("Fetch.authRequired", on_challenge)
        tab.cdp.on("Page.frameStartedNavigating", on_navigating)
        if self._by_origin:
            await self._intercept(tab)

    async def give(self, tab: Tab, url: str, user: str, password: str) -> None:
        self._by_origin[_origin(url)] = {"username": user, "password": password}
        await self._intercept(tab)

    async def take_from(self, tab: Tab, url: str) -> str:
        """The URL without its `user:password@`, which would break the page's own requests."""
        if (plain := without_login(url)) != url:
            parts = urlsplit(url)
            await self.give(tab, url, unquote(parts.username or ""), unquote(parts.password or ""))
        return plain

    async def _intercept(self, tab: Tab) -> None:
        # It holds up each request that it covers.
        patterns = [{"urlPattern": f"{origin}/*"} for origin in self._by_origin]
        await tab.cdp.send("Fetch.enable", {"handleAuthRequests": True, "patterns": patterns})

    def _overrides(self, request: dict[str, Any]) -> dict[str, Any]:
        """Chromium would go on sending an earlier login for as long as the server takes it."""
        origin, headers = _origin(request["url"]), request["headers"]
        if origin not in self._basic or "authorization" in map(str.lower, headers):
            return {}
        login = "{username}:{password}".format(**self._by_origin[origin])
        headers = {**headers, "Authorization": f"Basic {b64encode(login.encode()).decode()}"}
        return {"headers": [{"name": name, "value": value} for name, value in headers.items()]}

    def _answer(self, event: dict[str, Any]) -> dict[str, str]:
        challenge = event["authChallenge"]
        login = self._by_origin.get(_origin(challenge["origin"]))
        if not login or challenge.get("source") == "Proxy" or event["requestId"] in self._tried:
            return {"response": "CancelAuth"}
        self._tried.add(event["requestId"])
        if challenge["scheme"] == "basic":
            self._basic.add(_origin(challenge["origin"]))
        return {"response": "ProvideCredentials", **login}
