import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import SandboxGone
from tests.support.cluster import MARKER, kubectl, names
from tests.support.providers import eventually
from tests.support.sessions import Model, bash, stock_client
from tests.support.stock import RESTARTED, Stock, allocate


def pod_of(namespace, box):
    return json.loads(kubectl("get", "pod", f"noeta-{box.id}-0", "-n", namespace, "-ojson"))


def test_the_pod_is_restricted_bounded_and_placed_as_told(make_provider, namespace):
    provider = make_provider(
        storage_size="2Gi",
        pull_secrets="one, two",
        node_selector="kubernetes.io/os=linux",
        tolerations='[{"key": "sandboxes", "operator": "Exists"}]',
        pod_template={
            "metadata": {"name": "ignored", "labels": {"team": "a"}},
            "spec": {"containers": [{"name": "sandbox", "env": [{"name": "ADDED", "value": "y"}]}]},
        },
    )
    box = allocate(
        provider, resources={"memory": "1g", "cpu": "500m"}, env={"A": "1", "B": "$(A)$$"}
    )
    assert box.out('echo "$ADDED $B"; ls /var/run/secrets 2>&-; true') == "y $(A)$$"
    pod = pod_of(namespace, box)
    spec = pod["spec"]
    assert pod["metadata"]["labels"]["team"] == "a"
    assert spec["containers"][0]["resources"] == {
        "limits": {"cpu": "500m", "memory": "1073741824"},
        "requests": {"cpu": "50m", "memory": "134217728"},
    }
    assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
    assert spec["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
    assert spec["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert spec["tolerations"][0]["key"] == "sandboxes"
    assert "2147483648" in kubectl("get", "pvc", "-n", namespace, "-ojson")
    assert box.key not in json.dumps(pod) + provider.logs(box.id)


def test_a_deleted_evicted_or_dead_pod_is_replaced_with_its_files(provider, namespace, tmp_path):
    def lose(how):
        def step(_):
            how(names(namespace, "pods")[0].removeprefix("pod/"))
            return bash("cat file ~/file")

        return step

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
        kubectl("create", "--raw", path, "-f-", manifest=eviction)
        kubectl("wait", "--for=delete", "-n", namespace, "pod", pod)

    def exhaust(pod):
        """The kernel kills a daemon that passes a CPU limit, just as the OOM killer would."""
        program = "import resource as r; r.prlimit(1, r.RLIMIT_CPU, (1, 1))"
        kubectl("exec", "-n", namespace, pod, "--", "python3", "-c", program)
        burn = "while curl -so /dev/null 'http://127.0.0.1:24816/health?[1-2000]'; do :; done"
        kubectl("exec", "-n", namespace, pod, "--", "bash", "-c", f"({burn}) >&- 2>&- &")
        kubectl("wait", "--for=jsonpath={.status.phase}=Failed", "-n", namespace, "pod", pod)

    model = Model(
        bash("echo work >file; echo home >~/file"),
        lose(lambda pod: kubectl("delete", "pod", "-n", namespace, pod)),
        lose(evict),
        lose(exhaust),
    )
    with stock_client(provider, model, tmp_path) as client:
        client.start(goal="Work.")
    assert len(model.texts) == 4
    for text in model.texts[1:]:
        assert RESTARTED in text
        assert text.endswith("\nwork\nhome")
    assert names(namespace, "pods") == []


def test_the_reaper_clears_the_pod_of_an_idle_sandbox(make_provider, namespace):
    provider = make_provider(idle_timeout=4)
    allocate(provider)
    eventually(lambda: provider.reap() == [] and names(namespace, "pods") == [], 60)
    assert [info.state for info in provider.list()] == ["stopped"]


def test_a_lost_volume_is_gone_and_never_replaced(provider, namespace):
    box = allocate(provider)
    provider.release("task")
    kubectl("delete", "pvc", "--all", "-n", namespace)
    with pytest.raises(SandboxGone, match="removed by another program"):
        provider.attach(box.ref)
    assert names(namespace, "pods,pvc") == []


def test_an_ephemeral_sandbox_has_no_claim_and_ends_with_its_pod(make_provider, namespace):
    provider = make_provider(ephemeral=True)
    box = allocate(provider)
    box.out("touch file ~/file")
    assert names(namespace, "pvc") == []
    provider.release("task")
    with pytest.raises(SandboxGone, match="ephemeral"):
        provider.attach(box.ref)


def test_claims_volumes_and_shares_are_mounted_and_kept(make_provider, namespace):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}
    kubectl("create", "-n", namespace, "-f-", manifest=claim | {"apiVersion": "v1"})
    provider = make_provider(nas_claim="data")
    mounts = [
        MountSpec("/team/a", "/workspace", kind="nas"),
        MountSpec("data", "/whole", "ro", "pvc"),
        MountSpec("data/team", "/team", kind="volume"),
    ]
    box = allocate(provider, mounts=mounts)
    assert box.out("echo x >file; cat /whole/team/a/file /team/a/file") == "x\nx"
    assert b"Read-only" in box.run("touch /whole/new").stdout
    provider.destroy(box.id)
    assert names(namespace, "pvc") == ["persistentvolumeclaim/data"]


def test_thirty_at_once_leave_no_object_behind(make_provider, namespace):
    provider = make_provider(cpu_request="10m", schedule_timeout=120)
    with ThreadPoolExecutor(30) as pool:
        boxes = list(pool.map(lambda n: allocate(provider, f"task {n}", env={"N": n}), range(30)))
        assert list(pool.map(lambda box: box.out("echo $N"), boxes)) == list(map(str, range(30)))
        list(pool.map(provider.destroy, [box.id for box in boxes]))
    assert {*names(namespace, "pods,pvc,secrets")} - {MARKER} == {"secret/noeta-ledger"}
    for box in boxes:
        with pytest.raises(SandboxGone, match="destroyed on request"):
            Stock(provider.attach(box.ref))


def test_a_pod_that_the_scheduler_overlooks_is_made_anew(provider, namespace):
    box = allocate(provider)
    box.out("echo kept >file")
    pod = pod_of(namespace, box)
    provider.stop(box.id)
    del pod["spec"]["nodeName"]
    pod["spec"]["schedulerName"] = "absent"
    metadata = {key: pod["metadata"][key] for key in ("name", "labels", "namespace")}
    kubectl("create", "-f-", manifest=pod | {"metadata": metadata})
    message = "pod has unbound immediate PersistentVolumeClaims"
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    patch = ("--subresource=status", "-p", json.dumps({"status": status}))
    kubectl("patch", "pod", metadata["name"], "-n", namespace, *patch)
    assert "kept" in box.out("cat file")
