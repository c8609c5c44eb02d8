"""Inspect's sandbox type. What needs root or a network is in `tests/docker/test_inspect.py`."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import threading

import pytest

import noeta_sandbox
from noeta_sandbox import ConfigError, EngineUnavailable, Sandbox
from tests.support import evals
from tests.support.process_engine import ProcessEngine, ProcessProvider
from tests.support.processes import run
from tests.support.providers import eventually
from tests.support.stock import allocate

SLOW = (
    "test_read_and_write_large_file_binary",
    "test_exec_timeout",
    "test_exec_timeout_kills_process",
    "test_exec_timeout_kills_child_processes",
)
PLAIN = {"NOETA_SANDBOX_EGRESS": "open", "NOETA_SANDBOX_SUDO": "0", "ON_PROCESS_ENGINE": "1"}


@pytest.fixture(scope="module", autouse=True)
def on_process_engine(process_engine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(noeta_sandbox), "DockerProvider", ProcessProvider)
        for name, value in PLAIN.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def provider(make_provider, state_dir, monkeypatch):
    """On the ledger that Inspect uses."""
    monkeypatch.setenv("NOETA_SANDBOX_STATE_DIR", str(state_dir))
    return make_provider()


class TestAnEnvironment:
    @pytest.fixture(scope="class")
    @classmethod
    def environment(cls):
        with evals.environment() as environment:
            yield environment

    def test_no_check_has_gone_missing(self):
        from inspect_ai.util._sandbox import self_check

        assert len(self_check.__all__) == 50
        assert sorted(self_check.__all__) == sorted(evals.CHECKS)
        assert set(evals.NEED_ROOT) < set(evals.CHECKS)

    @pytest.mark.parametrize(
        "check",
        [
            pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
            for name in evals.CHECKS
            if name not in evals.NEED_ROOT
        ],
    )
    def test_self_check(self, environment, check):
        evals.self_check(check, environment)

    def test_a_command_that_cannot_start_is_a_result(self, environment):
        absent = asyncio.run(environment.exec(["absent"]))
        assert (absent.success, absent.returncode) == (False, 127)
        assert "absent" in absent.stderr
        assert "/nowhere" in asyncio.run(environment.exec(["true"], cwd="/nowhere")).stderr

    def test_output_beyond_the_limit_loses_its_beginning(self, environment):
        from inspect_ai.util import override_sandbox_output_limit

        with override_sandbox_output_limit(4):
            assert asyncio.run(environment.exec(["printf", r"abcdef\377"])).stdout == "def\ufffd"

    @pytest.mark.slow
    def test_a_timeout_keeps_the_output(self, environment):
        with pytest.raises(TimeoutError) as caught:
            asyncio.run(environment.exec(["sh", "-c", "echo begun; sleep 100"], timeout=1))
        assert (caught.value.reason, caught.value.truncated_output) == ("command", "begun\n")

    def test_a_nul_is_the_models_mistake(self, environment):
        from inspect_ai.model._call_tools import tool_call_error

        for call in (environment.exec(["echo", "\0"], user="agent"), environment.read_file("\0")):
            with pytest.raises(ValueError) as caught:
                asyncio.run(call)
            assert tool_call_error(caught.value, "bash").error.type == "parsing"

    def test_a_named_users_files_have_the_same_faults(self, environment):
        from inspect_ai.util import OutputLimitExceededError, override_sandbox_output_limit

        name = "-new folder/$(it's): Permission denied"
        with pytest.raises(FileNotFoundError):
            asyncio.run(environment.read_file(name, user="agent"))
        asyncio.run(environment.write_file(name, b"\xff\r\n", user="agent"))
        assert asyncio.run(environment.read_file(name, False, user="agent")) == b"\xff\r\n"
        with override_sandbox_output_limit(2), pytest.raises(OutputLimitExceededError):
            asyncio.run(environment.read_file(name, user="agent"))
        with pytest.raises(IsADirectoryError):
            asyncio.run(environment.write_file("-new folder", "", user="agent"))

    def test_the_connection_is_a_command_for_this_sandbox(self, environment):
        words = shlex.split(asyncio.run(environment.connection()).command)
        assert words[-2:] == ["shell", environment.box.id]
        assert f"NOETA_SANDBOX_STATE_DIR={os.environ['NOETA_SANDBOX_STATE_DIR']}" in words


def test_a_sandbox_that_is_gone_is_unavailable(provider):
    from inspect_ai.util import SandboxUnavailableError

    with evals.environment() as environment:
        provider.destroy(environment.box.id)
        with pytest.raises(SandboxUnavailableError, match="is gone"):
            asyncio.run(environment.exec(["true"]))


def test_a_config_comes_from_a_file_or_an_object_and_survives_a_log(provider, tmp_path):
    from inspect_ai.util import SandboxEnvironmentSpec

    from noeta_sandbox.inspect_ai import NoetaConfig

    (file := tmp_path / "noeta.yaml").write_text("env: {PORT: 80}")
    spec = SandboxEnvironmentSpec("noeta", NoetaConfig(env={"PORT": "80"}))
    assert {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())} == {spec}
    for config in (str(file), spec.config):
        with evals.environment(config) as environment:
            assert asyncio.run(environment.exec(["printenv", "PORT"])).stdout == "80\n"
    assert provider.list() == []


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("compose.yaml", "services: {}", "takes no compose file.*compose.yaml.*noeta.yaml"),
        ("Dockerfile", "FROM scratch", "takes no compose file or Dockerfile"),
        ("noeta.yaml", "egres: none", "noeta.yaml: Unknown field 'egres'.*nearest is 'egress'"),
        ("noeta.yaml", "provider: podman", "Bad field 'provider'"),
        ("noeta.yaml", "memory: lots", "'memory'"),
        ("noeta.yaml", "- image", "names and values"),
        ("noeta.yaml", "image: [", "cannot read its config"),
        ("absent.yaml", None, "cannot read its config"),
    ],
)
def test_a_config_that_cannot_be_used_is_refused(provider, tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=message), evals.environment(str(tmp_path / name)):
        pass
    assert provider.list() == []


def test_the_values_in_a_file_stay_as_written(tmp_path):
    from noeta_sandbox.integrations.inspect_ai.config import load

    (file := tmp_path / "noeta.yaml").write_text("user: 501:20\nsudo: no\nenv: {A: 3.10, B: true}")
    config = load(str(file))
    assert (config.user, config.sudo, config.env) == ("501:20", False, {"A": "3.10", "B": "true"})


def test_a_config_that_was_refused_is_read_again(provider, tmp_path):
    (file := tmp_path / "noeta.yaml").write_text("user: guest")
    with pytest.raises(ConfigError, match="not a user"), evals.environment(str(file)):
        pass
    file.write_text("env: {MENDED: yes}")
    with evals.environment(str(file)) as environment:
        assert asyncio.run(environment.exec(["printenv", "MENDED"])).stdout == "yes\n"


def test_cleanup_leaves_a_running_eval_and_other_peoples(provider, state_dir, capsys):
    from noeta.sdk import SandboxSpec

    labels = {"made-by": "inspect", "run": "0" * 16}
    theirs = provider.allocate("theirs", SandboxSpec(""), labels=labels).sandbox_id
    with evals.environment() as environment:
        asyncio.run(environment.cli_cleanup(None))
        said = capsys.readouterr().out
        assert f"Left {environment.box.id}, whose eval still runs" in said
        assert f"Left {theirs}, whose eval was begun elsewhere" in said
        assert len(provider.list()) == 2
    asyncio.run(environment.cli_cleanup(theirs))
    assert provider.list() == [*state_dir.glob("inspect-runs/*")] == []


def test_a_task_for_docker_does_not_run_without_its_compose_file(tmp_path, monkeypatch):
    from inspect_ai import Task
    from inspect_ai._eval.loader import resolve_task_sandbox

    monkeypatch.chdir(tmp_path)
    (tmp_path / "compose.yaml").touch()
    task = Task(sandbox="docker")
    assert resolve_task_sandbox(task, "noeta").config == str(tmp_path / "compose.yaml")
    (tmp_path / "noeta.yaml").touch()
    assert resolve_task_sandbox(task, "noeta").config == str(tmp_path / "noeta.yaml")


def test_a_start_that_is_cancelled_leaves_nothing(provider, monkeypatch):
    begun, cancelled, start = threading.Event(), threading.Event(), ProcessEngine.start

    def held(engine, record):
        begun.set()
        cancelled.wait()
        start(engine, record)

    async def cancel():
        starting = asyncio.create_task(evals.sandbox_type().sample_init("a task", None, {}))
        await asyncio.to_thread(begun.wait)
        starting.cancel()
        cancelled.set()
        await asyncio.wait([starting])
        return starting.cancelled()

    with evals.environment() as other:
        monkeypatch.setattr(ProcessEngine, "start", held)
        assert asyncio.run(cancel())
        assert [info.sandbox_id for info in provider.list()] == [other.box.id]


def test_a_failed_cleanup_spares_the_sample_and_is_tried_again(provider, monkeypatch, caplog):
    def refuse(*_):
        raise EngineUnavailable("Nothing answers.")

    with evals.environment() as environment, monkeypatch.context() as patch:
        patch.setattr(ProcessProvider, "destroy", refuse)
        asyncio.run(environment.sample_cleanup("a task", None, {"default": environment}, False))
        assert "could not be destroyed" in caplog.text
    assert provider.list() == []


@pytest.mark.slow
def test_an_eval_keeps_its_sandboxes_and_cleanup_takes_only_those(provider, tmp_path):
    from click.testing import CliRunner
    from inspect_ai._cli.sandbox import sandbox_cleanup

    other = allocate(provider, "not Inspect's").handle.sandbox_id
    command = evals.eval_command("sums", "--no-sandbox-cleanup", "--max-sandboxes=3")
    done = subprocess.run(
        command, cwd=tmp_path, env=evals.variables(tmp_path), capture_output=True, text=True
    )

    log = json.loads(next(tmp_path.glob("logs/*.json")).read_text())
    assert log["status"] == "success", done.stdout + done.stderr
    scores = [sample["scores"]["file_holds_target"] for sample in log["samples"]]
    assert [score["answer"] for score in scores] == ["101\n", "102\n", "103\n"]
    kept = {i.labels["sample"]: i.sandbox_id for i in provider.list(labels={"task": "sums"})}
    assert Sandbox(provider.attach(kept["2"])).files.read("answer") == b"102\n"
    [removal] = [line for line in done.stderr.splitlines() if f"noeta {kept['2']}" in line]
    assert removal.endswith(f"inspect sandbox cleanup noeta {kept['2']}")
    assert f"NOETA_SANDBOX_STATE_DIR={os.environ['NOETA_SANDBOX_STATE_DIR']}" in removal

    def left_after(*arguments):
        result = CliRunner().invoke(sandbox_cleanup, ["noeta", *arguments])
        return result.exit_code, {info.sandbox_id for info in provider.list()}

    assert left_after(other) == (1, {other, *kept.values()})
    assert left_after(kept["2"]) == (0, {other, kept["1"], kept["3"]})
    assert left_after() == (0, {other})


@pytest.mark.slow
def test_ctrl_c_leaves_no_sandbox(provider, state_dir, tmp_path):
    command, env = evals.eval_command("endless"), evals.variables(tmp_path)
    with subprocess.Popen(command, cwd=tmp_path, env=env) as inspect:
        try:
            marks = "processes/*/*/root/workspace/begun"
            eventually(lambda: len([*state_dir.glob(marks)]) == 2, seconds=120)
            assert len(provider.list()) == 2
            inspect.send_signal(signal.SIGINT)
            inspect.wait(120)
        finally:
            inspect.kill()
    assert provider.list() == []


@pytest.mark.slow
def test_the_entry_point_loads_nothing_but_itself():
    code = (
        "import sys, inspect_ai.util; from importlib.metadata import entry_points;"
        "point = entry_points(group='inspect_ai')['noeta_sandbox']; before = set(sys.modules);"
        "point.load(); print(*sorted(set(sys.modules) - before))"
    )
    ours = "", ".errors", ".integrations", ".integrations.extras", ".integrations.inspect_ai"
    expected = [f"noeta_sandbox{name}" for name in (*ours, ".integrations.inspect_ai.entry")]
    assert run(sys.executable, "-c", code).split() == expected
