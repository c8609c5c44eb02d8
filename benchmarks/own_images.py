"""The start of a sandbox in a user's image, against one in ours."""

import random
import time
from functools import partial

from benchmarks.engines import NO_CLUSTER, docker_provider, kubernetes_provider, use_test_cluster
from benchmarks.report import Ratio, Unmeasured, interleaved, table
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.image_context import default_tag
from tests.support.cluster import load_into_cluster
from tests.support.gates import policy_in_force
from tests.support.images import USERS_IMAGES, users_image


def main():
    with connect() as api:
        images = {"ours": default_tag()} | {name: users_image(api, name) for name in USERS_IMAGES}
    with docker_provider() as (provider, _):
        rows = compare("Docker", provider, images, 20, 1.1)
    if use_test_cluster():
        for image in images.values():
            load_into_cluster(image)
        with kubernetes_provider() as (provider, _):
            rows += compare("Kubernetes", provider, images, 9, 1.2)
        with policy_in_force(), kubernetes_provider(network_policy="required") as (provider, _):
            rows += compare("Kubernetes with a policy's gate", provider, images, 9, 1.2)
    else:
        rows.append(Unmeasured("Kubernetes", NO_CLUSTER))
    print(table(rows))


def compare(engine, provider, images, rounds, target):
    def start(name):
        # The kubelet looks at its containers once a second, and a destroy ends just after that.
        time.sleep(random.random() * (engine != "Docker"))
        began = time.perf_counter()
        with provider.sandbox(image=images[name]) as box:
            box.run("true")
            return {name: time.perf_counter() - began}

    took = interleaved(rounds, *(partial(start, name) for name in images))
    return [
        Ratio(f"{engine}, `{name}`", took[name], "our image", took["ours"], target)
        for name in USERS_IMAGES
    ]
