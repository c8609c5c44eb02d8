"""Replies that our daemon never gives, from something that has taken its place."""

import contextlib
import itertools
import json
import socket
import threading
import time

import pytest

from noeta_sandbox import ProtocolError
from noeta_sandbox.calls import runs
from noeta_sandbox.calls.jobs import Jobs
from noeta_sandbox.records.models import fold
from noeta_sandbox.transport.connections import DialTransport
from noeta_sandbox.transport.link import Link
from noeta_sandbox.transport.stream import Stream, verified
from noeta_sandbox_tools import wire
from tests.support.records import created

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"


@contextlib.contextmanager
def daemon_sending(pieces, pause=0.0):
    ours, theirs = socket.socketpair()
    heard = []

    def serve():
        with theirs, contextlib.suppress(OSError):
            heard.append(theirs.recv(65536))
            for piece in pieces:
                theirs.sendall(piece)
                time.sleep(pause)
            theirs.shutdown(socket.SHUT_WR)
            heard.append(theirs.recv(65536))

    thread = threading.Thread(target=serve)
    thread.start()
    link = Link("sb-1", "key", DialTransport(lambda *_: Stream(ours)), host="host")
    link._journal = "epoch:0"
    with ours:
        yield link, ours, heard
    thread.join()


@pytest.mark.parametrize(
    "pieces",
    [
        itertools.chain([HEAD], itertools.repeat(wire.frame(wire.DATA, b"."))),
        itertools.chain([b"HTTP/1.1 200 OK\r\nx: "], itertools.repeat(b"x")),
    ],
    ids=["output", "headers"],
)
def test_a_trickle_cannot_outlast_the_deadline(pieces, monkeypatch):
    monkeypatch.setattr(runs, "_DEADLINE_SLACK", 0.2)
    with daemon_sending(pieces, pause=0.01) as (link, _, _):
        done = runs.Run(link, runs.describe("true", None, None, 0.1), 100).complete()
    assert done.timed_out
    assert b"may still be running" in done.stderr


def test_a_slow_reader_is_no_timeout(monkeypatch):
    monkeypatch.setattr(runs, "_DEADLINE_SLACK", 1)
    end = {"exit_code": 0, "timed_out": False, "stale": False, "truncated": [0, 0], "notice": None}
    pieces = [HEAD + wire.frame(wire.DATA, b"x"), wire.end_frame(end)]
    with daemon_sending(pieces, pause=0.05) as (link, _, _):
        spec = runs.describe("true", None, None, 0.1)
        assert runs.Run(link, spec, 9, (lambda _: time.sleep(1.5), None)).complete().exit_code == 0


@pytest.mark.parametrize(
    "body",
    [
        b"",
        wire.end_frame({"exit_code": "zero"}),
        wire.frame(wire.END, b"[" * 50_000),
        wire.FRAME_HEADER.pack(wire.END, 2**31),
        wire.end_frame({"error": {"errno": "x"}}),
    ],
    ids=["empty", "wrong type", "deep", "huge", "bad error"],
)
def test_a_malformed_ending_is_a_protocol_error(body):
    with daemon_sending([HEAD + body]) as (link, _, _), pytest.raises(ProtocolError):
        runs.Run(link, runs.describe("true", None, None, 30), 100).complete()


@pytest.mark.parametrize(
    "pieces",
    [itertools.repeat(b" " * 2**20), [json.dumps({"jobs": [{"id": "\x1b[2J"}]}).encode()]],
    ids=["endless", "bad id"],
)
def test_a_malformed_document_is_a_protocol_error(pieces):
    with (
        daemon_sending(itertools.chain([HEAD], pieces)) as (link, _, _),
        pytest.raises(ProtocolError),
    ):
        Jobs(lambda: link).list()


def test_a_stranger_at_the_daemons_address_never_gets_the_key():
    record = fold([created()])
    reply = b"HTTP/1.1 200 OK\r\nx-noeta-proof: 00\r\nx-noeta-wire: 1\r\ncontent-length: 0\r\n\r\n"
    with daemon_sending([reply]) as (_, channel, heard):  # noqa: SIM117
        with pytest.raises(ConnectionError, match="something other than"):
            verified(channel, record, time.monotonic() + 30)
    assert b"challenge" in heard[0]
    assert record.key.encode() not in b"".join(heard)
