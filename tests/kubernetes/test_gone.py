"""Only the API server's own word makes something gone, and a user's claim stays as it is."""

import contextlib
import json
import re
import time
import uuid

from noeta.sdk import MountSpec

from noeta_sandbox import SandboxError
from noeta_sandbox.engines.image_context import default_tag
from tests.support.cluster import kubectl, names
from tests.support.providers import eventually, state_of
from tests.support.proxies import reply
from tests.support.stock import Stock, allocate
from tests.support.stores import manifests

STATUS = {"kind": "Status", "reason": "NotFound", "code": 404}
STRANGERS = [
    reply(404, b"<html>Not Found</html>"),
    reply(404, json.dumps(STATUS | {"details": {"name": "another"}}).encode()),
    reply(404, json.dumps(STATUS | {"details": {}}).encode()),
    reply(200, b"{}"),
    reply(200, b"<html>Log in</html>"),
]


def test_a_strangers_answer_deletes_nothing(provider, make_provider, proxy, namespace, state_dir):
    box = allocate(provider)
    box.out("echo kept >file")
    saved = provider.checkpoint(box.id)
    provider.release("task")
    misled = make_provider(kubeconfig=proxy.kubeconfig, reap_interval=0)
    assert misled.reap() == []
    for path in (rb"GET \S+/persistentvolumeclaims", rb"GET \S+/secrets\?", rb"GET \S+/secrets"):
        for answer in STRANGERS:
            proxy.answers = lambda r, path=path, answer=answer: (
                answer if re.match(path, r) else None
            )
            for step in (misled.reap, lambda: misled.release("task")):
                with contextlib.suppress(SandboxError):
                    step()
            assert manifests(state_dir) == {saved.sha256}
    assert state_of(provider, box.id) == "stopped"
    assert box.out("cat file").endswith("kept")


def test_a_claim_without_its_secret_is_set_aside_and_works_again(provider, namespace):
    box = allocate(provider)
    box.out("echo kept >file")
    secret = json.loads(kubectl("get", "secret", f"noeta-{box.id}", "-n", namespace, "-ojson"))
    kubectl("delete", "secret", f"noeta-{box.id}", "-n", namespace)
    assert [reaped.action for reaped in provider.reap()] == ["set aside"]
    assert (provider.reap(), state_of(provider, box.id)) == ([], "set-aside")
    assert names(namespace, "pods") == []
    del secret["metadata"]["resourceVersion"]
    kubectl("create", "-f-", manifest=secret)
    assert Stock(provider.attach(box.id)).out("cat file").endswith("kept")


def test_an_ephemeral_sandbox_without_its_secret_is_left_running(make_provider, namespace):
    provider = make_provider(ephemeral=True)
    box = allocate(provider)
    box.out("echo kept >file")
    secret = json.loads(kubectl("get", "secret", f"noeta-{box.id}", "-n", namespace, "-ojson"))
    kubectl("delete", "secret", f"noeta-{box.id}", "-n", namespace)
    assert [reaped.action for reaped in provider.reap()] == ["set aside"]
    assert (provider.reap(), state_of(provider, box.id)) == ([], "set-aside")
    del secret["metadata"]["resourceVersion"]
    kubectl("create", "-f-", manifest=secret)
    assert Stock(provider.attach(box.id)).out("cat file").endswith("kept")


def test_retain_counts_from_the_real_stop(make_provider, namespace):
    provider = make_provider(retain=6, idle_timeout=1, reap_interval=0)
    box = allocate(provider)
    box.out("sleep 7")
    ended = time.time()
    eventually(lambda: provider.reap() and state_of(provider, box.id) is None, 60)
    assert provider.history(box.id)[-1].at.timestamp() >= ended + 6


def test_a_read_only_claim_keeps_its_owners_and_modes(provider, namespace):
    """On a `local` volume, which the kubelet regroups as it does a CSI driver's."""
    node = kubectl("get", "nodes", "-o", "jsonpath={.items[0].metadata.name}")
    name, size = f"noeta-test-{uuid.uuid4().hex[:8]}", {"storage": "1Gi"}
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": name}
    folder = {"name": "folder", "hostPath": {"path": f"/tmp/{name}", "type": "DirectoryOrCreate"}}
    volume = common | {
        "capacity": size,
        "local": {"path": f"/tmp/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
    }
    maker = {
        "name": "maker",
        "image": default_tag(),
        "command": ["install", "-m", "600", "/dev/null", "/folder/key"],
        "securityContext": {"runAsUser": 0, "runAsGroup": 0},
        "volumeMounts": [{"name": "folder", "mountPath": "/folder"}],
    }
    claim = common | {"resources": {"requests": size}, "volumeName": name}
    pod = {"containers": [maker], "volumes": [folder], "restartPolicy": "Never"}
    with contextlib.ExitStack() as stack:
        for kind, where, spec in [
            ("Pod", "default", pod),
            ("PersistentVolume", "default", volume),
            ("PersistentVolumeClaim", namespace, claim),
        ]:
            manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
            kubectl("create", "-n", where, "-f-", manifest=manifest)
            stack.callback(kubectl, "delete", "--wait=false", "-n", where, kind, name)
        done = "--for=jsonpath={.status.phase}=Succeeded"
        kubectl("wait", done, "--timeout=120s", "-n", "default", "pod", name)
        box = allocate(provider, mounts=[MountSpec(name, "/data", "ro", "pvc")])
        assert box.out("stat -c '%u:%g %a' /data/key") == "0:0 600"
