"""The test cluster enforces no policy. Two tests fake that, by a fixture that says how."""

import inspect
import json
from pathlib import Path

import pytest
import yaml

from noeta_sandbox import ConfigError, Secret
from noeta_sandbox.engines.kubernetes import egress_manifests
from noeta_sandbox.engines.kubernetes.policies import governs_egress
from tests.support import witness
from tests.support.cluster import MARKER, kubectl, names
from tests.support.providers import eventually, state_of
from tests.support.stock import allocate

ROLE = egress_manifests.ROLE
OBJECTS = "pods,pvc,services,networkpolicies"
BASE_POLICIES = Path(__file__).parents[2] / "k8s/base/network-policies.yaml"
LABELS = {"app.kubernetes.io/name": "noeta-sandbox", egress_manifests.ROLE: "confined"}


def base_quota():
    quota = yaml.safe_load(BASE_POLICIES.with_name("quota.yaml").read_text())
    return quota | {"metadata": {"name": "base"}}


@pytest.fixture
def forbidden_port_is_closed(monkeypatch):
    """To the gate, a Service without that port looks like an enforced policy."""
    service = egress_manifests.service

    def without_it(record):
        manifest = service(record)
        del manifest["spec"]["ports"][1]
        return manifest

    monkeypatch.setattr(egress_manifests, "service", without_it)


@pytest.mark.parametrize("egress", ["none", ["example.com"]])
def test_a_cluster_that_enforces_no_policy_refuses_the_setting(make_provider, namespace, egress):
    provider = make_provider(egress=egress)
    with pytest.raises(ConfigError, match=r"cannot enforce `egress`.*reached a server"):
        allocate(provider)
    assert names(namespace, OBJECTS) == provider.list() == []


def test_another_policy_that_lets_the_sandbox_out_is_named(make_provider, namespace):
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": spec}
    kubectl("create", "-n", namespace, "-f-", manifest=policy | {"metadata": {"name": "wide"}})
    with pytest.raises(ConfigError, match="'wide' lets the sandbox out"):
        allocate(make_provider(egress="none"))
    assert [name.split("/")[1] for name in names(namespace, OBJECTS)] == ["wide"]


def test_our_own_manifests_let_out_only_sandboxes_with_open_egress():
    policies = [policy["spec"] for policy in yaml.safe_load_all(BASE_POLICIES.read_text())]
    ways_out = [policy for policy in policies if policy.get("egress")]
    assert not any(governs_egress(policy, LABELS) for policy in ways_out)
    assert any(governs_egress(one, {"app.kubernetes.io/name": "noeta-sandbox"}) for one in ways_out)


@pytest.mark.usefixtures("forbidden_port_is_closed")
def test_past_the_gate_the_proxy_holds_the_list_and_follows_the_sandbox(make_provider, namespace):
    server = allocate(make_provider())
    server.out("echo served >page; python3 -m http.server 8000 >/dev/null 2>&1 &")
    address = eventually(
        lambda: kubectl("get", "pods", "-n", namespace, "-ojsonpath={..status.podIP}")
    )
    before = names(namespace, OBJECTS)
    aliases = {"spec": {"hostAliases": [{"ip": address, "hostnames": ["yes.test", "no.test"]}]}}
    provider = make_provider(egress=["yes.test:8000", f"{address}:9"], pod_template=aliases)
    assert "private address" in allocate(provider, "unlisted").out("curl -s yes.test:8000/page")
    provider.destroy(next(one.sandbox_id for one in provider.list() if one.task_id == "unlisted"))

    # A user such as OpenShift gives, which the proxy takes too.
    allowed = ["yes.test:8000", f"{address}:8000"]
    provider = make_provider(egress=allowed, pod_template=aliases, user=1000630000)
    kubectl("create", "-n", namespace, "-f-", manifest=base_quota())
    eventually(lambda: kubectl("get", "quota", "-n", namespace, "-ojsonpath={..status.used}"))
    box = allocate(provider, "listed")
    assert kubectl("get", "pods", "-n", namespace, "-l", f"{egress_manifests.ROLE}=confined")
    assert box.out("curl -s yes.test:8000/page") == "served"
    assert "no.test:8000 is not in" in box.out("curl -s no.test:8000/page")
    provider.release("listed")
    eventually(lambda: len(names(namespace, "pods")) == 1)
    assert box.out("curl -s yes.test:8000/page").endswith("served")
    provider.destroy(box.id)
    assert names(namespace, OBJECTS) == before


def test_a_cut_that_the_cluster_does_not_enforce_stops_the_sandbox(make_provider):
    provider = make_provider()
    with provider.sandbox() as box:
        box.files.write("kept", b"kept")
        with pytest.raises(ConfigError, match=r"cannot enforce `egress`.*was stopped"):
            box.set_egress("none")
        assert state_of(provider, box.id) == "stopped"
        box.set_egress("open")
        assert box.run("cat kept").stdout == b"kept"


@pytest.mark.usefixtures("forbidden_port_is_closed")
def test_egress_and_secrets_change_while_the_pod_runs(make_provider, namespace, tmp_path):
    def listed(kinds):
        return json.loads(kubectl("get", kinds, "-n", namespace, "-ojson"))["items"]

    def token(value):
        return Secret(value, hosts=[f"{address}:8443"])

    with make_provider().sandbox() as site:
        address = eventually(lambda: listed("pods")[0]["status"].get("podIP"))
        server, plain = f"https://{address}:8443", f"{address}:8000"
        ca_file, pem_file = witness.certify(address, tmp_path)
        site.files.write("server.pem", pem_file.read_bytes())
        site.jobs.start(["python3", "-c", inspect.getsource(witness), "server.pem"])
        provider = make_provider(secrets_ca_file=ca_file)
        before = {*names(namespace, f"{OBJECTS},secrets")} - {MARKER}
        with provider.sandbox(secrets={"TOKEN": token("first-value")}) as box:
            assert witness.fetch(box, server) == "saw FIRST-VALUE"
            assert "first-value" not in repr(listed("pods"))
            box.jobs.start("sleep 600")
            direct = witness.hold(box, plain, "--noproxy '*'")
            by_daemon = witness.hold(box, plain)

            box.set_egress([f"{address}:8443"])
            assert state_of(provider, box.id) == "running"
            for job in (direct, by_daemon):
                assert box.jobs.wait(job, 20).exit_code is not None
            assert kubectl("get", "pods", "-n", namespace, "-l", f"{ROLE}=confined")
            box.set_secret("TOKEN", token("second-value"))
            assert witness.fetch(box, server) == "saw SECOND-VALUE"
            assert len([one for one in listed("secrets") if "vault" in one.get("data", {})]) == 1
            assert b"is not in" in box.run("curl -s other.test").stdout

            box.set_egress("open")
            assert not kubectl("get", "pods", "-n", namespace, "-l", ROLE, "-oname")
            assert box.run("pgrep -c -x sleep").stdout == b"1\n"
            provider.stop(box.id)
            assert witness.fetch(box, server) == "saw SECOND-VALUE"
            assert [one.host for one in box.refusals()] == ["other.test"]
        assert {*names(namespace, f"{OBJECTS},secrets")} - {MARKER} == before
