"""Forwarded connections when a reader pauses, a host dies or forks, or the way there breaks."""

import contextlib
import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from noeta_sandbox import DockerProvider, Sandbox
from noeta_sandbox_tools.wire import routes
from tests.support.faulty import CuttingProxy
from tests.support.images import derived_image
from tests.support.port_server import BLOCK
from tests.support.ports import PORT, connect, echoes, read_all, recorded, start_server
from tests.support.processes import hear, in_process, result_of, say
from tests.support.providers import cleaned_up, eventually, state_of
from tests.support.stock import allocate

PATIENCE, LIMIT = 3, 20
SCALED_DOWN = f"""RUN cd /opt/noeta-sandbox/lib/noeta_sandbox_tools && sed -i \
    -e 's/^_ABANDONED_SECONDS = .*/_ABANDONED_SECONDS = {PATIENCE}/' \
    -e 's/^HEARTBEAT_SECONDS = .*/HEARTBEAT_SECONDS = 0.5/' \
    -e 's/^MAX_CONNECTIONS = .*/MAX_CONNECTIONS = {LIMIT}/' core/*.py wire/*.py"""


@pytest.fixture(scope="module")
def hasty(docker_engine):
    """A sandbox whose daemon's minutes are seconds."""
    with (
        derived_image(docker_engine, SCALED_DOWN, "USER 1000:1000") as image,
        cleaned_up(DockerProvider, image=image) as make,
    ):
        allocated = allocate(make())
        start_server(Sandbox(allocated.handle))
        yield allocated


@pytest.fixture
def box(hasty):
    with Sandbox(hasty.handle) as box:
        yield box


def test_a_reader_may_pause_for_as_long_as_it_likes(box):
    with connect(box, "send 500") as download:
        time.sleep(PATIENCE + 2)
        assert len(read_all(download)) == 500 * len(BLOCK)


def forwarding(ref):
    say(Sandbox(DockerProvider().attach(ref)).url(PORT))
    signal.pause()


def test_a_host_that_dies_resets_both_ends(box, hasty):
    with in_process(forwarding, hasty.ref) as host:
        address = "127.0.0.1", urlsplit(hear(host)).port
        with socket.create_connection(address, 30) as connection:
            connection.sendall(b"record orphan\n")
            connection.recv(1)
            host.kill()
            assert recorded(box, "orphan") == "reset"
            with pytest.raises(ConnectionResetError):
                connection.recv(1)


def test_a_connection_over_the_limit_is_reset_and_the_limit_named(box, caplog):
    with contextlib.ExitStack() as stack:
        within = [stack.enter_context(connect(box, "echo")) for _ in range(LIMIT)]
        assert all(echoes(connection) for connection in within)
        with pytest.raises(ConnectionError), connect(box, "echo") as over:
            over.recv(1)
        assert f"{LIMIT} forwarded connections are open" in caplog.text
        assert echoes(within[0])


def forking(ref):
    box = Sandbox(DockerProvider().attach(ref))
    connection = connect(box, "echo")
    address = connection.getpeername()
    assert echoes(connection)
    if (closing := os.fork()) == 0:
        signal.alarm(10)
        box.close()
        os._exit(0)
    assert os.waitpid(closing, 0)[1] == 0
    assert echoes(connection) and echoes(connect(box, "echo"))

    started, starting = os.pipe()
    if (lingering := os.fork()) == 0:
        os.write(starting, b".")
        time.sleep(60)
        os._exit(0)
    try:
        os.read(started, 1)
        box.close()
        connection.settimeout(10)
        with pytest.raises(ConnectionResetError):
            connection.recv(1)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
    finally:
        os.kill(lingering, signal.SIGKILL)
    say("unharmed")


def test_a_forked_child_neither_closes_a_forward_nor_holds_it_open(hasty):
    assert result_of(forking, hasty.ref) == "unharmed"


def test_nothing_is_lost_or_repeated_when_requests_break(provider):
    data = random.Random(7).randbytes(6_000_000)
    allocated = allocate(provider)
    with (
        CuttingProxy(seed=1, mean_bytes=600_000).before(provider) as proxy,
        Sandbox(provider.attach(allocated.ref)) as box,
    ):
        start_server(box)
        with connect(box, "echo") as connection, ThreadPoolExecutor() as pool:
            received = pool.submit(read_all, connection)
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            assert received.result() == data
    assert proxy.cuts > 5


def test_only_an_open_connection_keeps_a_sandbox_awake(make_provider):
    provider = make_provider(idle_timeout=2)
    with provider.sandbox() as box:
        box.run("python3 -m http.server 8000 >/dev/null 2>&1 &")
        box.run("until curl -so /dev/null localhost:8000; do sleep .1; done", timeout=60)
        with connect(box, "GET / HTTP/1.0\r") as connection:
            time.sleep(3)
            connection.sendall(b"\r\n")
            assert b"200 OK" in read_all(connection)
        eventually(lambda: state_of(provider, box.id) == "stopped")


def test_a_daemon_that_knows_no_tunnels_still_forwards(provider, monkeypatch):
    monkeypatch.setattr(routes.open_tunnel, "path", "/v2/unknown")
    with provider.sandbox() as box:
        start_server(box)
        with connect(box, "send 100") as download:
            assert read_all(download) == BLOCK * 100
        for cut in (box.close, lambda: provider.stop(box.id)):
            with connect(box, "echo") as connection:
                assert echoes(connection)
                cut()
                with pytest.raises(ConnectionResetError):
                    connection.recv(1)
