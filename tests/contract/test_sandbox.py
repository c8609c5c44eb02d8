import hashlib
import io
import os
import random
import socket
import subprocess
from urllib.parse import urlsplit

import httpx
import pytest
import websockets
from noeta.sdk import SandboxHandle, StaticApiKeyAuth
from websockets.sync.client import connect

from noeta_sandbox import BrowserError, ConfigError, Sandbox, SandboxGone
from noeta_sandbox.calls.pipes import Pipe
from tests.support.providers import eventually, state_of

# Where Docker is dialled by its address, it is a plain socket, as the process engine is.
SITES = ["process", "docker-exec", "kubernetes", "remote"]


@pytest.fixture(scope="module")
def sandbox(box):
    with Sandbox(box.handle) as sandbox:
        yield sandbox


def test_a_sandbox_without_an_agent_is_destroyed_on_exit(provider):
    with provider.sandbox(env={"A": "1"}) as box:
        done = box.run("echo $A; echo err >&2; exit 3", timeout=60)
        assert (done.exit_code, done.stdout, done.stderr) == (3, b"1\n", b"err\n")
        saved = box.checkpoint("empty")
        box.run("touch file")
        box.restore(saved)
        assert (box.files.list(), len(box.checkpoints())) == ([], 2)
    assert state_of(provider, box.id) is None
    with pytest.raises(SandboxGone):
        box.run("true")


def test_a_foreign_handle_is_refused():
    with pytest.raises(ConfigError, match="one of noeta_sandbox's providers"):
        Sandbox(SandboxHandle("http://127.0.0.1:1", "x", StaticApiKeyAuth()))


def test_arguments_input_variables_and_folder_stay_text(sandbox):
    odd = "$(id) 'a' \n*"
    assert sandbox.run(["printf", "%s", odd]).stdout.decode() == odd
    assert sandbox.run('printf %s "$V"', env={"V": odd}).stdout.decode() == odd
    sandbox.files.mkdir("a folder")
    assert sandbox.run("pwd", cwd="a folder").stdout == b"/workspace/a folder\n"
    data = random.Random(1).randbytes(3_000_000)
    for stdin in (data, io.BytesIO(data)):
        assert sandbox.run("cat", stdin=stdin).stdout == data
    assert sandbox.run(f"wc -c <<'E'\n{'x' * 500_000}\nE").stdout == b"500001\n"


def test_input_from_a_pipe_flows_while_the_command_runs(sandbox):
    reader, writer = os.pipe()
    with open(reader, "rb") as stdin, open(writer, "wb", 0) as keyboard:
        keyboard.write(b"one\n")
        done = sandbox.run("cat", stdin=stdin, on_stdout=lambda _: keyboard.close(), timeout=60)
    assert (done.exit_code, done.stdout) == (0, b"one\n")
    with subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE) as numbers:
        assert sandbox.run("sleep 1; wc -l", stdin=numbers.stdout).stdout == b"1000000\n"


@pytest.mark.sites("process")
def test_input_that_fails_is_not_taken_for_its_end(sandbox):
    class Failing(io.RawIOBase):
        def read(self, size):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        sandbox.run("cat && touch whole", stdin=Failing(), timeout=60)
    assert sandbox.files.glob("whole") == []


@pytest.mark.sites("process")
def test_what_cannot_start_raises_the_built_in_error(sandbox):
    with pytest.raises(FileNotFoundError, match="absent"):
        sandbox.run(["absent"])
    with pytest.raises(FileNotFoundError, match="nowhere"):
        sandbox.run("true", cwd="nowhere")
    with pytest.raises(PermissionError):
        sandbox.run(["/etc/passwd"])
    for bad in ({"timeout": 0}, {"env": {"A": "\0"}}, {"max_output": -1}):
        with pytest.raises(ConfigError):
            sandbox.run("true", **bad)


@pytest.mark.sites("process")
def test_a_timeout_keeps_the_output_and_a_cap_keeps_its_end(sandbox, box):
    done = sandbox.run("echo so far; sleep 7500", timeout=1)
    assert (done.timed_out, done.stdout, box.count("sleep 7500")) == (True, b"so far\n", 0)
    done = sandbox.run("seq 100000; echo e >&2", max_output=7)
    assert (done.stdout, done.stdout_truncated, done.stderr_truncated) == (b"100000\n", True, False)


def test_streamed_output_comes_while_the_command_runs(sandbox):
    done = sandbox.run(
        "echo ready; until [ -e heard ]; do sleep .05; done; echo bye >&2",
        on_stdout=lambda _: sandbox.files.write("heard", b""),
        timeout=60,
    )
    assert (done.exit_code, done.stdout, done.stderr) == (0, b"ready\n", b"bye\n")


@pytest.mark.slow
def test_a_slow_reader_loses_nothing_of_a_long_stream(sandbox):
    digest, waited = hashlib.sha256(), []

    def sink(piece):
        waited or waited.append(sandbox.run("sleep 1"))
        digest.update(piece)

    done = sandbox.run("seq 12000000 | tee >(sha256sum >&2)", on_stdout=sink, max_output=100)
    assert done.stderr.split()[0].decode() == digest.hexdigest()
    assert done.stdout_truncated


@pytest.mark.parametrize("error", [ZeroDivisionError(), httpx.ReadTimeout("the reader's own")])
@pytest.mark.sites("process", "remote")
def test_a_failing_reader_kills_the_command(sandbox, box, error):
    def sink(_):
        raise error

    with pytest.raises(type(error)):
        sandbox.run("echo go; sleep 7501", on_stdout=sink, timeout=60)
    assert box.count("sleep 7501") == 0


def test_files_by_bytes_ranges_and_streams(sandbox):
    files, data = sandbox.files, random.Random(2).randbytes(9_000_000)
    for content in (data, io.BytesIO(data), iter([data[:5], data[5:]])):
        files.write("new/deep/file", content, mode=0o640)
        assert b"".join(files.stream("new/deep/file")) == files.read("new/deep/file") == data
    assert files.read("new/deep/file", offset=8_999_990, length=99) == data[-10:]
    [info] = files.list("new/deep")
    assert (info.name, info.size, info.mode & 0o777, info.is_file) == (
        "file",
        len(data),
        0o640,
        True,
    )
    assert files.glob("**/f*", "new") == ["/workspace/new/deep/file"]
    assert files.read("/proc/version").startswith(b"Linux")
    for error, call in [
        (FileNotFoundError, lambda: files.read("absent")),
        (OSError, lambda: files.read("x" * 400_000)),
        (IsADirectoryError, lambda: files.read("new")),
        (IsADirectoryError, lambda: files.remove("new")),
        (NotADirectoryError, lambda: files.write("new/deep/file/x", b"")),
        (FileExistsError, lambda: files.write("new/deep/file", b"", exclusive=True)),
        (PermissionError, lambda: files.write("/usr/x", data)),
    ]:
        with pytest.raises(error):
            call()
    files.remove("new", recursive=True)
    assert files.glob("new") == []


@pytest.mark.sites("process", "remote")
def test_trees_go_up_and_come_down(sandbox, tmp_path):
    (tmp_path / "up/empty").mkdir(parents=True)
    (tmp_path / "up/run me").write_text("#!/bin/sh\necho ran")
    (tmp_path / "up/run me").chmod(0o755)
    (tmp_path / "up/link").symlink_to("run me")
    sizes = []
    sandbox.files.upload(tmp_path / "up", "tree", progress=sizes.append)
    sandbox.files.upload(tmp_path / "up/run me", "single")
    assert sandbox.run("tree/link; ./single; ln -s /etc tree/out").stdout == b"ran\nran\n"
    assert sizes[-1] > 0
    sandbox.files.download("tree", tmp_path / "down")
    sandbox.files.download("single", tmp_path / "down/single")
    found = {path.name: path for path in (tmp_path / "down").iterdir()}
    assert found.keys() == {"empty", "run me", "link", "out", "single"}
    assert found["out"].is_symlink()
    assert found["single"].stat().st_mode == found["link"].stat().st_mode == 0o100755
    with pytest.raises(FileNotFoundError):
        sandbox.files.upload(tmp_path / "absent", "x")


def test_a_job_is_read_waited_for_and_killed_from_any_host(sandbox, box, make_provider):
    job = sandbox.jobs.start(
        "echo one; until [ -e next ]; do sleep .05; done; echo two >&2; exit 4"
    )
    assert eventually(lambda: sandbox.jobs.read(job).data) == b"one\n"
    assert sandbox.jobs.wait(job, 0.1).status == "running"
    other = Sandbox(make_provider().attach(box.ref))
    other.files.write("next", b"")
    assert (other.jobs.wait(job.id).exit_code, other.jobs.read(job).data) == (4, b"two\n")

    stubborn = other.jobs.start("trap '' TERM; (setsid sleep 7502 &); sleep 7502")
    eventually(lambda: box.count("sleep 7502") == 2)
    assert (sandbox.jobs.kill(stubborn).status, box.count("sleep 7502")) == ("killed", 0)
    assert [job.status for job in sandbox.jobs.list()] == ["exited", "killed"]
    with pytest.raises(ProcessLookupError):
        sandbox.jobs.read("bg-unknown")


@pytest.mark.sites("process")
def test_a_long_job_is_not_forgotten_for_many_short_ones(sandbox):
    long = sandbox.jobs.start("until [ -e last ]; do sleep .05; done; echo last")
    for _ in range(34):
        sandbox.jobs.wait(sandbox.jobs.start("true"))
    sandbox.jobs.wait(sandbox.jobs.start("touch last"))
    sandbox.jobs.wait(long)
    sandbox.jobs.start("true")
    assert sandbox.jobs.read(long).data == b"last\n"


@pytest.mark.sites("process")
def test_a_jobs_output_is_bounded(sandbox):
    job = sandbox.jobs.wait(sandbox.jobs.start("head -c 50000000 /dev/zero; echo end"))
    output = sandbox.jobs.read(job)
    assert output.data.endswith(b"\0end\n")
    assert (len(output.data), output.dropped + len(output.data)) == (4 * 2**20, 50_000_004)


@pytest.mark.container
def test_the_browser_and_a_local_url_reach_a_server_on_the_sandboxs_loopback(sandbox):
    large = random.Random(3).randbytes(5_000_000)
    sandbox.files.write("site/large", large)
    sandbox.files.write("site/index.html", "<form><input name=q aria-label=Query></form>")
    sandbox.jobs.start("python3 -m http.server 8000 -b 127.0.0.1 -d site")
    sandbox.run("until curl -so /dev/null 127.0.0.1:8000; do sleep .1; done", timeout=60)
    assert httpx.get(f"{sandbox.url(8000)}/large", trust_env=False).content == large
    with pytest.raises(httpx.TransportError):
        httpx.get(sandbox.url(8009), trust_env=False)

    page = sandbox.browser.navigate("http://127.0.0.1:8000")
    index = int(next(line for line in page.splitlines() if "Query" in line)[1:].split("]")[0])
    assert "Enter" in sandbox.browser.type(index, "hello", submit=True)
    assert "?q=hello" in sandbox.browser.extract()
    assert sandbox.browser.screenshot().startswith(b"\x89PNG")
    with pytest.raises(BrowserError, match="again"):
        sandbox.browser.click(index)


@pytest.mark.slow
@pytest.mark.sites("process")
def test_a_websocket_passes_through_a_local_url(sandbox):
    sandbox.files.upload(websockets.__path__[0], "lib/websockets")
    server = (
        "from websockets.sync.server import serve\n"
        "serve(lambda ws: [ws.send(m[::-1]) for m in ws], 'localhost', 8001).serve_forever()"
    )
    sandbox.jobs.start(["python3", "-c", server], cwd="lib")
    sandbox.run("until curl -so /dev/null localhost:8001; do sleep .1; done", timeout=60)
    with connect(sandbox.url(8001).replace("http", "ws"), proxy=None) as websocket:
        for message in ("abc", "x" * 500_000 + "y"):
            websocket.send(message)
            assert websocket.recv(30) == message[::-1]


@pytest.mark.sites("process")
def test_a_forward_passes_on_a_half_close_and_ends_with_its_sandbox_object(box):
    server = (
        "import socket; s = socket.create_server(('', 8002)); print(flush=True)\n"
        "c, _ = s.accept(); c.sendall(c.makefile('rb').read().upper())"
    )
    with Sandbox(box.handle) as sandbox:
        job = sandbox.jobs.start(["python3", "-c", server])
        eventually(lambda: sandbox.jobs.read(job).data)
        address = "127.0.0.1", urlsplit(sandbox.url(8002)).port
        with socket.create_connection(address, 30) as connection:
            connection.sendall(b"abc")
            connection.shutdown(socket.SHUT_WR)
            assert (connection.recv(9), connection.recv(9)) == (b"ABC", b"")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_a_terminal_has_a_size_job_control_and_an_exit_code(sandbox):
    terminal = Pipe(sandbox._access.link, term="xterm", rows=31, columns=97)
    terminal.write(b"stty size; tty; echo flags $-; exit 5\n")
    screen = b"".join(terminal)
    terminal.close()
    assert b"31 97\r\n/dev/pts/" in screen
    assert b"flags him" in screen
    assert terminal.exit_code == 5


@pytest.mark.sites("process")
def test_an_enormous_timeout_and_a_download_onto_a_folder(provider, tmp_path):
    with provider.sandbox() as sandbox:
        assert sandbox.run("echo text >file", timeout=1e99).exit_code == 0
        with pytest.raises(IsADirectoryError, match="Name the file"):
            sandbox.files.download("file", tmp_path)
