"""From a real `Client`'s `start` until the model has its first tool result, with `lazy_start` and
without. The scripted model thinks for 1 s and then runs `echo`, so nothing can take less than that.

The workspace is empty, or on Docker a bound git repository of two files.
"""

import random
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.engines import NO_CLUSTER, docker_provider, kubernetes_provider, use_test_cluster
from benchmarks.report import Ratio, Unmeasured, expect, interleaved
from noeta_sandbox.engines.image_context import default_tag
from tests.support.cluster import load_into_cluster
from tests.support.folders import fill
from tests.support.repositories import git
from tests.support.sessions import Model, bash, sandbox_of, stock_client

DOCKER_ROUNDS, KUBERNETES_ROUNDS = 8, 6
THINKING_SECONDS, QUIET_SECONDS = 1, 0.3
AGAINST = "the same without `lazy_start`"


class Thinker(Model):
    def complete(self, request):
        self.asked_at = time.perf_counter()
        if self.steps:
            time.sleep(THINKING_SECONDS)
        return super().complete(request)


def rows():
    return on_docker() + on_kubernetes()


def on_docker():
    with (
        docker_provider() as (eager, _),
        docker_provider(lazy_start=True) as (lazy, _),
        tempfile.TemporaryDirectory() as folder,
    ):
        git(fill(Path(folder), {"a": "1\n", "b": "1\n"}), "init", "-q")
        git(folder, "add", ".")
        git(folder, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "first")
        on = partial(compare, rounds=DOCKER_ROUNDS, eager=eager, lazy=lazy, jitter=0)
        return [on("Docker"), on("Docker with a repository", workspace=folder)]


def on_kubernetes():
    if not use_test_cluster():
        return [Unmeasured("Kubernetes, first tool result", NO_CLUSTER)]
    load_into_cluster(default_tag())
    with kubernetes_provider() as (eager, _), kubernetes_provider(lazy_start=True) as (lazy, _):
        return [compare("Kubernetes", KUBERNETES_ROUNDS, eager, lazy, jitter=1)]


def compare(where, rounds, eager, lazy, jitter, workspace=None):
    def sample(name, provider):
        time.sleep(QUIET_SECONDS + jitter * random.random())  # the kubelet looks once a second
        model = Thinker(bash("echo ready"))
        with (
            tempfile.TemporaryDirectory() as store,
            stock_client(provider, model, Path(store)) as client,
        ):
            began = time.perf_counter()
            task_id = client.start(goal="go", workspace_dir=workspace).task_id
            provider.destroy(sandbox_of(provider, task_id))
        expect(model.texts, ["ready"])
        return {name: model.asked_at - began}

    took = interleaved(rounds, partial(sample, "lazy", lazy), partial(sample, "eager", eager))
    return Ratio(f"{where}, first tool result", took["lazy"], AGAINST, took["eager"])
