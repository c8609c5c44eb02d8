"""The start of a sandbox in a user's image, against one in ours."""

import random
import tempfile
import time
from functools import partial

from benchmarks.report import Ratio, interleaved, table
from noeta_sandbox import DockerProvider, KubernetesProvider
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.image_context import default_tag
from tests.support.cluster import load_into_cluster, restricted_namespace
from tests.support.images import USERS_IMAGES, users_image
from tests.support.providers import cleaned_up


def main():
    with connect() as api:
        images = {"ours": default_tag()} | {name: users_image(api, name) for name in USERS_IMAGES}
    with tempfile.TemporaryDirectory() as state:
        with cleaned_up(DockerProvider, state_dir=state) as make:
            rows = compare("Docker", make(), images, 20)
        for image in images.values():
            load_into_cluster(image)
        with (
            restricted_namespace() as namespace,
            cleaned_up(KubernetesProvider, state_dir=state, namespace=namespace) as make,
        ):
            rows += compare("Kubernetes", make(), images, 7)
    print(table(rows))


def compare(engine, provider, images, rounds):
    def start(name):
        # The kubelet looks at its containers once a second, and a destroy ends just after that.
        time.sleep(random.random() * (engine == "Kubernetes"))
        began = time.perf_counter()
        with provider.sandbox(image=images[name]) as box:
            box.run("true")
            return {name: time.perf_counter() - began}

    took = interleaved(rounds, *(partial(start, name) for name in images))
    return [
        Ratio(f"{engine}, `{name}`", took[name], "our image", took["ours"], 1.1)
        for name in USERS_IMAGES
    ]
