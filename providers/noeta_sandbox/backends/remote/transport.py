"""Connections to the provisioner, and telling its replies from those of anything on the way."""

import contextlib
import socket
import ssl
import time
from pathlib import Path

import httpx
from pydantic import ValidationError

from noeta_sandbox.backends.remote import protocol
from noeta_sandbox.backends.remote.failures import Failure
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import ConfigError, ProtocolError, SandboxGone
from noeta_sandbox.transport.connections import DialTransport
from noeta_sandbox.transport.link import PATIENCE_HEADER, read_reply
from noeta_sandbox.transport.stream import Stream

# Short enough that a link counts an address which never answers as failing, and gives up.
_CONNECT_SECONDS = 4.0
# Within half a minute, notice a replica that vanished without closing.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_REPLY_SECONDS = 1
# For all sandboxes together, and each takes a few round trips.
_DIALS_AT_ONCE = 16
_PASSING = (408, 502, 503, 504)


class Endpoint:
    """Dials as an engine does, since httpx's own transport knows no deadline for a whole call."""

    def __init__(self, url: str, ca_file: Path | None) -> None:
        self.url = url
        self._address = httpx.URL(url)
        if ca_file and self._address.scheme != "https":
            raise ConfigError(f"ca_file is set, but {url} does not use TLS. Give an https URL.")
        self._tls = _trusting(ca_file) if self._address.scheme == "https" else None
        self._pool = self._new_pool()

    def send(self, request: httpx.Request) -> httpx.Response:
        """Raises the provisioner's error, or a transport error where asking again may help.

        After `httpx.ConnectError`, nothing was sent.
        """
        response = self._pool.handle_request(request)
        origin, status = response.headers.get(protocol.ORIGIN_HEADER), response.status_code
        if origin == protocol.FROM_SANDBOX or (origin and response.is_success):
            return response
        with contextlib.closing(response):
            body = read_reply(response).body
        if origin:
            with ignoring(ValidationError):
                failure = Failure.model_validate_json(body)
                if status == 401 and "authorization" not in request.headers:
                    raise KeyRefused
                if status in (404, 405):
                    raise NoSuchRoute(
                        f"The provisioner at {self.url} does not offer this. Check the URL, or "
                        "ask its operator to upgrade it."
                    )
                raise failure.exception()
        if status in _PASSING:
            raise httpx.ReadError(f"{self.url} answered {status}")
        raise ProtocolError(
            f"{self.url} answered {status} with {body[:200]!r}, which is not a provisioner's "
            "reply. Check the URL, and the limits of any proxy on the way."
        )

    def close(self) -> None:
        pool, self._pool = self._pool, self._new_pool()
        pool.close()

    def _new_pool(self) -> DialTransport:
        return DialTransport(self._dial, f"the provisioner at {self._address.host}", _DIALS_AT_ONCE)

    def _dial(self, deadline: float | None, wake: bool) -> Stream:
        left = _CONNECT_SECONDS if deadline is None else max(deadline - time.monotonic(), 0.01)
        host = self._address.raw_host.decode()
        port = self._address.port or (443 if self._tls else 80)
        try:
            connection = socket.create_connection((host, port), min(left, _CONNECT_SECONDS))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            raise ConfigError(
                f"The certificate of {self.url} is not trusted: {error.verify_message}. "
                "For a private CA, give its certificate as `ca_file`."
            ) from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        return Stream(connection)


class NoSuchRoute(ConfigError):
    """The provisioner is of an earlier release."""


class KeyRefused(Exception):
    """The provisioner knows no sandbox with this id and key."""


class RelayTransport(httpx.BaseTransport):
    """Takes a link's requests to its sandbox through the provisioner."""

    def __init__(self, endpoint: Endpoint, sandbox_id: str) -> None:
        self._endpoint = endpoint
        self._sandbox_id = sandbox_id

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        path = f"{protocol.TRAFFIC}/{self._sandbox_id}{request.url.path}"
        request.url = httpx.URL(self._endpoint.url + path)
        request.headers["host"] = request.url.netloc.decode()
        request.headers[protocol.WAKE_HEADER] = str(int(request.extensions["wake"]))
        if deadline := request.extensions.get("deadline"):
            # Less than ours, so that we hear that a slow wake kept the request from being sent.
            left = deadline - time.monotonic()
            request.headers[PATIENCE_HEADER] = f"{max(left - _REPLY_SECONDS, left / 2):.3f}"
        try:
            return self._endpoint.send(request)
        except KeyRefused:
            raise SandboxGone(self._sandbox_id, "the provisioner has no record of it") from None


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError(
            f"Cannot use {ca_file} as ca_file: {error.strerror}. Give a PEM file of certificates."
        ) from error
