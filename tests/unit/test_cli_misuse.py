"""What the command line refuses before it needs an engine."""

import os

import pytest
from click.testing import CliRunner
from noeta.sdk import LLMRequest, Message, ToolResultBlock

from noeta_sandbox.cli import main
from noeta_sandbox.cli.common import open_provider
from noeta_sandbox.demo.model import ScriptedModel
from noeta_sandbox.demo.script import sign_the_guest_book


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["run", "--timeout", "soon", "true"], "1h30m"),
        (["run", "--mount", "data", "true"], "./data:/data"),
        (["exec", "id", "--timeout", "1", "true"], "before the sandbox"),
        (["cp", "a", "b"], "SANDBOX:PATH"),
        (["run", "--timeout", "1e99", "true"], "at most 365d"),
        (["run", "--workspace", "", "true"], "'--workspace': it is empty"),
        (["run", "--workspace", "absent", "true"], "'--workspace': Directory 'absent' does not"),
        (["run", "--checkpoint", "", "true"], "'--checkpoint': it is empty"),
        (["cp", "id:file", ""], "'DESTINATION': it is empty"),
        (["checkpoint", "--label", b"\xff", "id"], "not valid UTF-8"),
        (["history", b"\xff"], "not valid UTF-8"),
    ],
)
def test_misuse_names_the_remedy(arguments, remedy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, list(map(os.fsdecode, arguments)), catch_exceptions=False)
    assert done.exit_code == 2, done.stderr
    assert "Traceback" not in done.stderr
    assert remedy in done.stderr


def test_demo_refuses_an_unusable_output_folder_before_it_starts(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(main, ["demo", "--output", str(tmp_path / "file/below")])
    assert result.exit_code == 2
    assert "cannot make the folder" in result.output


@pytest.mark.parametrize(
    ("success", "failure"), [(False, "Write failed: disk full"), (True, "Expected 'Guest book'")]
)
def test_the_demo_stops_at_a_failed_or_wrong_result(success, failure):
    model = ScriptedModel(sign_the_guest_book(), report=print)
    messages = []
    while (response := model.complete(LLMRequest("any", messages))).stop_reason == "tool_use":
        result = ToolResultBlock(response.content[0].call_id, "", success, "disk full")
        messages.append(Message("tool", [result]))
    assert model.answer is None
    assert failure in str(model.failure)


@pytest.mark.parametrize("name", ["docker", "remote"])
def test_no_command_starts_lazily(name, monkeypatch):
    """`doctor` would call a start good that has yet to fail."""
    monkeypatch.setenv("NOETA_SANDBOX_LAZY_START", "1")
    monkeypatch.setenv("NOETA_SANDBOX_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("NOETA_SANDBOX_TOKEN", "a" * 32)
    with open_provider(name) as provider:
        assert provider._allocator._lazy is None
