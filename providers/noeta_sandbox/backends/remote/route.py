"""The way to the provisioner: straight or through a proxy, with TLS or without."""

import contextlib
import socket
import ssl
import time
from pathlib import Path
from typing import cast

import httpx
from urllib3.util.ssltransport import SSLTransport

from noeta_sandbox.backends.remote.proxy import Proxy
from noeta_sandbox.backends.remote.throttling import Throttled
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.transport.proxying import ask_for_tunnel
from noeta_sandbox.transport.sockets import Socket, set_tcp_options
from noeta_sandbox.transport.stream import Channel, Stream

# Short enough that a link counts an address which never answers as failing, and gives up.
_CONNECT_SECONDS = 4.0
# Within half a minute, notice a replica that vanished without closing.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Route:
    def __init__(self, url: str, ca_file: Path | None) -> None:
        address = httpx.URL(url)
        if ca_file and address.scheme != "https":
            raise ConfigError(f"ca_file is set, but {url} does not use TLS. Give an https URL.")
        self._url = url
        self._tls = _trusting(ca_file) if address.scheme == "https" else None
        self._host = address.raw_host.decode()
        self._port = address.port or (443 if self._tls else 80)
        self.proxy = Proxy.for_address(address)
        self._proxy_tls = None
        if self.proxy and self.proxy.scheme == "https":
            self._proxy_tls = _trusting(None)
            if ca_file:
                self._proxy_tls.load_verify_locations(ca_file)

    def __str__(self) -> str:
        return f"{self._url} (through {self.proxy})" if self.proxy else self._url

    def address(self, request: httpx.Request) -> None:
        """Proxies open tunnels only to TLS's ports, so one is given a plain request to pass on."""
        if self.proxy and self.proxy.speaks_http and not self._tls:
            request.extensions["target"] = str(request.url).encode()
            request.headers.update(self.proxy.headers)

    def dial(self, deadline: float | None, wake: bool) -> Stream:
        left = _CONNECT_SECONDS if deadline is None else max(deadline - time.monotonic(), 0.01)
        try:
            with contextlib.ExitStack() as undo:
                stream = Stream(self._connect(min(left, _CONNECT_SECONDS), undo))
                undo.pop_all()
        except ssl.SSLCertVerificationError as error:
            raise ConfigError(
                f"The certificate of {self} is not trusted: {error.verify_message}. "
                "For a private CA, give its certificate as `ca_file`."
            ) from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        return stream

    def _connect(self, seconds: float, undo: contextlib.ExitStack) -> Channel:
        proxy = self.proxy
        first = (proxy.host, proxy.port) if proxy else (self._host, self._port)
        connection = undo.enter_context(socket.create_connection(first, seconds))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        set_tcp_options(connection, _KEEPALIVE)
        if self._proxy_tls:
            connection = self._proxy_tls.wrap_socket(connection, server_hostname=first[0])
            undo.enter_context(connection)
        if proxy and not proxy.speaks_http:
            proxy.open_socks(connection, self._host, self._port)
        elif proxy and self._tls:
            self._open_tunnel(proxy, connection)
        if not self._tls:
            return connection
        if not self._proxy_tls:
            return self._tls.wrap_socket(connection, server_hostname=self._host)
        # The standard library cannot wrap a socket twice.
        (outer := Socket(connection)).settimeout(seconds)
        return cast(Channel, SSLTransport(cast(socket.socket, outer), self._tls, self._host))

    def _open_tunnel(self, proxy: Proxy, connection: socket.socket) -> None:
        reply = ask_for_tunnel(connection, proxy.login, self._host, self._port)
        match reply.status_code:
            case httpx.codes.PROXY_AUTHENTICATION_REQUIRED | httpx.codes.UNAUTHORIZED:
                raise proxy.refused_login()
            case httpx.codes.FORBIDDEN:
                raise proxy.forbids(self._host, self._port)
            case httpx.codes.TOO_MANY_REQUESTS:
                raise Throttled(str(proxy), reply.headers)
        if not reply.is_success:
            raise ConnectionError(f"the proxy answered {reply.status_code}")


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError(
            f"Cannot use {ca_file} as ca_file: {error.strerror}. Give a PEM file of certificates."
        ) from error
