"""What confines a sandbox's pod: two policies, a proxy behind a Service, and a gate in the pod."""

import base64
import shlex

from noeta_sandbox.egress import proxy
from noeta_sandbox.engines import vaults
from noeta_sandbox.engines.kubernetes import manifests
from noeta_sandbox.engines.kubernetes.names import object_name, stem
from noeta_sandbox.records.models import Record
from noeta_sandbox.transport.cluster import LABEL, Object
from noeta_sandbox_tools import wire

ROLE = f"{LABEL}egress"
PROXY, CONFINED = "proxy", "confined"
PROXY_OF = f"{LABEL}proxy-of"
#: On a sandbox's pod: the record's revision that is in force.
REVISION = f"{LABEL}revision"
# How the namespace's policies know a sandbox.
_OF_A_SANDBOX = {manifests.APP: "noeta-sandbox"}
#: The proxy's pod listens here too, and the sandbox's policy alone keeps it out.
FORBIDDEN_PORT = proxy.PORT + 1
PORTS = (proxy.PORT, FORBIDDEN_PORT)
# The proxy resolves names, and is admitted and placed, as the sandbox would be.
_INHERITED = (
    *("automountServiceAccountToken", "enableServiceLinks", "imagePullSecrets", "hostAliases"),
    *("dnsConfig", "dnsPolicy", "nodeSelector", "tolerations", "priorityClassName"),
    *("affinity", "schedulerName", "runtimeClassName", "serviceAccountName", "hostUsers"),
)


def proxy_name(sandbox_id: str) -> str:
    return f"{stem(sandbox_id)}-proxy"


def labels(sandbox_id: str, role: str) -> dict[str, str]:
    return {f"{LABEL}id": sandbox_id, ROLE: role}


def is_bounded(record: Record) -> bool:
    """Whether its proxy passes for a sandbox with open egress, and so reaches no more than one.

    Only a list of the provider's own replaces the namespace's rules.
    """
    blueprint = record.blueprint
    is_narrowed = blueprint.allowed_hosts and blueprint.placement.get("bounded")
    return blueprint.uses_proxy and bool(is_narrowed or blueprint.egress == "open")


def kinds_of_proxy(sandbox_id: str) -> tuple[dict[str, str], dict[str, str]]:
    """The labels of one that is not bounded, and of one that is."""
    return labels(sandbox_id, PROXY), {PROXY_OF: sandbox_id, **_OF_A_SANDBOX}


def _proxy_labels(record: Record) -> dict[str, str]:
    return kinds_of_proxy(record.id)[is_bounded(record)]


def service(record: Record) -> Object:
    """An address that is known before the proxy's pod exists, and outlasts it."""
    return {
        "metadata": {"name": proxy_name(record.id), "labels": labels(record.id, "proxy")},
        "spec": {
            "selector": _proxy_labels(record),
            "publishNotReadyAddresses": True,
            "ports": [{"name": f"tcp-{port}", "port": port} for port in PORTS],
        },
    }


def policy_names(sandbox_id: str) -> tuple[str, str, str]:
    """Of the confined sandbox's, the proxy's, and the one for a sandbox with open egress."""
    return stem(sandbox_id), proxy_name(sandbox_id), f"{stem(sandbox_id)}-open"


def policies(record: Record) -> list[Object]:
    """The sandbox's is the same for every revision, so it is never without it."""
    own, of_proxy, _ = policy_names(record.id)
    confined = _pods(labels(record.id, CONFINED))
    ingress = [{"from": [_sandbox(record)], "ports": [{"port": port} for port in PORTS]}]
    rules: Object = {**_pods(_proxy_labels(record)), "ingress": ingress}
    if not is_bounded(record):
        rules["egress"] = [{}] if record.blueprint.allowed_hosts else []
    return [
        _policy(own, record, {**confined, "ingress": [], "egress": _to_proxy(record)}),
        _policy(of_proxy, record, rules),
    ]


def way_to_proxy(record: Record) -> Object:
    """For open egress in a namespace whose policies keep pods from each other."""
    rules = {**_sandbox(record), "egress": _to_proxy(record)}
    return _policy(policy_names(record.id)[2], record, rules)


def _policy(name: str, record: Record, rules: Object) -> Object:
    directions = [one.title() for one in ("ingress", "egress") if one in rules]
    return {
        "metadata": {"name": name, "labels": {f"{LABEL}id": record.id}},
        "spec": {"policyTypes": directions, **rules},
    }


def _pods(labels: dict[str, str]) -> Object:
    return {"podSelector": {"matchLabels": labels}}


def _sandbox(record: Record) -> Object:
    return _pods({f"{LABEL}id": record.id, **_OF_A_SANDBOX})


def _to_proxy(record: Record) -> list[Object]:
    return [{"to": list(map(_pods, kinds_of_proxy(record.id))), "ports": [{"port": proxy.PORT}]}]


def labelled(template: Object, confined: bool) -> Object:
    """In the record's template, so that a release without `egress` labels the pod too."""
    if confined:
        return dict(manifests.overlay(template, {"metadata": {"labels": {ROLE: CONFINED}}}))
    metadata = template.get("metadata") or {}
    if ROLE not in (own := metadata.get("labels") or {}):
        return template
    return template | {"metadata": metadata | {"labels": {k: own[k] for k in own if k != ROLE}}}


def as_labelled(record: Record) -> Object:
    """Enough of its pod to tell which policies govern it."""
    return manifests.pod(record, "")


def vault_name(record: Record) -> str:
    return f"{proxy_name(record.id)}-{record.revision}"


def vault(record: Record, pod: Object, content: bytes) -> Object:
    """It belongs to what holds the sandbox's files, so the values go even if no host is there."""
    claims = [
        one for one in pod["metadata"]["ownerReferences"] if one["name"] == object_name(record)
    ]
    return {
        "metadata": {
            "name": vault_name(record),
            "labels": {PROXY_OF: record.id},
            "ownerReferences": claims or [manifests.reference_to("Pod", pod)],
        },
        "data": {vaults.NAME: base64.b64encode(content).decode()},
        "immutable": True,
    }


def proxy_pod_name(record: Record, owner: Object) -> str:
    revision = f"r{record.revision}" if record.revision else ""
    return f"{proxy_name(record.id)}-{owner['metadata']['uid'][:8]}{revision}"


def confine(pod: Object, record: Record, address: str) -> None:
    sandbox = manifests.sandbox_of(pod)
    if record.blueprint.allowed_hosts:
        sandbox["env"].append({"name": wire.ENV_PROXY, "value": f"{address}:{proxy.PORT}"})
    command = [*wire.LAUNCH, "gate", address, *map(str, PORTS)]
    manifests.add_gate(pod, record, record.blueprint.proxy_image, command)


def proxy_pod(record: Record, owner: Object) -> Object:
    """With "none" it refuses every host, and is there for the gate to test against."""
    secrets_file = vaults.path_for(record.blueprint)
    command, env = proxy.program(record.blueprint.reach, secrets_file=secrets_file)
    forbidden = f"socat TCP6-LISTEN:{FORBIDDEN_PORT},fork,reuseaddr,ipv6only=0 /dev/null"
    forbidden += f" || socat TCP4-LISTEN:{FORBIDDEN_PORT},fork,reuseaddr /dev/null"
    sandbox = manifests.sandbox_of(owner)
    container = manifests.helper_of(sandbox, PROXY, record.blueprint.proxy_image) | {
        "command": ["/bin/bash", "-c", f"({forbidden}) & exec {shlex.join(command)}"],
        "env": manifests.variables(env),
        "resources": {
            "limits": manifests.amounts(1, proxy.MEMORY),
            "requests": manifests.amounts(0.01, proxy.MEMORY // 8),
        },
    }
    volumes = []
    if secrets_file:
        volumes.append({"name": "vault", "secret": {"secretName": vault_name(record)}})
        container["volumeMounts"] = [{"name": "vault", "mountPath": vaults.FOLDER}]
    template = manifests.template_of(record)["metadata"]
    ours = (manifests.APP, ROLE)
    theirs = {k: v for k, v in (template.get("labels") or {}).items() if k not in ours}
    notes = (template["annotations"] or {}).items()
    return {
        "metadata": {
            "name": proxy_pod_name(record, owner),
            "labels": theirs | _proxy_labels(record),
            # These name a container, and a pod without it is refused.
            "annotations": {key: text for key, text in notes if not key.startswith("container.")},
            "ownerReferences": [manifests.reference_to("Pod", owner)],
        },
        "spec": {key: owner["spec"].get(key) for key in _INHERITED}
        | {
            "initContainers": [],
            "containers": [container],
            "volumes": volumes,
            "terminationGracePeriodSeconds": 1,
            "securityContext": _as_admitted(owner["spec"]["securityContext"], sandbox),
        },
    }


def _as_admitted(of_pod: Object, sandbox: Object) -> Object:
    """The sandbox's ids, which OpenShift writes into its container, but never root's."""
    uid = sandbox["securityContext"].get("runAsUser") or of_pod.get("runAsUser")
    ids = {"runAsUser": uid} if uid else {"runAsUser": proxy.USER, "runAsGroup": proxy.USER}
    return of_pod | ids | {"runAsNonRoot": True, "sysctls": []}
