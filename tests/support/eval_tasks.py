"""Tasks for `inspect eval`. With ON_PROCESS_ENGINE set, that engine takes Docker's place."""

import os

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import sandbox

import noeta_sandbox
from tests.support.process_engine import ProcessProvider

if os.environ.get("ON_PROCESS_ENGINE"):
    noeta_sandbox.DockerProvider = ProcessProvider


def calling(tool, **arguments):
    """A mock model that makes one call in each sample."""

    def reply(messages, *_):
        if messages[-1].role == "tool":
            output = ModelOutput.from_content("mockllm", "Done.")
        else:
            output = ModelOutput.for_tool_call("mockllm", tool, arguments)
        output.usage = ModelUsage()  # or Inspect would fetch a tokenizer to count
        return output

    return get_model("mockllm/model", custom_outputs=reply)


@scorer(metrics=[accuracy()])
def file_holds_target():
    async def score(state, target):
        answer = await sandbox().read_file("answer")
        return Score(value=answer.strip() == target.text, answer=answer)

    return score


@solver
def meeting(count):
    """No sample goes on until all have their sandboxes."""
    arrived = []

    async def solve(state, generate):
        arrived.append(state.sample_id)
        with anyio.fail_after(120):
            while len(arrived) < count:
                await anyio.sleep(0.05)
        return state

    return solve


@task
def sums():
    samples = [
        Sample("Add.", target=str(n + 100), files={"data/a": f"{n}\n"}, setup="echo 100 >data/b")
        for n in (1, 2, 3)
    ]
    return Task(
        samples,
        model=calling("bash", command="echo $(( $(cat data/a) + $(cat data/b) )) | tee -a answer"),
        solver=[meeting(len(samples)), use_tools(bash(timeout=60)), generate()],
        scorer=file_holds_target(),
        sandbox="noeta",
    )


@task
def editing():
    """This tool runs in a server, which Inspect puts into the sandbox."""
    return Task(
        [Sample("Write.", target="42")],
        model=calling("text_editor", command="create", path="/workspace/answer", file_text="42"),
        solver=[use_tools(text_editor()), generate()],
        scorer=file_holds_target(),
        sandbox="noeta",
    )


@task
def endless():
    return Task(
        [Sample("Wait.") for _ in range(2)],
        model=calling("bash", command="touch begun; sleep 1000"),
        solver=[use_tools(bash()), generate()],
        sandbox="noeta",
    )
