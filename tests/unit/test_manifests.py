import pytest

from noeta_sandbox.engines.kubernetes import manifests, names
from noeta_sandbox.records.models import Blueprint, Record
from noeta_sandbox.settings.kubernetes import KubernetesSettings


@pytest.mark.parametrize(
    ("daemon_image", "of_template", "expected"),
    [
        ("", [], ["gate"]),
        ("ours:2", [], ["gate"]),
        ("ours:2", [{"name": "theirs", "image": "i"}], ["gate", "theirs"]),
        # The runtime must stay that of the release which made the sandbox.
        ("ours:1", [], ["gate", "inject"]),
        # Nothing of the template may run ahead of the gate.
        ("ours:2", [{"name": "inject", "command": ["theirs"]}], ["gate", "inject"]),
    ],
)
def test_the_gate_comes_first_and_injects_where_it_may(daemon_image, of_template, expected):
    settings = KubernetesSettings.load(pod_template={"spec": {"initContainers": of_template}})
    limits = dict.fromkeys(("memory", "cpus", "pids", "shm_size", "idle_timeout"), 1)
    blueprint = Blueprint(
        image="i", daemon_image=daemon_image, placement=settings.model_dump(mode="json"), **limits
    )
    record = Record.model_construct(id="sb-1", key="k", engine=names.ENGINE, blueprint=blueprint)
    pod = manifests.pod(record, "ledger")
    manifests.add_gate(pod, record, "ours:2", ["probe"])
    first = pod["spec"]["initContainers"]
    assert [one["name"] for one in first] == expected
    fillers = [one["image"] for one in first if "volumeMounts" in one]
    assert fillers == ([daemon_image] if daemon_image else [])
