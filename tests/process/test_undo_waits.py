"""Rewinds of turns that wait: for an answer, a timer or a subagent in the background."""

import pytest
from noeta.agent.spec import ComponentRef
from noeta.protocols.decisions import FinishDecision, ToolCall, ToolCallsDecision, WaitTimerDecision
from noeta.sdk import DEFAULT_PLUGINS, AgentDefinition

from tests.support.chats import UndoChat
from tests.support.crashes import Batches
from tests.support.folders import fill, read
from tests.support.providers import eventually
from tests.support.sessions import bash, options

pytestmark = pytest.mark.slow

CHOICES = [{"label": label, "description": label} for label in ("Yes", "No")]
QUESTION = {"question": "Go on?", "header": "Next", "options": CHOICES, "multiSelect": False}
HELPER = {"helper": AgentDefinition("Helps.", "You help.")}
IN_BACKGROUND = (
    "Task",
    {"subagent_type": "helper", "description": "d", "prompt": "p", "background": True},
)


@pytest.fixture
def chat(make_provider, tmp_path):
    return UndoChat(make_provider(), tmp_path)


@pytest.fixture
def work(tmp_path):
    return fill(tmp_path.resolve() / "work", {"a": "0", "b": "0"})


def saved(chat):
    return [checkpoint.label for checkpoint in chat.provider.checkpoints(chat.box)]


def test_an_edit_while_a_question_is_open_is_the_users(chat, work):
    agent = options(plugins=(*DEFAULT_PLUGINS, "ask_user_question"))
    with chat.client(work, agent=agent) as client:
        chat.model.steps = [bash("touch c"), ("AskUserQuestion", {"questions": [QUESTION]})]
        chat.model.steps.append(bash("rm b"))
        asking = client.start(goal="Ask.")
        chat.task, question = asking.task_id, asking.wake_handle.removeprefix("question-")
        fill(work, {"a": "user"})
        client.answer(chat.task, question_id=question, answers={"0": {"selected": ["Yes"]}})
        assert sorted(read(work)) == ["a", "c"]
        chat.rewind(client, 0)
    assert read(work) == {"a": "user", "b": "0"}


class Sleeper:
    """A policy, since no built-in tool sets a timer."""

    ref = ComponentRef("sleeper", "1")

    def __init__(self, *decisions):
        self.decisions = list(decisions)

    def __call__(self, llm):
        return self

    def decide(self, *_):
        return self.decisions.pop(0) if self.decisions else FinishDecision("done")


@pytest.mark.parametrize("how", ["mounted", "synced"])
def test_an_edit_while_a_task_sleeps_is_the_users(make_provider, tmp_path, work, how):
    chat = UndoChat(make_provider(share_files=how == "mounted", sync=how == "synced"), tmp_path)
    call = ToolCallsDecision([ToolCall(*bash("rm b"), call_id="one")])
    with chat.client(work, agent=options(policy=Sleeper(WaitTimerDecision(0.01), call))) as client:
        chat.task = client.start(goal="Sleep.").task_id
        fill(work, {"a": "user"})
        client.start_workers()
        eventually(lambda: "after a turn" in saved(chat) and not (work / "b").exists())
        chat.rewind(client, 0)
    assert read(work) == {"a": "user", "b": "0"}


def test_a_background_subagent_that_has_finished_is_undone_with_its_turn(chat, work):
    waiting = "until rm go; do sleep 0.02; done; rm b"
    chat.model = Batches({"Work.": [[IN_BACKGROUND]], "p": [[bash(waiting)]]})
    with chat.client(work, agent=options(agents=HELPER)) as client:
        chat.task = client.start(goal="Work.").task_id
        fill(work, {"go": ""})
        eventually(lambda: saved(chat).count("before a turn") == 2)  # its result begins one
        eventually(lambda: client.task_status(chat.task).wake_handle)
        fill(work, {"a": "user"})
        chat.rewind(client, 0)
    assert read(work) == {"a": "user", "b": "0"}


def test_a_background_subagent_of_an_undone_turn_is_stopped_and_never_heard_of(chat, work):
    batches = [[bash("rm b; sleep 99")], [bash("touch late")]]
    chat.model = Batches({"Work.": [[IN_BACKGROUND]], "p": batches, "Anew.": []})
    with chat.client(work, agent=options(agents=HELPER)) as client:
        chat.task = client.start(goal="Work.").task_id
        eventually(lambda: not (work / "b").exists())
        chat.rewind(client, 0)
        (helper,) = {stream.task_id for stream in client.task_streams()} - {chat.task}
        assert "TaskCancelled" in [event.type for event in client.events(helper)]
        client.send_goal(chat.task, goal="Anew.")
        assert "background-subagent" not in " ".join(chat.model.told)
        assert chat.run("pgrep -x sleep") == ""
    assert read(work) == {"a": "0", "b": "0"}
