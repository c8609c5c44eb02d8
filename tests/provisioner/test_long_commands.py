import contextlib
import select
import socket
import socketserver
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_sandbox import Sandbox
from noeta_sandbox.transport.loopback import LoopbackServer
from tests.support.providers import eventually
from tests.support.stock import Stock, allocate

COMMAND = "echo ran >>runs; echo before; until [ -e go ]; do sleep 0.05; done; echo after"


class Impatient(socketserver.BaseRequestHandler):
    """A proxy that drops a connection after half a second of silence."""

    def handle(self):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream,
        ):
            peers = {self.request: upstream, upstream: self.request}
            while ready := select.select(list(peers), [], [], 0.5)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                peers[ready[0]].sendall(data)
            self.server.drops += 1


def survives(box, handle, disturb):
    pieces = []
    with ThreadPoolExecutor() as pool:
        native = pool.submit(Sandbox(handle).run, COMMAND, timeout=90, on_stdout=pieces.append)
        stock = pool.submit(Stock(handle).run, COMMAND, timeout=90)
        eventually(lambda: box.out("touch runs; wc -l <runs") == "2")
        disturb()
        box.out("touch go")
    assert native.result().stdout == b"".join(pieces) == b"before\nafter\n"
    assert stock.result().stdout.split() == [b"before", b"after"]
    assert box.out("wc -l <runs") == "2"


@pytest.mark.parametrize(("ending", "exit_code"), [("kill", -9), ("terminate", 0)])
def test_a_command_survives_a_restart(provisioner, remote, ending, exit_code):
    def restart():
        getattr(provisioner.process, ending)()
        assert provisioner.process.wait() == exit_code
        provisioner.start()

    box = allocate(remote)
    survives(box, box.handle, restart)


def test_a_command_survives_an_idle_timeout(provisioner, remote):
    box = allocate(remote)
    proxy = LoopbackServer(Impatient, "proxy")
    proxy.upstream, proxy.drops = provisioner.port, 0
    try:
        with provisioner.provider(url=f"http://{proxy.authority}") as behind:
            survives(box, behind.attach(box.ref), lambda: eventually(lambda: proxy.drops > 6))
    finally:
        proxy.stop()
