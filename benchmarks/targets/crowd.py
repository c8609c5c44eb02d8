"""50 starts from as many threads, until the last has answered an `echo`.

The bare containers are on the default bridge, run `sleep` in our image, and answer nothing.
"""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.engines import docker_provider
from benchmarks.floors import bare_container
from benchmarks.report import Ratio, expect, interleaved
from benchmarks.targets.starts import ANSWER, FIRST_COMMAND
from noeta_sandbox.engines.docker.api import connect

STARTS, ROUNDS = 50, 3


def rows():
    def ours(stack):
        done = stack.enter_context(provider.sandbox()).run(FIRST_COMMAND)
        expect((done.exit_code, done.stdout), ANSWER)

    def bare(stack):
        stack.enter_context(bare_container(api))

    with connect() as api, docker_provider() as (provider, _):
        took = interleaved(ROUNDS, partial(at_once, "ours", ours), partial(at_once, "bare", bare))
    against = f"{STARTS} bare containers at once"
    return [Ratio(f"Docker, {STARTS} starts at once", took["ours"], against, took["bare"], 1.4)]


def at_once(name, start):
    stacks = [contextlib.ExitStack() for _ in range(STARTS)]
    with ThreadPoolExecutor(STARTS) as threads:
        began = time.perf_counter()
        starts = [threads.submit(start, stack) for stack in stacks]
        faults = [one.exception() for one in starts]
        took = time.perf_counter() - began
        list(threads.map(contextlib.ExitStack.close, stacks))
    expect(list(filter(None, faults)), [])
    return {name: took}
