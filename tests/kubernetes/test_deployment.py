"""`k8s/` on a real cluster, used by host processes that have only its address and a token."""

import contextlib
import json
import os
import secrets
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from noeta_sandbox import RemoteProvider
from noeta_sandbox.engines.image_context import default_tag
from tests.support.cluster import load_into_cluster
from tests.support.images import PROVISIONER_IMAGE, provisioner_image
from tests.support.processes import ROOT, hear, in_process, run, say
from tests.support.providers import eventually
from tests.support.sessions import Model, bash, check_eleven_tools, eleven_tools, stock_client

# The first test also waits for the image, which a new machine builds from nothing.
pytestmark = pytest.mark.timeout(900)

NAME = "noeta-provisioner"
ROLE = {
    "secrets": {"get", "list", "watch", "create", "update", "delete"},
    "persistentvolumeclaims": {"get", "list", "watch", "create", "delete"},
    "pods": {"get", "list", "watch", "create", "update", "delete"},
    "pods/log": {"get"},
    "pods/exec": {"get", "create"},
    "events": {"get", "list"},
    "services": {"get", "create", "delete"},
}


class Deployment(NamedTuple):
    system: str
    sandboxes: str
    url: str
    token: str


def kubectl(*arguments, stdin=None):
    return run("kubectl", *arguments, input=stdin)


def names(namespace, kinds):
    return kubectl("-n", namespace, "get", kinds, "-o", "name").split()


def await_rollout(system):
    kubectl("-n", system, "rollout", "status", f"deployment/{NAME}", "--timeout=180s")


def write_overlay(folder, system, sandboxes, token):
    # Kustomize can move objects to one namespace, but cannot rename two.
    for file in shutil.copytree(ROOT / "k8s", folder / "k8s").rglob("*.yaml"):
        text = file.read_text().replace("noeta-system", system)
        file.write_text(text.replace("noeta-sandboxes", sandboxes))
    node_port = [{"op": "add", "path": "/spec/type", "value": "NodePort"}]
    overlay = {
        "resources": ["k8s"],
        "components": ["k8s/components/checkpoints"],
        "images": [{"name": PROVISIONER_IMAGE, "newTag": "test"}],
        "patches": [{"target": {"kind": "Service"}, "patch": json.dumps(node_port)}],
        "configMapGenerator": [
            {
                "name": NAME,
                "namespace": system,
                "behavior": "merge",
                "literals": [f"NOETA_SANDBOX_IMAGE={default_tag()}"],
            }
        ],
        "secretGenerator": [
            {"name": f"{NAME}-tokens", "namespace": system, "literals": [f"tokens={token}"]}
        ],
    }
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(overlay))


@pytest.fixture(scope="module")
def loaded_image(cluster):
    if not os.environ.get("NOETA_TEST_CLUSTER_LOAD"):
        pytest.skip("THE DEPLOYMENT IS NOT TESTED: set NOETA_TEST_CLUSTER_LOAD to load its image")
    load_into_cluster(provisioner_image())


@pytest.fixture(scope="module")
def deployment(loaded_image, tmp_path_factory):
    suffix, token = secrets.token_hex(3), secrets.token_hex(16)
    system, sandboxes = f"test-system-{suffix}", f"test-sandboxes-{suffix}"
    folder = tmp_path_factory.mktemp("overlay")
    write_overlay(folder, system, sandboxes, token)
    try:
        kubectl("apply", "-k", folder)
        await_rollout(system)
        address = '{.items[0].status.addresses[?(@.type=="InternalIP")].address}'
        node = kubectl("get", "nodes", "-o", f"jsonpath={address}").split()[0]
        port = kubectl("-n", system, "get", "service", NAME, "-o=jsonpath={.spec.ports[].nodePort}")
        yield Deployment(system, sandboxes, f"http://{node}:{port}", token)
    finally:
        kubectl("delete", "namespace", system, sandboxes, "--ignore-not-found", "--wait=false")


@pytest.fixture
def start_host(deployment, tmp_path):
    """Afterwards destroys every sandbox, which must leave nothing in their namespace."""
    (folder := tmp_path / "workspace").mkdir()
    # Neither KUBECONFIG nor a home folder with one in it.
    variables = {"PATH": os.defpath, "HOME": str(tmp_path)}
    arguments = deployment.url, deployment.token, folder
    with contextlib.ExitStack() as stack:
        yield lambda host: stack.enter_context(in_process(host, *arguments, env=variables))
    print(kubectl("-n", deployment.system, "logs", f"deployment/{NAME}", "--tail=100"))
    with RemoteProvider(deployment.url, token=deployment.token) as provider:
        for sandbox in provider.list():
            provider.destroy(sandbox.sandbox_id)
    eventually(lambda: not names(deployment.sandboxes, "pods,persistentvolumeclaims"), 90)


def eleven_tool_host(url, token, folder):
    model = eleven_tools()
    with (
        RemoteProvider(url, token=token) as provider,
        stock_client(provider, model, Path(folder)) as client,
    ):
        check_eleven_tools(client, client.start(goal="Build a form.").task_id, model)
    say(model.texts)


def shell_host(url, token, folder):
    """Its model says each result, and takes its next command from a line of stdin."""

    def next_command(seen):
        if seen:
            say(seen[-1])
        model.steps.append(next_command)
        return bash(sys.stdin.readline().strip(), timeout=600_000)

    model = Model(next_command)
    stock_client(RemoteProvider(url, token=token), model, Path(folder)).start(goal="Obey.")


def send(host, command):
    print(command, file=host.stdin, flush=True)


def ask(host, command):
    send(host, command)
    return hear(host)


def test_all_eleven_tools_work_with_only_a_token(start_host):
    assert "Hello, Ada" in hear(start_host(eleven_tool_host))[9]


def test_a_command_outlives_every_provisioner_pod_and_runs_once(deployment, start_host):
    host = start_host(shell_host)
    assert ask(host, "echo ready") == "ready"
    [pod] = names(deployment.sandboxes, "pods")

    def in_pod(command):
        return kubectl("-n", deployment.sandboxes, "exec", pod, "--", "sh", "-c", command)

    send(host, "until [ -e ~/enough ]; do echo $((++n)); sleep 0.2; done | tee -a ~/log")
    eventually(lambda: in_pod("cat ~/log || true"), 90)
    before = names(deployment.system, "pods")
    assert len(before) == 2
    kubectl("-n", deployment.system, "delete", *before)
    await_rollout(deployment.system)
    in_pod("touch ~/enough")

    output = hear(host).split()
    assert output == ask(host, "cat ~/log").split()
    assert output == [str(number) for number in range(1, len(output) + 1)]


def test_deleting_the_sandboxs_pod_keeps_its_files(deployment, start_host):
    host = start_host(shell_host)
    assert ask(host, "echo work >/workspace/a; echo home >~/b; touch /tmp/c; echo ok") == "ok"
    [pod] = names(deployment.sandboxes, "pods")
    kubectl("-n", deployment.sandboxes, "delete", pod)

    assert "work\nhome\nnew pod" in ask(host, "cat /workspace/a ~/b; [ -e /tmp/c ] || echo new pod")


@pytest.mark.usefixtures("start_host")
def test_replicas_share_checkpoints_under_an_id_that_openshift_would_give(deployment):
    def in_system(*arguments):
        return kubectl("-n", deployment.system, *arguments)

    ids = {"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}
    patch = {"spec": {"template": {"spec": {"securityContext": ids}}}}
    in_system("patch", f"deployment/{NAME}", "-p", json.dumps(patch))
    await_rollout(deployment.system)
    eventually(lambda: len(names(deployment.system, "pods")) == 2, 90)
    with (
        RemoteProvider(deployment.url, token=deployment.token) as provider,
        provider.sandbox() as box,
    ):
        box.files.write("a", "kept")
        saved = box.checkpoint()
        box.files.remove("a")
        box.restore(saved)
        assert box.files.read("a") == b"kept"
        for pod in names(deployment.system, "pods"):
            assert saved.sha256 in in_system("exec", pod, "--", "find", "/var/lib/noeta-sandbox")


def rights_of(account, namespace):
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": namespace},
    }
    path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    user = f"--as=system:serviceaccount:{account}"
    reply = kubectl("create", user, "--raw", path, "-f", "-", stdin=json.dumps(review))
    return {
        (group, resource, verb)
        for rule in json.loads(reply)["status"]["resourceRules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_the_service_account_has_its_role_and_nothing_else(deployment):
    def granted(namespace):
        everyones = rights_of("default:nobody", namespace)
        return rights_of(f"{deployment.system}:{NAME}", namespace) - everyones

    assert granted(deployment.sandboxes) == {
        ("", resource, verb) for resource, verbs in ROLE.items() for verb in verbs
    } | {("networking.k8s.io", "networkpolicies", verb) for verb in ("list", "create", "delete")}
    for namespace in (deployment.system, "default", "kube-system"):
        assert granted(namespace) == set()


def test_the_example_overlay_sets_both_images_and_adds_a_valid_ingress(cluster):
    base, overlay = (
        {item["kind"]: item for item in yaml.safe_load_all(kubectl("kustomize", folder))}
        for folder in ("k8s", "k8s/overlays/example")
    )
    assert overlay.keys() - base.keys() == {"Ingress"}
    [container] = overlay["Deployment"]["spec"]["template"]["spec"]["containers"]
    settings = overlay["ConfigMap"]
    assert container["image"].startswith("registry.example.com/")
    assert container["envFrom"] == [{"configMapRef": {"name": settings["metadata"]["name"]}}]
    assert settings["data"]["NOETA_SANDBOX_IMAGE"].startswith("registry.example.com/")

    overlay["Ingress"]["metadata"]["namespace"] = "default"
    kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(overlay["Ingress"]))
