"""Pods and events as kubelets, autoscalers and OpenShift write them."""

import socket
import time
from types import SimpleNamespace

import pytest

from noeta_sandbox import EnginePermissionDenied, ImageError, Unschedulable
from noeta_sandbox.engines.kubernetes import (
    diagnosis,
    egress_manifests,
    engine,
    manifests,
    names,
    probe,
)
from noeta_sandbox.engines.kubernetes.policies import PolicyGate, restrict
from noeta_sandbox.engines.kubernetes.starts import Start
from noeta_sandbox.records.models import Blueprint, Record
from noeta_sandbox.settings.kubernetes import KubernetesSettings

NOON = "2026-01-01T12:00:00Z"
PULL = 'failed to pull and unpack image "r.test/timeout:1": '


def pod_with(state=None, node="node", **status):
    return {
        "metadata": {"name": "p", "uid": "u", "labels": {}, "creationTimestamp": NOON},
        "spec": {"nodeName": node} if node else {},
        "status": {"phase": "Pending", **status}
        | {"containerStatuses": [{"name": "sandbox", "image": "i", "state": state or {}}]},
    }


def start_with(events=(), claim=None):
    def listed(kind, labels, fields):
        if events is None:
            raise EnginePermissionDenied("cannot list events")
        wanted = fields.partition("=")[2]
        return [one for one in events if wanted in (one["reason"], one["uid"])]

    return Start(SimpleNamespace(list=listed, get=lambda *_: claim), 20)


def event(reason, uid="u", at=NOON):
    return {"reason": reason, "uid": uid, "lastTimestamp": at, "message": "said"}


def unscheduled(message="0/2 nodes are available: 2 Insufficient cpu."):
    return pod_with(node=None, conditions=[{"type": "PodScheduled", "message": message}])


@pytest.mark.parametrize(
    ("message", "passes"),
    [
        ("pull QPS exceeded", True),
        (PULL + "unexpected status code: 429 Too Many Requests", True),
        (PULL + "unexpected status from HEAD request: 503 Service Unavailable", True),
        (PULL + "net/http: TLS handshake timeout", True),
        ('Back-off pulling image "i"', True),
        (PULL + "not found", False),
        (PULL + "pull access denied", False),
        ('Back-off pulling image "i": ErrImagePull: no match for platform in manifest', False),
    ],
)
def test_only_a_pull_that_may_pass_is_waited_for_and_not_for_ever(message, passes):
    pod = pod_with({"waiting": {"reason": "ErrImagePull", "message": message}})
    start = start_with()
    if passes:
        assert not start.is_overlooked(pod, None, 1)
    with pytest.raises(ImageError, match="try again" if passes else "Push it"):
        start.is_overlooked(pod, None, 200 if passes else 1)


@pytest.mark.parametrize(
    ("events", "grows"),
    [
        ([event("TriggeredScaleUp")], True),
        ([event("Nominated")], True),
        ([event("TriggeredScaleUp", "another")], True),
        ([event("TriggeredScaleUp", "another", "2026-01-01T11:00:00Z")], False),
        ([event("TriggeredScaleUp", "another"), event("NotTriggerScaleUp")], False),
        ([], False),
        (None, False),
    ],
)
def test_a_pod_waits_only_in_a_cluster_that_grows(events, grows):
    start = start_with(events)
    assert not start.is_overlooked(unscheduled(), None, 10)
    if grows:
        assert not start.is_overlooked(unscheduled(), None, 200)
    else:
        with pytest.raises(Unschedulable, match="Insufficient cpu"):
            start.is_overlooked(unscheduled(), None, 21)


@pytest.mark.parametrize(
    "said",
    ["pod has unbound immediate PersistentVolumeClaims", 'persistentvolumeclaim "c" not found'],
)
def test_a_pod_whose_claim_the_scheduler_missed_is_remade_a_few_times(said):
    start, pod = start_with(), unscheduled(said)
    assert [start.is_overlooked(pod, None, at) for at in (19, 22, 25, 28)] == [True] * 3 + [False]
    with pytest.raises(Unschedulable):
        start.is_overlooked(pod, None, 50)


def test_the_scheduler_has_time_to_notice_a_volume_that_came_late():
    claim = {"metadata": {"uid": "c"}, "status": {"phase": "Pending"}}
    start, pod = start_with([event("Provisioning", "c")], claim), unscheduled("")
    pod["spec"]["volumes"] = [{"persistentVolumeClaim": {"claimName": "c"}}]
    assert not start.is_overlooked(pod, None, 40)
    claim["status"]["phase"] = "Bound"
    assert not start.is_overlooked(pod, None, 42)
    with pytest.raises(Unschedulable):
        start.is_overlooked(pod, None, 61)


def disrupted(reason):
    return pod_with(conditions=[{"type": "DisruptionTarget", "status": "True", "reason": reason}])


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        (
            pod_with({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
            "it ran out of memory",
        ),
        (pod_with({"terminated": {"reason": "OOMKilled", "exitCode": 0}}), ""),
        (
            pod_with(reason="Evicted", message="Pod ephemeral local storage usage exceeds 1Gi."),
            "it was evicted for lack of disk space",
        ),
        (
            pod_with(reason="Evicted", message="The node was low on resource: memory."),
            "its node ran out of memory",
        ),
        (disrupted("EvictionByEvictionAPI"), "the cluster evicted it from its node"),
        (disrupted("ALaterReason"), "the cluster evicted it"),
    ],
)
def test_an_end_is_named(pod, cause):
    assert diagnosis.cause_of_end(pod) == cause


def admitted(sandbox_id="sb-1", **settings):
    """Its record and its pod."""
    placement = KubernetesSettings.load(**settings).model_dump(mode="json")
    limits = dict.fromkeys(("memory", "cpus", "pids", "shm_size", "idle_timeout"), 1)
    blueprint = Blueprint(image="i", proxy_image="i", placement=placement, **limits)
    record = Record.model_construct(
        id=sandbox_id, key="k", engine=names.ENGINE, blueprint=blueprint
    )
    pod = manifests.pod(record, "ledger", with_ids=False)
    pod["metadata"]["uid"] = "01234567-89ab"
    return record, pod


def test_no_two_pods_share_a_name_up_to_the_last_hyphen():
    sandboxes = [admitted("sb-1"), admitted("sb-2")]
    pods = [pod for _, pod in sandboxes] + [egress_manifests.proxy_pod(*one) for one in sandboxes]
    assert len({pod["metadata"]["name"].rpartition("-")[0] for pod in pods}) == 4


def test_the_proxy_is_admitted_and_placed_as_its_sandbox():
    notes = {"sidecar.istio.io/inject": "false", "container.apparmor.example/sandbox": "x"}
    placing = {"affinity": {"nodeAffinity": {}}, "serviceAccountName": "agents"}
    metadata = {"labels": {"team": "a", manifests.APP: "noeta-sandbox"}, "annotations": notes}
    record, pod = admitted(pod_template={"metadata": metadata, "spec": placing})
    pod["spec"]["securityContext"]["fsGroup"] = 1000630000
    pod["spec"]["containers"][0]["securityContext"] = {"runAsUser": 1000630000}
    proxy = egress_manifests.proxy_pod(record, pod)
    context = proxy["spec"]["securityContext"]
    assert (context["runAsUser"], context["fsGroup"]) == (1000630000, 1000630000)
    assert placing.items() <= proxy["spec"].items()
    assert proxy["metadata"]["labels"] == {"team": "a"} | egress_manifests.labels("sb-1", "proxy")
    assert proxy["metadata"]["annotations"].items() < pod["metadata"]["annotations"].items()
    assert proxy["metadata"]["annotations"] == {
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "sidecar.istio.io/inject": "false",
    }


def test_only_policies_that_shut_something_off_are_waited_for():
    to_dns = {"egress": [{"ports": [{"port": 53}]}]}
    assert restrict([{}]) and restrict([{}, to_dns])
    assert not restrict([]) and not restrict([to_dns, {"egress": [{}]}])


def test_one_late_policy_does_not_end_the_gate_where_it_has_held(monkeypatch):
    """Also when an exec gets through before the node reports the sandbox as running."""
    monkeypatch.setattr(engine, "_EARLIEST_SECONDS", 0)
    monkeypatch.setattr(engine, "_EARLY_SECONDS", 600)
    passed = {"name": manifests.GATE, "state": {"terminated": {"exitCode": 0}}}
    polls = [pod_with(node=None), pod_with(initContainerStatuses=[passed])]
    policy = {"metadata": {"name": "deny"}, "spec": {"policyTypes": ["Egress"]}}
    cluster = SimpleNamespace(
        is_around_us=False,
        get=lambda *_: polls.pop(0),
        list=lambda *_: [policy],
        may_watch=lambda kind: False,
    )
    ours = engine.KubernetesEngine(KubernetesSettings.load(), cluster, lambda: "ledger")
    monkeypatch.setattr("noeta_sandbox.engines.kubernetes.engine.by_exec", lambda *_: "stream")
    record, pod = admitted()
    unconfined = record.blueprint.model_copy(update={"proxy_image": ""})
    record = record.model_copy(update={"blueprint": unconfined})
    assert ours.dial(record, time.monotonic() + 600) == "stream"

    ours._gate.learn({"exitCode": 0, "message": probe.STILL_OPEN})
    ours._gate.add_to(pod, record)
    assert [one["name"] for one in pod["spec"]["initContainers"]] == [manifests.GATE]


def test_a_role_that_may_not_list_policies_holds_its_pods_too():
    def forbidden(*_):
        raise EnginePermissionDenied("It may not list networkpolicies.")

    record, pod = admitted()
    PolicyGate(SimpleNamespace(list=forbidden), "auto").add_to(pod, record)
    assert [one["name"] for one in pod["spec"]["initContainers"]] == [manifests.GATE]


def test_the_probe_passes_only_once_nothing_answers():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        assert not probe.is_shut_off(*address, 0.1)
    assert probe.is_shut_off(*address, 0.1)
