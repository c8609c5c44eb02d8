"""What the gateway does with a request of the SDK's own adapters, whatever server received it."""

import hmac
import json
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.errors import Asleep, ConfigError, SandboxError, SandboxGone, SandboxTimeout
from noeta_sandbox.gateway.openings import Foresight, Unforeseen, foretold
from noeta_sandbox.transport.link import Call, Link, Reply
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import aio, routes
from noeta_sandbox_tools.wire.route import DECLARED, Route

# Each is a little under the SDK's own limit, so that the model hears the reason.
_CALL_SECONDS = 58
_EXEC_SLACK = 8
_KILL_SECONDS = 3
_LONGEST_COMMAND = 7 * 86400
_IN_SESSIONS = (routes.stock_session, routes.stock_exec)
_INTERNAL_ERROR = -32603


class Forecasts(Protocol):
    def forecast(self, sandbox_id: str) -> Foresight | None: ...

    def end_forecast(self, sandbox_id: str) -> None: ...


class Gateway:
    def __init__(self, links: Callable[[str], Link], forecasts: Forecasts | None = None) -> None:
        self._links = links
        self._forecasts = forecasts
        self._executing: set[tuple[str, str]] = set()

    def admit(self, sandbox_id: str, headers: Mapping[str, str]) -> Link | None:
        """The sandbox's link, if the request has its key. An unknown id looks like a wrong key."""
        key = headers.get(wire.KEY_HEADER)
        key = key or headers.get("authorization", "").removeprefix("Bearer ")
        try:
            link = self._links(sandbox_id)
        except (SandboxGone, ConfigError):  # unknown, or in the warm pool
            ignored()
            return None
        return link if hmac.compare_digest(wire.key_hash(key), wire.key_hash(link.key)) else None

    def answer(
        self, link: Link, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> Reply:
        path = target.partition("?")[0]
        try:
            route, arguments = aio.find(method, target) or (DECLARED.get(f"{method} {path}"), None)
        except aio.Unserved as why:
            return reply(wire.stock_failure(str(why)), 501)
        is_json = method == "POST" and body and route is not aio.upload
        try:
            request = json.loads(body) if is_json else {}
        except (ValueError, RecursionError):
            ignored()
            request = None
        if not isinstance(request, dict):
            return reply(wire.stock_failure("the request must be a JSON object"), 400)
        if early := self._foretell(link, None if wire.is_from_aio(headers) else route, request):
            return early
        call = Call(method, path, _CALL_SECONDS, body, mutates=bool(route and route.mutates))
        if wire.is_from_aio(headers):
            call.headers[wire.AIO_HEADER] = "1"
        if route and arguments is not None:
            call.path, call.headers[wire.ARGUMENTS_HEADER] = route.path, json.dumps(arguments)
            return _for_aio(link, call, route, request)
        if route in _IN_SESSIONS and route and wire.wants_session(headers, request):
            return _for_aio(link, call, route, request)
        session = link.sandbox_id, str(request.get("id"))
        match route:
            case routes.greet | routes.stock_read | routes.stock_write:
                return _forward(link, call)
            case routes.stock_session:
                # The daemon needs no session. Asking it would turn a frozen one into a failure,
                # where the exec that follows gives a timeout.
                return reply(wire.stock_session(request.get("id")))
            case routes.stock_exec:
                self._executing.add(session)
                try:
                    return _exec(link, call, request)
                finally:
                    self._executing.discard(session)
            case routes.stock_kill:
                # Its command may be waiting for the sandbox to wake; then the kill must wait too.
                if session not in self._executing:
                    call.timeout, call.wake = _KILL_SECONDS, False
                return _forward(link, call)
            case routes.mcp:
                return _mcp(link, call, request)
        return reply(wire.stock_failure("no such route"), 405 if path == routes.mcp.path else 404)

    def _foretell(
        self, link: Link, route: Route[..., Any] | None, request: dict[str, Any]
    ) -> Reply | None:
        if self._forecasts and (forecast := self._forecasts.forecast(link.sandbox_id)):
            with ignoring(Unforeseen):
                return reply(foretold(forecast, route, request))
            if route is not routes.stock_session:
                self._forecasts.end_forecast(link.sandbox_id)
        return None


def reply(document: dict[str, Any], status: int = 200) -> Reply:
    return Reply(status, json.dumps(document).encode())


def _forward(link: Link, call: Call) -> Reply:
    try:
        return link.request(call)
    except Asleep:
        return reply(wire.stock_reply({"status": "terminated"}))  # nothing is left to kill
    except SandboxError as error:
        # A readiness probe looks at the status alone.
        return reply(wire.stock_failure(str(error)), 503 if call.method == "GET" else 200)


def _for_aio(link: Link, call: Call, route: Route[..., Any], request: dict[str, Any]) -> Reply:
    if route in (routes.stock_exec, aio.wait):
        usual = _seconds(request.get("hard_timeout")) or aio.LONGEST_WAIT
        call.timeout = max(_CALL_SECONDS, aio.longest_wait(request, usual) + _EXEC_SLACK)
    answer = _forward(link, call)
    if answer.status == 404 and b"no such route" in answer.body[:100]:
        return reply(
            wire.stock_failure("this sandbox is too old for this call; make a new one"), 404
        )
    return answer


def _exec(link: Link, call: Call, request: dict[str, Any]) -> Reply:
    if (limit := _seconds(request.get("hard_timeout"))) is None:
        return _forward(link, call)
    call.timeout = limit + _EXEC_SLACK
    try:
        return link.request(call)
    except SandboxError as error:
        if isinstance(error, SandboxTimeout) and call.has_had(limit):
            about = {"session_id": request.get("id") or "", "command": request.get("command")}
            return reply(wire.stock_reply(about | {"status": "hard_timeout", "output": str(error)}))
        return reply(wire.stock_failure(str(error)))


def _seconds(given: object) -> float | None:
    return given if isinstance(given, int | float) and 0 <= given <= _LONGEST_COMMAND else None


def _mcp(link: Link, call: Call, request: dict[str, Any]) -> Reply:
    if "id" not in request:
        return Reply(202, b"")
    if request.get("method") == "initialize":
        # One failure here would disable the SDK's browser for the life of the process.
        return reply(wire.mcp_initialize(request))
    call.mutates = request.get("method") == "tools/call"
    try:
        return link.request(call)
    except SandboxError as error:
        if call.mutates:
            return reply(wire.rpc_reply(request, wire.tool_failure(str(error))))
        return reply(wire.rpc_failure(request, _INTERNAL_ERROR, str(error)))
