"""From a call to a sandbox that has been released, until its `echo` has answered.

The bare container is on the default bridge, runs `sleep` in our image, and answers nothing.
"""

import time

from benchmarks.engines import docker_provider
from benchmarks.floors import bare_container
from benchmarks.report import Ratio, expect, interleaved, timed
from benchmarks.targets.starts import ANSWER, FIRST_COMMAND, QUIET_SECONDS
from noeta_sandbox import Sandbox
from noeta_sandbox.engines.docker.api import connect
from tests.support.stock import allocate

ROUNDS = 20


def rows():
    def wake():
        provider.release("bench")
        expect([info.state for info in provider.list()], ["stopped"])
        time.sleep(QUIET_SECONDS)
        began = time.perf_counter()
        done = box.run(FIRST_COMMAND)
        took = time.perf_counter() - began
        expect((done.exit_code, done.stdout), ANSWER)
        return {"wake": took}

    def bare():
        api.stop(container, timeout=0)
        time.sleep(QUIET_SECONDS)
        return {"bare": timed(api.start, container)}

    with connect() as api, docker_provider() as (provider, _):
        box = Sandbox(allocate(provider, "bench").handle)
        with bare_container(api) as (container, _):
            took = interleaved(ROUNDS, wake, bare)
    return [Ratio("Docker, wake", took["wake"], "a bare `docker start`", took["bare"], 1.4)]
