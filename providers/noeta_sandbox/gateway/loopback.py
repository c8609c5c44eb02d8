"""The gateway as a thread of the host process. The SDK caches its address for good."""

from http.server import BaseHTTPRequestHandler

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.gateway import proxy_bypass
from noeta_sandbox.gateway.core import Gateway, reply
from noeta_sandbox.transport.link import Reply
from noeta_sandbox.transport.loopback import LoopbackServer
from noeta_sandbox_tools import wire

_CLIENT_STALL_SECONDS = 120


class LoopbackGateway:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._lock = forking.lock()
        self._server: _Server | None = None
        forking.renew_in_child(self._leave_to_parent)

    def start(self) -> str:
        """Returns its URL."""
        with self._lock:
            self._server = self._server or _Server(self._gateway)
            self.bypass_proxy()
            return f"http://{self._server.authority}"

    def bypass_proxy(self) -> None:
        """Before each request too, as the host may have rewritten `no_proxy`."""
        if server := self._server:
            proxy_bypass.exempt(server.authority)

    def close(self) -> None:
        with self._lock:
            server, self._server = self._server, None
        if server:
            server.stop()
            proxy_bypass.withdraw(server.authority)

    def _leave_to_parent(self) -> None:
        """Its thread is the parent's. Handles from before the fork go on using it there."""
        self._server = None


class _Server(LoopbackServer):
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        super().__init__(_Handler, "noeta-gateway")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _CLIENT_STALL_SECONDS
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        try:
            answer = self._answer()
        except SandboxError as error:
            answer = reply(wire.stock_failure(str(error)))
        self.send_response_only(answer.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer.body)))
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_DELETE = do_POST

    def handle(self) -> None:
        with ignoring(OSError):  # the SDK leaves an interrupted call unread
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self) -> Reply:
        sandbox_id, _, path = self.path.removeprefix("/").partition("/")
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = headers.get("content-length", "0")
        if not length.isdecimal() or "transfer-encoding" in headers:
            return reply(wire.stock_failure("send the body with a Content-Length"), 411)
        link = self.server.gateway.admit(sandbox_id, headers)
        if link and int(length) <= wire.MAX_JSON_REQUEST:
            body = self.rfile.read(int(length))
            return self.server.gateway.answer(link, self.command, f"/{path}", headers, body)
        self._discard(int(length))
        if link is None:
            return reply(wire.stock_failure(f"send the sandbox's key as {wire.KEY_HEADER}"), 401)
        return reply(wire.stock_failure("a request holds at most 64 MiB, or a file of 47 MiB"))

    def _discard(self, size: int) -> None:
        """Closing on unread data would reset the connection before the client reads why."""
        while size > 0 and (chunk := self.rfile.read(min(size, 1024**2))):
            size -= len(chunk)
