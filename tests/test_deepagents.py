"""`NoetaSandbox` under LangChain's suite and a real agent, on the process engine.

Not in `process/`, whose collection `make unit` would wait for while LangChain loads.
"""

import asyncio
from importlib.metadata import version

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from noeta_sandbox import AsyncSandbox, ConfigError, SandboxGone
from noeta_sandbox.deepagents import NoetaSandbox
from tests.support.process_engine import ProcessProvider

pytestmark = pytest.mark.anyio

#: The suite still asks for what deepagents 0.7 has changed in its protocol and its base class: a
#: write that never overwrites, and a glob with folders and relative paths. To comply would defeat
#: an agent's `deny` rules, which match absolute paths. `test_oldest.py` runs these on 0.6.
WRITTEN_FOR_0_6 = {
    "test_write_existing_file_fails",
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_with_directories",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_question_mark",
}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def provider(process_engine):
    with ProcessProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def box(provider):
    with provider.sandbox() as box:
        yield box


@pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance")  # the suite's own
class TestLangChainsSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, box):
        return NoetaSandbox(box)

    @pytest.fixture(autouse=True)
    def outdated_cases(self, request):
        if request.node.name in WRITTEN_FOR_0_6 and not version("deepagents").startswith("0.6."):
            reason = "The suite contradicts this version of deepagents."
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def agent_that_mends(folder, backend):
    calls = [
        ("write_file", {"file_path": f"{folder}/sum.py", "content": "print(40 - 2)\n"}),
        ("edit_file", {"file_path": f"{folder}/sum.py", "old_string": "-", "new_string": "+"}),
        ("execute", {"command": f"cd {folder} && python3 sum.py | tee answer; uname -n"}),
        ("grep", {"pattern": "42", "path": folder}),
        ("read_file", {"file_path": f"{folder}/absent"}),
    ]
    replies = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call-{name}"}])
        for name, arguments in calls
    ]
    return create_deep_agent(Scripted(messages=iter([*replies, "Done."])), backend=backend)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_an_agent_works_in_the_sandbox(box, way):
    folder, goal = f"/workspace/{way}", {"messages": [("user", "Mend the sum.")]}
    if way == "invoke":
        state = agent_that_mends(folder, NoetaSandbox(box)).invoke(goal)
    else:
        agent = agent_that_mends(folder, NoetaSandbox(AsyncSandbox(box.handle)))
        state = asyncio.run(agent.ainvoke(goal))

    said = {message.name: message.text for message in state["messages"] if message.type == "tool"}
    assert "42\nsandbox\n" in said["execute"]
    assert f"{folder}/answer" in said["grep"]
    assert "not_found" in said["read_file"]
    assert box.files.read(f"{folder}/answer") == b"42\n"


def test_both_streams_come_in_the_order_written(box):
    done = NoetaSandbox(box).execute("echo a; echo b >&2; printf 'c\\xff'; exit 3")
    assert (done.output, done.exit_code, done.truncated) == ("a\nb\nc\ufffd", 3, False)


def test_a_syntax_error_is_shown_with_its_own_line_number(box):
    assert "line 1: syntax error" in NoetaSandbox(box).execute("echo (").output


def test_a_timeout_keeps_the_output_and_0_lifts_it(box):
    backend = NoetaSandbox(box, timeout=1)
    done = backend.execute("echo begun; sleep 100")
    assert done.exit_code == 124
    assert done.output.startswith("begun\n\n[Timed out after 1 seconds")
    assert NoetaSandbox(box, timeout=0.01).execute("sleep 0.2", timeout=0).exit_code == 0


def test_long_output_keeps_its_end_and_says_so(box):
    done = NoetaSandbox(box).execute("head -c 17M /dev/zero; echo end")
    assert done.truncated
    assert done.output.endswith("end\n")


async def test_cancelling_kills_the_command(box):
    backend = NoetaSandbox(box)
    running = asyncio.create_task(backend.aexecute("sleep 3117; true"))
    while (await backend.aexecute("pgrep -fx 'sleep 3117'")).exit_code:
        assert not running.done()
    running.cancel()
    await asyncio.wait([running])
    assert (await backend.aexecute("while pgrep -fx 'sleep 3117'; do :; done")).exit_code == 0


def test_a_models_mistake_is_an_answer_and_spares_the_rest_of_a_batch(box):
    backend = NoetaSandbox(box)
    assert "NUL" in backend.execute("echo \0").output
    assert "half of a character" in backend.execute("echo \ud83d").output
    assert backend.upload_files([("/tmp/\ud83d", b"")])[0].error == "invalid_path"
    paths = ["/tmp/a\0", "/tmp", "/usr/bin/new", "/tmp/good"]
    answers = backend.upload_files([(path, b"x") for path in paths])
    errors = ["invalid_path", "is_directory", "permission_denied", None]
    assert [answer.error for answer in answers] == errors


def test_a_sandbox_that_is_gone_raises(provider):
    with provider.sandbox() as box:
        backend = NoetaSandbox(box)
    with pytest.raises(SandboxGone):
        backend.execute("true")
    with pytest.raises(SandboxGone):
        backend.download_files(["/tmp/a"])


def test_bad_arguments_are_named(provider, box):
    with pytest.raises(ConfigError, match="not ProcessProvider"):
        NoetaSandbox(provider)
    with pytest.raises(ConfigError, match="timeout is -1"):
        NoetaSandbox(box, timeout=-1)
