"""Two ways to a container's daemon: its address where that is ours to reach, else an exec."""

import socket
import struct
import time
from typing import Any

import docker
import docker.errors

from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.engines.base import launch
from noeta_sandbox.records.models import Record
from noeta_sandbox.transport.sockets import Socket
from noeta_sandbox.transport.stream import Stream, by_address, verified

_FRAME_HEADER = struct.Struct("!BxxxI")
_STDOUT = 1
_CONNECT_SECONDS = 1.0
# A starting daemon listens within this time; asking the engine again instead would slow it.
_KNOCK_SECONDS = 2.0
# An address that fails while an exec works is behind a firewall, which may yet be changed.
_AVOID_SECONDS = 600
# Less than the time from a daemon's listening to its first answer.
_LONGEST_KNOCK_PAUSE = 0.03


class Dialer:
    def __init__(self, api: docker.APIClient, *, may_use_address: bool) -> None:
        self._api = api
        self._may_use_address = may_use_address
        self._address_has_worked = False
        self._avoid_until = 0.0

    def dial(self, container: dict[str, Any], record: Record, deadline: float) -> Stream:
        direct = self._may_use_address and time.monotonic() >= self._avoid_until
        if not (direct and (address := _local_address(container))):
            return self._by_exec(container, record, deadline)
        try:
            stream = _knock(address, record, deadline)
        except OSError as error:
            if self._address_has_worked or time.monotonic() >= deadline:
                raise ConnectionError(f"the daemon does not answer ({error})") from error
            stream = self._by_exec(container, record, deadline)
            # It may only have been slow to start. Now that it listens, the address can be judged.
            with ignoring(OSError):
                soon = min(deadline, time.monotonic() + _CONNECT_SECONDS)
                by_address(address, record, soon, _CONNECT_SECONDS).close()
                self._address_has_worked = True
            if not self._address_has_worked:
                self._avoid_until = time.monotonic() + _AVOID_SECONDS
        else:
            self._address_has_worked = True
        return stream

    def _by_exec(self, container: dict[str, Any], record: Record, deadline: float) -> Stream:
        try:
            execution = self._api.exec_create(
                container["Id"], launch(record, "relay"), stdin=True, stderr=False, workdir="/"
            )
            hijacked = self._api.exec_start(execution["Id"], socket=True)
        except docker.errors.APIError as error:
            raise ConnectionError(error.explanation) from error
        except OSError as error:
            raise ConnectionError(f"the engine does not answer ({error})") from error
        return verified(_ExecChannel(hijacked), record, deadline)


def _local_address(container: dict[str, Any]) -> str | None:
    """The container's address, if this machine is its gateway. Elsewhere it is a stranger's."""
    for network in container["NetworkSettings"]["Networks"].values():
        if network["IPAddress"] and network["Gateway"]:
            with socket.socket() as probe:
                try:
                    probe.bind((network["Gateway"], 0))
                except OSError:
                    ignored()
                    continue
            return str(network["IPAddress"])
    return None


def _knock(address: str, record: Record, deadline: float) -> Stream:
    seconds = min(deadline - time.monotonic(), _KNOCK_SECONDS)
    wait = Wait(f"knock at {address}", seconds, longest=_LONGEST_KNOCK_PAUSE)
    while True:
        try:
            return by_address(address, record, deadline, _CONNECT_SECONDS)
        except ConnectionRefusedError as error:
            if not wait.again(error):
                raise


class _ExecChannel:
    """An exec's hijacked connection, without the frames that Docker puts around its output."""

    def __init__(self, hijacked: Any) -> None:
        self._response = getattr(hijacked, "_response", None)
        self._socket = Socket(getattr(hijacked, "_sock", hijacked))
        self._header = b""
        self._left = 0
        self._kind = _STDOUT

    def recv(self, size: int) -> bytes:
        while True:
            if self._left:
                data = self._socket.recv(min(size, self._left))
                self._left -= len(data)
                if self._kind == _STDOUT or not data:
                    return data
            elif not (part := self._socket.recv(_FRAME_HEADER.size - len(self._header))):
                return b""
            elif len(header := self._header + part) < _FRAME_HEADER.size:
                self._header = header
            else:
                self._header = b""
                self._kind, self._left = _FRAME_HEADER.unpack(header)

    def sendall(self, data: bytes) -> None:
        self._socket.sendall(data)

    def settimeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
        self._socket.close()
