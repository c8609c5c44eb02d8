"""From `allocate`, with default settings and an empty workspace, until a first `echo` has answered.

The bare container and pod run `sleep` in our image and answer nothing. SWE-ReX is preinstalled in
its image. Each sample waits until the last one is removed and the pool is full, and on Kubernetes
for a random part of a second more, because the kubelet looks at its containers once a second.
"""

import random
import time
from functools import partial

from benchmarks.engines import NO_CLUSTER, docker_provider, kubernetes_provider, use_test_cluster
from benchmarks.floors import bare_container, bare_pod_seconds
from benchmarks.peers.swe_rex import SweRex
from benchmarks.report import Ratio, Unmeasured, expect, interleaved
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.image import resolve
from noeta_sandbox.engines.image_context import default_tag
from noeta_sandbox.settings import DockerSettings
from tests.support.cluster import load_into_cluster
from tests.support.providers import eventually

DOCKER_ROUNDS, KUBERNETES_ROUNDS = 20, 9
POOL_SIZE = 2
QUIET_SECONDS = 0.3
FIRST_COMMAND, ANSWER = ["bash", "-c", "echo ready"], (0, b"ready\n")


def rows():
    return on_docker() + on_kubernetes()


def on_docker():
    peer = SweRex()

    def bare():
        with bare_container(api) as (_, took):
            return took

    def swe_rex():
        began = time.perf_counter()
        with peer.started() as execute:
            expect(execute(FIRST_COMMAND)[:2], ANSWER)
            return time.perf_counter() - began

    with connect() as api, docker_provider() as (cold, _):
        resolve(api, "", DockerSettings.load())  # builds our image if it is missing
        with docker_provider(pool_size=POOL_SIZE) as (pooled, _):
            took = compare(DOCKER_ROUNDS, cold, pooled, jitter=0, bare=bare, swe_rex=swe_rex)
    measure = "Docker, cold start"
    return [
        Ratio(measure, took["cold"], "a bare `docker run -d`", took["bare"], 1.4),
        Ratio(measure, took["cold"], f"{peer.name}'s start", took["swe_rex"], 0.6),
        Ratio("Docker, claim from the pool", took["claim"], "our cold start", took["cold"], 0.1),
    ]


def on_kubernetes():
    start, claim = "Kubernetes, cold start", "Kubernetes, claim from the pool"
    if not use_test_cluster():
        return [Unmeasured(start, NO_CLUSTER), Unmeasured(claim, NO_CLUSTER)]
    load_into_cluster(default_tag())
    with (
        kubernetes_provider() as (cold, namespace),
        kubernetes_provider(pool_size=POOL_SIZE) as (pooled, _),
    ):
        bare = partial(bare_pod_seconds, namespace)
        took = compare(KUBERNETES_ROUNDS, cold, pooled, jitter=1, bare=bare)
    return [
        Ratio(start, took["cold"], "a bare pod reaching Ready", took["bare"], 1.3),
        Ratio(claim, took["claim"], "our cold start", took["cold"], 0.1),
    ]


def compare(rounds, cold, pooled, jitter, **others):
    warm = set()

    def pool_is_full():
        warm.clear()
        warm.update(info.sandbox_id for info in pooled.list() if info.state == "warm")
        return len(warm) >= POOL_SIZE

    def start(provider):
        began = time.perf_counter()
        with provider.sandbox() as box:
            done = box.run(FIRST_COMMAND)
            took = time.perf_counter() - began
        expect((done.exit_code, done.stdout), ANSWER)
        expect(box.id in warm, provider is pooled)
        return took

    def when_quiet(name, contender):
        eventually(pool_is_full, 120)
        time.sleep(QUIET_SECONDS + jitter * random.random())
        return {name: contender()}

    contenders = {"cold": partial(start, cold), "claim": partial(start, pooled), **others}
    return interleaved(rounds, *(partial(when_quiet, *one) for one in contenders.items()))
