"""A start with default settings and 20 of `bash -c 'echo ready'`, one after another.

The start of these two peers is a bare container, and each command an exec. They run in an image
with the same base as ours, and llm-sandbox is spared the virtual environment that it would set up.
"""

import time
from functools import partial

from benchmarks.engines import docker_provider
from benchmarks.peers.llm_sandbox import LlmSandbox
from benchmarks.peers.openai_agents import OpenAiAgents
from benchmarks.report import Ratio, expect, interleaved
from benchmarks.targets.starts import ANSWER, FIRST_COMMAND, QUIET_SECONDS

ROUNDS, COMMANDS = 7, 20


def rows():
    peers = [LlmSandbox(), OpenAiAgents()]

    def ours():
        time.sleep(QUIET_SECONDS)
        began = time.perf_counter()
        with provider.sandbox() as box:
            results = [box.run(FIRST_COMMAND) for _ in range(COMMANDS)]
            took = time.perf_counter() - began
        expect({(done.exit_code, done.stdout) for done in results}, {ANSWER})
        return {"ours": took}

    def theirs(peer):
        time.sleep(QUIET_SECONDS)
        began = time.perf_counter()
        with peer.started() as execute:
            results = [execute(FIRST_COMMAND)[:2] for _ in range(COMMANDS)]
            took = time.perf_counter() - began
        expect(set(results), {ANSWER})
        return {peer.name: took}

    with docker_provider() as (provider, _):
        took = interleaved(ROUNDS, ours, *(partial(theirs, peer) for peer in peers))
    measure = f"Docker, a start and {COMMANDS} commands"
    return [Ratio(measure, took["ours"], peer.name, took[peer.name], 0.6) for peer in peers]
