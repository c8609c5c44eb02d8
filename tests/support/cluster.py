import contextlib
import json
import os
import subprocess
import uuid

from tests.support.providers import eventually

#: The namespace has it from a reaper's first round on.
MARKER = "secret/noeta-marker"


def kubectl(*arguments, manifest=None):
    done = subprocess.run(
        ["kubectl", *arguments],
        input=manifest and json.dumps(manifest),
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def names(namespace, kinds):
    return kubectl("get", kinds, "-n", namespace, "-o", "name").split()


@contextlib.contextmanager
def restricted_namespace():
    name = f"noeta-test-{uuid.uuid4().hex[:8]}"
    metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    kubectl(
        "create", "-f-", manifest={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    )
    try:
        eventually(lambda: names(name, "serviceaccounts"))
        yield name
    finally:
        kubectl("delete", "namespace", name, "--wait=false")


def allow_baseline(namespace):
    label = "pod-security.kubernetes.io/enforce=baseline"
    kubectl("label", "--overwrite", "namespace", namespace, label)


def load_into_cluster(image):
    if load := os.environ.get("NOETA_TEST_CLUSTER_LOAD"):
        subprocess.run(f"{load} {image}", shell=True, check=True)
