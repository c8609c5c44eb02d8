"""One call to a running Docker sandbox, in turns of ten.

Native is `Sandbox.run` or `NativeExecEnv`; stock is the SDK's `AioSandboxExecEnv` through the
gateway. `docker exec` is the Python package's create, start and inspect. Read and Edit are the
SDK's own tools, on a file of 100 lines.
"""

import itertools
import subprocess
import time
from contextlib import ExitStack
from functools import partial

from noeta.builtins.fs.impl.edit import ReplaceTextTool
from noeta.builtins.fs.impl.read import ReadFileTool
from noeta.protocols.tool import ToolContext
from noeta.runtime.tool import InMemoryFileReadRegistry
from noeta.runtime.workspace import FsWriteMode, WorkspaceRoot
from noeta.storage.memory import InMemoryContentStore

from benchmarks.engines import docker_provider
from benchmarks.floors import bare_container, docker_exec
from benchmarks.peers.llm_sandbox import LlmSandbox
from benchmarks.peers.openai_agents import OpenAiAgents
from benchmarks.peers.swe_rex import SweRex
from benchmarks.report import Ratio, expect, interleaved
from noeta_sandbox import NativeExecEnv, Sandbox
from noeta_sandbox.engines.docker.api import connect
from tests.support.stock import WORKSPACE, allocate

ROUNDS, TURN = 20, 10
# So that what one contender does after it has answered is not charged to the next.
QUIET_SECONDS = 0.05
FILLER = "".join(f"line_{n} = 'some forty characters of code'\n" for n in range(99))


def rows():
    peers = [SweRex(), LlmSandbox(), OpenAiAgents()]
    with docker_provider() as (provider, _):
        stock = allocate(provider)
        box = Sandbox(stock.handle)
        took = commands(box, stock, peers)
        took |= interleaved(
            ROUNDS,
            file_tools("native", NativeExecEnv(stock.handle), box),
            file_tools("stock", stock.env, box),
        )
    native = partial(Ratio, "`bash -c true`, native", took["native"])
    return [
        native("a local subprocess", took["local"], 1.5),
        *(native(peer.name, took[peer.name], 0.6) for peer in peers),
        native("`docker exec`", took["exec"], 0.1),
        Ratio("`bash -c true`, stock", took["stock"], "`docker exec`", took["exec"], 0.25),
        *(
            Ratio(f"{tool}, native", took[tool, "native"], "stock", took[tool, "stock"], 0.3)
            for tool in ("Read", "Edit")
        ),
    ]


def commands(box, stock, peers):
    def turn(name, run):
        time.sleep(QUIET_SECONDS)
        results = [run("true") for _ in range(TURN)]
        expect([code for code, _ in results], [0] * TURN)
        return {name: [seconds for _, seconds in results]}

    def on(peer):
        execute = stack.enter_context(peer.started())
        return lambda script: execute(bash(script))[::2]

    with connect() as api, bare_container(api) as (container, _), ExitStack() as stack:
        contenders = {
            "native": clocked(lambda script: box.run(script).exit_code),
            "stock": clocked(lambda script: stock.run(script).returncode),
            "local": clocked(lambda script: subprocess.run(bash(script)).returncode),
            "exec": clocked(lambda script: docker_exec(api, container, bash(script))[0]),
            **{peer.name: on(peer) for peer in peers},
        }
        for run in contenders.values():
            expect(run("exit $((6 * 7))")[0], 42)  # each does reach a bash
        return interleaved(ROUNDS, *(partial(turn, *one) for one in contenders.items()))


def file_tools(name, env, box):
    root, path = WorkspaceRoot.for_container(WORKSPACE), f"{WORKSPACE}/{name}.py"
    context = ToolContext(InMemoryContentStore(), file_read_registry=InMemoryFileReadRegistry())
    read = clocked(ReadFileTool(root, exec_env=env).invoke)
    edit = clocked(ReplaceTextTool(root, FsWriteMode.APPLY, exec_env=env).invoke)
    versions = itertools.pairwise(f"version = {n};" for n in itertools.count())
    box.files.write(path, f"{FILLER}version = 0;\n")

    def turn():
        reads, edits = [], []
        for old, new in itertools.islice(versions, TURN):
            shown, seconds = read({"file_path": path}, context)
            expect(old in shown.output, True)
            reads.append(seconds)
            _, seconds = edit({"file_path": path, "old_string": old, "new_string": new}, context)
            edits.append(seconds)
        expect(box.files.read(path).decode(), f"{FILLER}{new}\n")
        return {("Read", name): reads, ("Edit", name): edits}

    return turn


def clocked(function):
    def call(*arguments):
        began = time.perf_counter()
        return function(*arguments), time.perf_counter() - began

    return call


def bash(script):
    return ["bash", "-c", script]
