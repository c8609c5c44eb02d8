"""What a build, a pull and the set-up scripts show while they run."""

import os
import pty
import shutil
import subprocess
import sys
import termios

import pytest

from noeta_sandbox.engines.docker.image.build_log import BuildLog
from noeta_sandbox.engines.docker.image.progress import BuildProgress, Meter, PullProgress
from tests.support.processes import ROOT


@pytest.fixture
def terminal(monkeypatch):
    """One of 40 columns, and a function that gives all that was written to it."""
    monkeypatch.setenv("TERM", "xterm")
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 40))

    def shown():
        os.write(device, b"$")
        data = b""
        while not data.endswith(b"$"):
            data += os.read(screen, 4096)
        return data[:-1].decode()

    with open(device, "w") as file:
        yield file, shown
    os.close(screen)


def test_a_pipe_gets_three_lines_in_half_an_hour(capsys):
    now = 0
    meter = Meter(lambda: "working", clock=lambda: now)
    for now in range(1800):  # noqa: B007
        meter.tick()
    assert capsys.readouterr().err.splitlines() == [
        f"noeta-sandbox: [{time}] working" for time in ("30s", "2m00s", "8m00s")
    ]


def test_a_terminal_gets_one_line_that_fits_and_is_erased(terminal, monkeypatch):
    file, shown = terminal
    monkeypatch.setattr(sys, "stderr", file)
    with Meter(lambda: "x" * 100, clock=lambda: 0) as meter:
        meter.tick()
        meter.tick()
    first, *drawn, last = shown().split("\r\x1b[K")
    assert (first, set(drawn), last) == ("", {"noeta-sandbox: [0s] " + "x" * 19}, "")


@pytest.mark.parametrize("step", ["Step 4/17 : ", "STEP 4/17: ", "[1/2] STEP 4/17: "])
def test_a_build_is_summed_up_as_its_step(step):
    progress = BuildProgress()
    progress.update(f"{step}RUN apt-get update && apt-get install -y git")
    progress.update("Setting up git")
    assert progress.summary == "step 4 of 17, installing Debian's packages"


def test_a_pull_is_summed_up_as_layers_and_bytes():
    progress = PullProgress()
    progress.update({"id": "latest", "status": "Pulling from app"})
    progress.update({"id": "a", "status": "Already exists"})
    detail = {"current": 3 * 1024**2, "total": 10 * 1024**2}
    progress.update({"id": "b", "status": "Downloading", "progressDetail": detail})
    assert progress.summary == "1 of 2 layers, 3.0 of 10.0 MiB"


def test_only_the_latest_build_logs_are_kept_and_no_other_file_is_touched(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    old = [f"build-2020{month:02}01T0000{n:02}Z-x.log" for month in (1, 2) for n in range(19)]
    for name in [*old, "build-mine.log"]:
        (logs / name).touch()
    with BuildLog(tmp_path) as log:
        assert set(os.listdir(logs)) == {*old[19:], "build-mine.log", os.path.basename(log.path)}


@pytest.fixture
def script(tmp_path):
    (tmp_path / "scripts").mkdir()
    common = shutil.copy(ROOT / "scripts/common.sh", tmp_path / "scripts")

    def run(code, stderr=subprocess.PIPE, verbose=""):
        return subprocess.run(
            ["bash", "-c", f'source "$0"; {code}', common],
            env=os.environ | {"VERBOSE": verbose},
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    return run


def test_a_step_is_one_line_unless_all_is_asked_for(script):
    code = "step Outer step Inner seq 3; echo after"
    done = script(code)
    assert (done.stdout, done.stderr) == ("after\n", "==> Outer\n")
    done = script(code, verbose="1")
    assert (done.stdout, done.stderr) == ("after\n", "==> Outer\n==> Inner\n1\n2\n3\n")


def test_a_failed_step_stops_at_its_failed_line_and_points_to_its_log(script, tmp_path):
    done = script("work() { seq 100; false; echo on; }; step 'Do it' work; echo after")
    log = tmp_path / ".dev/logs/do-it.log"
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[1:-1] == [f"  | {n}" for n in range(86, 101)]
    assert done.stderr.endswith(f"{log}\n")
    assert log.read_text().split() == [str(n) for n in range(1, 101)]


def test_a_step_on_a_terminal_shows_its_time_on_one_line(script, terminal):
    file, shown = terminal
    assert script("step Waiting sleep 0.5", stderr=file).returncode == 0
    *drawn, last = shown().split("\r\x1b[K")
    assert drawn[1].startswith("==> Waiting (")
    assert ("".join(drawn).count("\n"), last) == (0, "==> Waiting\r\n")
