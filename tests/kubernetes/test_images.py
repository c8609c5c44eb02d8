import re

import pytest

from noeta_sandbox import ConfigError, ImageError
from noeta_sandbox.engines.image_context import default_tag
from noeta_sandbox.engines.kubernetes.images import Images
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from tests.support.cluster import kubectl, load_into_cluster, names
from tests.support.gates import policy_in_force
from tests.support.images import users_image
from tests.support.stock import allocate

ABSENT = "127.0.0.1:1/absent:1"
PUSHED = "example.com:5000/team/noeta-sandbox:1"


@pytest.mark.parametrize(
    ("settings", "image", "injected"),
    [
        ({}, default_tag(), ""),
        ({}, PUSHED, ""),
        ({}, "noeta-sandbox/other:1", default_tag()),
        ({"image": "python:3.12"}, "python:3.12", default_tag()),
        ({"image": PUSHED}, "python:3.12", PUSHED),
        ({"image": PUSHED, "daemon_image": "ours:2"}, "python:3.12", "ours:2"),
        ({"daemon_image": "ours:2"}, "ours:2", ""),
    ],
)
def test_where_the_daemon_comes_from(settings, image, injected):
    assert Images(KubernetesSettings.load(**settings)).to_inject(image) == injected


def test_with_our_image_out_of_reach_only_one_built_on_it_starts(
    make_provider, namespace, docker_engine, monkeypatch
):
    load_into_cluster(bare := users_image(docker_engine, "no-python"))
    provider = make_provider(daemon_image=ABSENT)
    with pytest.raises(ImageError, match=rf"cannot pull the image {ABSENT}.*`daemon_image`"):
        allocate(provider, image=bare)
    assert names(namespace, "pods,pvc") == []
    # As if it had been pushed under a name of the user's.
    monkeypatch.setattr("noeta_sandbox.engines.kubernetes.images._OUR_NAME", re.compile("none"))
    assert allocate(provider, image=default_tag()).out("echo up") == "up"


def test_a_gate_brings_the_runtime_at_a_start_and_a_wake(make_provider, namespace, docker_engine):
    load_into_cluster(image := users_image(docker_engine, "no-python"))
    provider = make_provider(network_policy="required")
    with policy_in_force():
        box = allocate(provider, image=image)
        assert box.out("test -O /workspace -a -O $HOME && echo mine | tee kept") == "mine"
        assert box.out("grep /opt/noeta-sandbox /proc/mounts").split()[3].startswith("ro,")
        provider.stop(box.id)
        assert box.out("cat kept").endswith("mine")
    first = kubectl("get", "pods", "-n", namespace, "-ojsonpath={..initContainers[*].name}")
    assert first == "gate"


def test_a_gate_that_brings_the_runtime_still_refuses(make_provider, namespace, docker_engine):
    load_into_cluster(image := users_image(docker_engine, "no-python"))
    with pytest.raises(ConfigError, match=r"cannot enforce `egress`.*reached a server"):
        allocate(make_provider(egress="none"), image=image)
    assert names(namespace, "pods,pvc") == []
