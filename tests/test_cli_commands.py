import asyncio
import json
import os
import select
import signal
import subprocess
import sys
import termios
from subprocess import DEVNULL, PIPE

import httpx
import pytest
from mcp import Client, StdioServerParameters
from noeta.sdk import SandboxSpec

from noeta_sandbox.api.sandbox import Sandbox
from tests.support.providers import eventually, state_of

PROGRAM = [sys.executable, "-m", "noeta_sandbox"]


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, provider, state_dir, tmp_path):
    monkeypatch.setenv("NOETA_SANDBOX_STATE_DIR", str(state_dir))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def box(provider):
    with Sandbox(provider.allocate("my-task", SandboxSpec(image=""))) as sandbox:
        yield sandbox


@pytest.fixture
def start():
    started = []

    def start(*arguments, **streams):
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | streams
        started.append(subprocess.Popen([*PROGRAM, *arguments], **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def cli(*arguments, stdin="", code=0):
    done = subprocess.run([*PROGRAM, *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_run_passes_options_streams_and_the_exit_code(provider, tmp_path):
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data/file").write_text("mounted ")
    options = ["--mount", "my data:/data:ro", "-e", "A=b=c", "--memory", "512m", "--cpus", "1"]
    script = "cat /data/file -; echo $A >&2; exit 7"
    done = cli("run", *options, "bash", "-c", script, stdin="piped", code=7)
    assert done.stdout == "mounted piped"
    assert done.stderr.endswith("b=c\n")
    assert provider.list() == []


def test_exec_reports_what_did_not_finish_or_start(box):
    done = cli("exec", "--json", "--timeout", "300ms", "my-task", "sleep 60", code=124)
    assert json.loads(done.stdout)["timed_out"]
    (line,) = cli("exec", box.id[:-2], "--", "absent", "x", code=127).stderr.splitlines()
    assert "absent" in line
    assert "/etc/passwd" in cli("exec", box.id, "/etc/passwd", "x", code=126).stderr


def test_the_longest_timeout_works(box):
    assert cli("exec", "--timeout", "365d", box.id, "echo done").stdout == "done\n"


def test_rm_reads_all_names_before_it_destroys_any(provider, box):
    other = provider.allocate("other", SandboxSpec(image="")).sandbox_id
    done = cli("rm", box.id, "my-task", "sb-", code=1)
    (error,) = done.stderr.splitlines()
    assert "Give more of the id" in error
    assert done.stdout.split() == [box.id]
    assert [info.sandbox_id for info in provider.list()] == [other]


def test_sigterm_destroys_a_throw_away_sandbox(provider, start):
    process = start("run", "echo ready; sleep 60")
    assert process.stdout.readline() == b"ready\n"
    process.terminate()
    assert process.wait() == 143
    assert provider.list() == []


def test_ctrl_c_kills_the_command_and_a_closed_pipe_is_quiet(box, start):
    process = start("exec", box.id, "echo $$; sleep 600")
    pid = int(process.stdout.readline())
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    eventually(lambda: box.run(f"kill -0 {pid}").exit_code != 0)

    process = start("exec", box.id, "yes")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, b"")


def test_cp_copies_into_existing_folders(box, tmp_path):
    (tmp_path / "my site").mkdir()
    (tmp_path / "my site/a b").write_text("page")
    cli("cp", "my site", "my-task:")
    assert box.files.read("my site/a b") == b"page"
    cli("cp", "my-task:my site", "copy")
    assert (tmp_path / "copy/a b").read_text() == "page"
    cli("cp", "my-task:my site/a b", ".")
    assert (tmp_path / "a b").read_text() == "page"
    (line,) = cli("cp", "my-task:absent", ".", code=1).stderr.splitlines()
    assert "absent" in line


def test_a_kept_sandbox_from_checkpoint_to_removal(provider):
    name = json.loads(cli("run", "--keep", "--json", "echo one >file").stdout)["sandbox_id"]
    assert name in cli("ls").stdout
    saved = cli("checkpoint", name, "--label", "first").stdout.strip()
    with Sandbox(provider.attach(name)) as sandbox:
        sandbox.files.write("file", "two")
        replaced = cli("restore", name, saved).stdout.strip()
        assert sandbox.files.read("file") == b"one\n"
    cli("checkpoint", name, "--delete", replaced)
    assert len(json.loads(cli("logs", name, "-n", "1", "--json").stdout)) <= 1
    cli("stop", name)
    assert state_of(provider, name) == "stopped"
    assert "'absent'" in cli("rm", "absent", name, code=1).stderr
    assert provider.list() == []
    assert "destroyed" in cli("history", name).stdout
    listed = json.loads(cli("checkpoint", name, "--list", "--json").stdout)
    assert [each["label"] for each in listed] == ["first"]
    assert cli("run", "--checkpoint", saved, "cat file").stdout == "one\n"


def test_port_forwards(box, start):
    box.files.write("page", "served")
    box.jobs.start("python3 -m http.server 8000")
    eventually(lambda: box.run("echo >/dev/tcp/127.0.0.1/8000").exit_code == 0)
    url = start("port", box.id, "8000").stdout.readline().decode().strip()
    assert httpx.get(f"{url}/page", trust_env=False).text == "served"


@pytest.mark.parametrize("ending", ["exit", "sigterm"])
def test_shell_is_a_terminal_and_restores_ours(provider, start, ending):
    ours, theirs = os.openpty()
    with open(ours, "r+b", buffering=0) as screen, open(theirs, "rb", buffering=0):
        termios.tcsetwinsize(theirs, (30, 100))
        before = termios.tcgetattr(theirs)
        process = start("shell", stdin=theirs, stdout=theirs)

        def expect(text):
            seen = b""
            while text not in seen:
                assert select.select([screen], [], [], 30)[0], seen
                seen += screen.read(4096)

        screen.write(b"stty size\n")
        expect(b"30 100")
        assert termios.tcgetattr(theirs) != before
        termios.tcsetwinsize(theirs, (40, 120))
        process.send_signal(signal.SIGWINCH)
        screen.write(b"until stty size | grep ^40; do sleep 0.1; done\n")
        expect(b" 120")
        if ending == "exit":
            screen.write(b"exit 3\n")
        else:
            process.terminate()
        assert process.wait() == (3 if ending == "exit" else 143)
        assert termios.tcgetattr(theirs) == before
    assert provider.list() == []


def test_mcp_serves_the_official_client(provider):
    async def use():
        server = StdioServerParameters(
            command=PROGRAM[0], args=[*PROGRAM[1:], "mcp"], env=dict(os.environ)
        )
        async with Client(server) as client:

            async def call(tool, **arguments):
                return (await client.call_tool(tool, arguments)).content[0]

            assert len((await client.list_tools()).tools) == 10
            await call("write_file", path="index.html", content="<h1>Old</h1>")
            await call("edit_file", path="index.html", old="Old", new="New")
            assert (await call("read_file", path="index.html")).text == "<h1>New</h1>"
            assert "index.html" in (await call("list_files")).text
            assert "No such file" in (await call("read_file", path="absent")).text
            assert (await call("shell", command="echo hi; exit 2")).text == "hi\n[exit code 2]"
            await call(
                "shell",
                command="python3 -m http.server 8000 >log 2>&1 & "
                "until echo >/dev/tcp/127.0.0.1/8000; do sleep 0.1; done",
            )
            await call("browser_navigate", url="http://localhost:8000/")
            assert "New" in (await call("browser_extract")).text
            assert (await call("browser_screenshot")).mime_type == "image/png"

    asyncio.run(use())
    assert provider.list() == []


def test_run_does_not_wait_for_the_end_of_its_input(provider, start):
    process = start("run", "head -1", stdin=PIPE)
    process.stdin.write(b"first\n")
    process.stdin.flush()
    assert (process.stdout.read(), process.wait()) == (b"first\n", 0)


def test_mcp_destroys_its_sandbox_on_sigterm(provider, start):
    process = start("mcp", stdin=PIPE)
    process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["id"] == 1
    process.terminate()
    assert process.wait() == 143
    assert provider.list() == []
