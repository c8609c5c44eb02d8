import contextlib
import json
import selectors
from http.client import HTTPConnection

from noeta_sandbox.calls.pipes import Pipe
from noeta_sandbox_tools import wire
from tests.support.port_server import BLOCK
from tests.support.ports import PORT, connect, echoes, read_all, start_server


def test_connections_survive_a_restart(provisioner, remote):
    with remote.sandbox() as box:
        start_server(box)
        with connect(box, "send 300") as download, connect(box, "echo") as idle:
            first = download.recv(1)
            provisioner.kill()
            provisioner.start()
            assert first + read_all(download) == BLOCK * 300
            assert echoes(idle)


def test_an_old_hosts_idle_connections_leave_room_for_commands(provisioner, remote):
    """Each of them is a long poll."""
    with remote.sandbox() as box, contextlib.ExitStack() as stack:
        start_server(box)
        arguments = {"pipe": Pipe(box._access.link, port=PORT).name, "position": 0}
        headers = box.handle.auth.connect_headers() | {
            wire.HOST_HEADER: "old",
            wire.ARGUMENTS_HEADER: json.dumps(arguments),
        }
        polls = stack.enter_context(selectors.DefaultSelector())
        for _ in range(257):
            poll = stack.enter_context(
                contextlib.closing(HTTPConnection("127.0.0.1", provisioner.port))
            )
            poll.request("GET", f"/sandboxes/{box.id}/v2/pipe", headers=headers)
            polls.register(poll.sock, selectors.EVENT_READ)
        assert b" 503 " in polls.select(30)[0][0].fileobj.recv(64)
        assert box.run("echo ran", timeout=1).stdout == b"ran\n"
