"""An exec of the relay, as a channel. It works with any runtime, where port forwarding does not."""

import contextlib
from collections.abc import Iterator
from typing import Any

import websocket
from kubernetes.stream import ws_client

from noeta_sandbox.engines.kubernetes.manifests import CONTAINER
from noeta_sandbox.transport.cluster import Cluster, refusal
from noeta_sandbox.transport.sockets import Socket

_STDIN, _STDOUT, _STATUS = b"\0", b"\1", b"\3"
_DENIED = (401, 403)


class ExecChannel:
    """On the WebSocket itself: the library's `stream` patches a shared client, and decodes text."""

    def __init__(self, cluster: Cluster, pod: str, relay: list[str]) -> None:
        query = {"container": CONTAINER, "stdin": True, "stdout": True}
        url, headers = cluster.address(f"pods/{pod}/exec", query | {"command": relay})
        try:
            self._socket: Any = ws_client.create_websocket(
                cluster.configuration, ws_client.get_websocket_url(url), headers
            )
        except websocket.WebSocketBadStatusException as error:
            if error.status_code in _DENIED:
                raise refusal(
                    error.status_code, error.resp_body or b"", f"exec in {pod}"
                ) from error
            raise ConnectionError(f"the exec was refused with {error.status_code}") from error
        except (websocket.WebSocketException, OSError) as error:
            raise ConnectionError(f"the exec failed ({error})") from error
        self._socket.sock = Socket(self._socket.sock)
        self._pending = b""

    def recv(self, size: int) -> bytes:
        while not self._pending:
            with _as_socket_errors():
                opcode, message = self._socket.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE or (message[:1] == _STATUS and message[1:]):
                return b""
            if message[:1] == _STDOUT:
                self._pending = message[1:]
        data, self._pending = self._pending[:size], self._pending[size:]
        return data

    def sendall(self, data: bytes) -> None:
        with _as_socket_errors():
            for start in range(0, len(data), 1024**2):
                self._socket.send_binary(_STDIN + data[start : start + 1024**2])

    def settimeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def close(self) -> None:
        self._socket.shutdown()


@contextlib.contextmanager
def _as_socket_errors() -> Iterator[None]:
    try:
        yield
    except websocket.WebSocketTimeoutException as error:
        raise TimeoutError("timed out") from error
    except websocket.WebSocketException as error:
        raise ConnectionError(str(error)) from error
