import json
import socket

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import (
    ClaimUnbound,
    ConfigError,
    EnginePermissionDenied,
    EngineUnavailable,
    ImageError,
    KubernetesProvider,
    QuotaExceeded,
    Unschedulable,
)
from tests.support.cluster import kubectl, names
from tests.support.providers import eventually
from tests.support.stock import allocate


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"image": "127.0.0.1:1/absent:1"}, ImageError, "cannot pull the image 127.0.0.1:1/absent"),
        ({"node_selector": {"no": "such"}, "schedule_timeout": 4}, Unschedulable, "selector"),
        ({"storage_class": "absent", "schedule_timeout": 2}, ClaimUnbound, "storage_class"),
        ({"runtime": "absent"}, ConfigError, 'RuntimeClass "absent" not found'),
        ({"sudo": True}, ConfigError, "With `sudo`, label the namespace .*=baseline"),
        ({"user": "root"}, ConfigError, "violates PodSecurity"),
    ],
)
def test_each_fault_has_its_error_and_leaves_nothing(
    make_provider, namespace, settings, error, message
):
    provider = make_provider(**settings)
    with pytest.raises(error, match=message):
        allocate(provider)
    assert names(namespace, "pods,pvc") == provider.list() == []


def test_bad_mounts_are_refused_before_anything_is_made(provider, namespace):
    for mount, message in [
        (MountSpec("absent", "/data", kind="pvc"), "The claim 'absent' does not exist"),
        (MountSpec("/share", "/data", kind="nas"), "nas_claim"),
        (MountSpec("claim/../other", "/data", kind="pvc"), "may not contain"),
        (MountSpec(__file__, "/etc/file"), "Mount its folder"),
    ]:
        with pytest.raises(ConfigError, match=message):
            allocate(provider, mounts=[mount])
    assert names(namespace, "pods,pvc,secrets") == []


def test_a_quota(provider, namespace):
    kubectl("create", "quota", "none", "--hard=pods=0", "-n", namespace)
    eventually(
        lambda: kubectl("get", "quota", "none", "-n", namespace, "-ojsonpath={.status.used}")
    )
    with pytest.raises(QuotaExceeded, match="raise the quota"):
        allocate(provider)
    assert names(namespace, "pods,pvc") == []


def kubeconfig_with(folder, user=None, server=None):
    config = json.loads(kubectl("config", "view", "--flatten", "--minify", "-ojson"))
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["clusters"][0]["cluster"] |= {"server": server} if server else {}
    (folder / "config").write_text(json.dumps(config))
    return folder / "config"


def test_missing_permissions(namespace, tmp_path):
    path = kubeconfig_with(
        tmp_path, {"token": kubectl("create", "token", "default", "-n", namespace)}
    )
    with (
        KubernetesProvider(kubeconfig=path, namespace=namespace) as provider,
        pytest.raises(EnginePermissionDenied, match=r"cannot create .*secrets.*Grant the Role"),
    ):
        allocate(provider)


def test_no_cluster_no_namespace_and_no_configuration(cluster, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        silent = kubeconfig_with(tmp_path, server=f"https://127.0.0.1:{closed.getsockname()[1]}")
        for settings, error, message in [
            ({"kubeconfig": silent}, EngineUnavailable, "does not answer"),
            ({"namespace": "absent"}, ConfigError, "'absent' does not exist"),
            ({"kubeconfig": tmp_path / "absent"}, ConfigError, "No cluster is configured"),
        ]:
            with KubernetesProvider(**settings) as provider, pytest.raises(error, match=message):
                allocate(provider)
