import contextlib
import json
import subprocess

import pytest

from noeta_sandbox import KubernetesProvider
from tests.support.cluster import restricted_namespace
from tests.support.providers import cleaned_up
from tests.support.provisioners import free_port
from tests.support.proxies import Proxy


@pytest.fixture
def namespace(cluster):
    with restricted_namespace() as name:
        yield name


@pytest.fixture
def make_provider(namespace, state_dir):
    with cleaned_up(KubernetesProvider, namespace=namespace, state_dir=state_dir) as make:
        yield make


@pytest.fixture
def proxy(cluster, tmp_path):
    """Its `kubeconfig` leads through it to the cluster."""
    port = free_port()
    with (
        subprocess.Popen(["kubectl", "proxy", f"--port={port}"], stdout=subprocess.PIPE) as plain,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(plain.kill)
        plain.stdout.readline()
        proxy = stack.enter_context(Proxy(port))
        proxy.kubeconfig = tmp_path / "kubeconfig"
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://{proxy.authority}"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        proxy.kubeconfig.write_text(json.dumps(config))
        yield proxy
