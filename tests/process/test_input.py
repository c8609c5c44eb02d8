"""A stream that is given to a command as its input."""

import contextlib
import io
import os
import select
import socket
import struct
import subprocess
import termios
import threading
from subprocess import PIPE

import pytest

from noeta_sandbox import ConfigError
from tests.support.process_cli import PROGRAM
from tests.support.process_engine import ProcessProvider
from tests.support.providers import cleaned_up, eventually


@pytest.fixture(scope="module")
def box(process_engine):
    with cleaned_up(ProcessProvider) as make, make().sandbox() as box:
        yield box


@contextlib.contextmanager
def stream_of(kind):
    """A source, and a function that writes to it."""
    if kind == "socket":
        ours, theirs = socket.socketpair()
        theirs.settimeout(60)
        with ours, theirs, theirs.makefile("rb") as source:
            yield source, ours.sendall
    else:
        reader, writer = os.pipe()
        buffering = -1 if kind == "buffered" else 0
        with open(reader, "rb", buffering) as source, open(writer, "wb", 0) as sink:
            yield source, sink.write


@pytest.mark.parametrize("kind", ["raw", "buffered", "socket"])
@pytest.mark.parametrize("command", ["true", ["absent"]], ids=["returns", "raises"])
def test_what_is_written_after_a_run_stays_in_the_source(box, kind, command):
    with stream_of(kind) as (source, write):
        with contextlib.suppress(FileNotFoundError):
            box.run(command, stdin=source)
        write(b"first\n")
        box.run("true")  # time for a leftover reader to take it
        assert select.select([source], [], [], 0)[0]
        assert source.readline() == b"first\n"


@pytest.mark.parametrize("kind", ["buffered", "socket"])
def test_what_the_source_has_read_ahead_reaches_the_command(box, kind):
    with stream_of(kind) as (source, write):
        write(b"header\nbody\n")
        source.readline()
        assert box.run("head -1", stdin=source, timeout=20).stdout == b"body\n"


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_source_that_has_nothing_yet_has_not_ended(box, buffering):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    with open(reader, "rb", buffering) as source, open(writer, "wb", 0) as sink:
        script = "echo; read -r line; echo $line >late"
        box.run(script, stdin=source, on_stdout=lambda _: sink.write(b"late\n"), timeout=20)
    assert box.files.read("late") == b"late\n"


def test_a_sources_own_broken_pipe_is_raised(box):
    class Failing(io.RawIOBase):
        def read(self, size):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        box.run("cat && touch whole", stdin=Failing(), timeout=5)
    assert box.files.glob("whole") == []


@pytest.mark.slow
def test_a_read_that_cannot_be_called_off_does_not_hold_the_run(box):
    done = threading.Event()

    class Stuck(io.RawIOBase):
        def read(self, size):
            done.wait()
            return b""

    assert box.run("true", stdin=Stuck()).exit_code == 0
    done.set()


def test_a_text_stream_is_refused_before_anything_runs(box):
    reader, writer = os.pipe()
    os.close(writer)
    with open(reader) as source, pytest.raises(ConfigError, match="binary"):
        box.run("touch ran", stdin=source)
    assert box.files.glob("ran") == []


@pytest.mark.slow
def test_the_command_line_says_that_its_input_was_cut(box):
    command = [*PROGRAM, "exec", box.id, "cat && touch whole"]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as source,
        subprocess.Popen(command, stdin=source, stdout=PIPE, stderr=PIPE) as process,
    ):
        with listener.accept()[0] as sender:
            sender.sendall(b"part\n")
            assert process.stdout.readline() == b"part\n"
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert b"Cannot read the input" in process.stderr.read()
    assert (process.returncode, box.files.glob("whole")) == (1, [])


@pytest.mark.slow
def test_what_is_typed_after_a_shell_has_ended_stays_in_the_terminal(process_engine):
    ours, theirs = os.openpty()
    with open(ours, "r+b", 0) as screen, open(theirs, "rb", 0) as terminal:
        cooked = termios.tcgetattr(terminal)
        with subprocess.Popen([*PROGRAM, "shell"], stdin=terminal, stdout=terminal):
            eventually(lambda: termios.tcgetattr(terminal) != cooked, 90)
            screen.write(b"exit\n")
            eventually(lambda: termios.tcgetattr(terminal) == cooked)
            screen.write(b"first\n")
        screen.write(b"second\n")
        assert terminal.readline() == b"first\n"
