"""Async calls that find no free connection, while dials are slow."""

import asyncio
import socket
import threading
import time

import httpx
import pytest

from noeta_sandbox import SandboxTimeout
from noeta_sandbox.basics import bridge
from noeta_sandbox.transport.connections import DialTransport
from noeta_sandbox.transport.stream import Stream


class SlowEngine:
    """Its dials end once they are let through, at a server that notes each request's method."""

    def __init__(self):
        self.let_through, self.dials, self.methods = threading.Semaphore(0), 0, []
        self.transport = DialTransport(self._dial, "sandbox sb-1", dials_at_once=1)

    def _dial(self, deadline, wake):
        self.dials += 1
        if not self.let_through.acquire(timeout=30) or self.dials > 1:
            raise ConnectionError("only one dial succeeds")
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=[theirs]).start()
        return Stream(ours)

    def _serve(self, connection):
        with connection:
            while request := connection.recv(65536):
                self.methods.append(request.split()[0].decode())
                connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")

    def ask(self, method, **extensions):
        request = httpx.Request(method, "http://sandbox/", extensions={"wake": True} | extensions)
        return asyncio.ensure_future(
            bridge.call(lambda: self.transport.handle_request(request).read())
        )


@pytest.fixture
def engine():
    yield (engine := SlowEngine())
    engine.transport.close()
    engine.let_through.release(10)


def test_a_connection_that_comes_free_serves_the_queue_and_a_kill_first(engine):
    async def main():
        first = engine.ask("GET")
        while not engine.dials:
            await asyncio.sleep(0.001)
        # The dialler takes the last of these next, and stays with it.
        *queued, stuck = [engine.ask(method) for method in ("PUT", "POST", "DELETE", "DELETE")]
        await asyncio.sleep(0)
        engine.let_through.release()
        give_up = time.monotonic() + 30
        while engine.dials < 2 and time.monotonic() < give_up:
            time.sleep(0.001)
        await asyncio.gather(first, *queued)
        stuck.cancel()

    asyncio.run(main())
    assert (engine.methods, engine.dials) == (["GET", "DELETE", "PUT", "POST"], 2)


def test_a_call_leaves_the_queue_at_its_deadline(engine):
    async def main():
        calls = [engine.ask("GET", deadline=time.monotonic()) for _ in range(3)]
        return await asyncio.gather(*calls, return_exceptions=True)

    errors = asyncio.run(main())
    assert [(type(error), "sb-1" in str(error)) for error in errors] == [(SandboxTimeout, True)] * 3
    assert engine.dials == 1
