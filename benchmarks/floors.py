"""What the engines do alone, in our image and without our daemon."""

import contextlib
import time
import uuid

import docker.errors

from benchmarks.report import expect
from noeta_sandbox.engines.image_context import default_tag
from tests.support.providers import eventually

_SLEEP = ["sleep", "3600"]


@contextlib.contextmanager
def bare_container(api):
    """`docker run -d` on the default bridge. Yields its name and the seconds that took."""
    name, image = _new_name(), default_tag()
    try:
        began = time.perf_counter()
        api.create_container(image, name=name, entrypoint=_SLEEP[:1], command=_SLEEP[1:])
        api.start(name)
        took = time.perf_counter() - began
        expect(api.inspect_container(name)["State"]["Running"], True)
        yield name, took
    finally:
        with contextlib.suppress(docker.errors.NotFound):
            api.remove_container(name, force=True)


def docker_exec(api, container, argv):
    """The exit code and output, by the three requests that the package's `exec_run` makes."""
    execution = api.exec_create(container, argv)
    output = api.exec_start(execution)
    return api.exec_inspect(execution)["ExitCode"], output


def bare_pod_seconds(namespace):
    """From the request that creates a pod until a watch shows it Ready."""
    from kubernetes import client, config, watch  # slow to load, and only this needs it

    name = _new_name()
    manifest, only = _pod(name), {"field_selector": f"metadata.name={name}"}
    with config.new_client_from_config() as connection:
        core = client.CoreV1Api(connection)
        # This also opens the connection, before the clock starts.
        version = core.list_namespaced_pod(namespace, **only).metadata.resource_version
        began = time.perf_counter()
        core.create_namespaced_pod(namespace, manifest)
        events = watch.Watch().stream(
            core.list_namespaced_pod,
            namespace,
            resource_version=version,
            timeout_seconds=60,
            **only,
        )
        try:
            expect(any(_is_ready(event["object"]) for event in events), True)
            return time.perf_counter() - began
        finally:
            events.close()
            core.delete_namespaced_pod(name, namespace)
            eventually(lambda: not core.list_namespaced_pod(namespace, **only).items)


def _is_ready(pod):
    return any((one.type, one.status) == ("Ready", "True") for one in pod.status.conditions or [])


def _pod(name):
    """Only what Pod Security `restricted` demands, and no volume, not even a token's."""
    container = {
        "name": "sleep",
        "image": default_tag(),
        "command": _SLEEP,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "automountServiceAccountToken": False,
        # With none, the pod would vanish while the node is still busy removing it.
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    return {"metadata": {"name": name}, "spec": spec}


def _new_name():
    return f"noeta-bench-{uuid.uuid4().hex[:12]}"
