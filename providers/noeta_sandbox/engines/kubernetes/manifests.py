"""A sandbox's pod and volume claim. They depend on its record alone, so any host makes the same."""

import hashlib
import posixpath
import shlex
from typing import Any

from noeta_sandbox.engines.base import SUDO_CAPABILITIES, daemon_env, launch
from noeta_sandbox.engines.kubernetes.names import object_name
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.records.models import Blueprint, Mount, Record
from noeta_sandbox.transport.cluster import LABEL, Object
from noeta_sandbox_tools import wire

CONTAINER, INJECTOR, GATE = "sandbox", "inject", "gate"
APP = "app.kubernetes.io/name"
RETAIN = f"{LABEL}retain"
_OWN_FOLDERS = {wire.WORKSPACE: "workspace", wire.HOME: "home", wire.STATE_DIR: "state"}
# The daemon gives the agent's processes one second, and the browser two.
_GRACE_SECONDS = 5
_LOCKED: Object = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
# The daemon becomes the pod's user itself.
_WITH_SUDO: Object = {
    "runAsUser": 0,
    "runAsNonRoot": False,
    "allowPrivilegeEscalation": True,
    "capabilities": {"drop": ["ALL"], "add": list(SUDO_CAPABILITIES)},
}
# As on Docker, any user may serve port 80.
_SYSCTLS = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
# Our small requests make a node look empty to what shrinks a cluster.
_UNDISTURBED = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}


def claim(record: Record, ledger_id: str) -> Object:
    placement = record.blueprint.placement
    return {
        "metadata": _metadata(record, ledger_id) | {"annotations": {RETAIN: str(record.retain)}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": placement["storage_class"],
            "resources": {"requests": {"storage": str(placement["storage_size"])}},
        },
    }


def pod(record: Record, ledger_id: str, *, with_ids: bool = True) -> Object:
    """Without ids, it is for the cluster's admission to choose the user and the groups."""
    blueprint, placement = record.blueprint, record.blueprint.placement
    uid, gid = map(int, (blueprint.user or "1000:1000").split(":"))
    volumes, mounts = storage(blueprint, object_name(record))
    # An image's own HOME would not outlast the pod.
    env = ({"HOME": wire.HOME} if blueprint.daemon_image else {}) | daemon_env(
        record, f"{uid}:{gid}"
    )
    container: Object = {
        "name": CONTAINER,
        "image": blueprint.image,
        "imagePullPolicy": "IfNotPresent",
        "command": launch(record, "daemon"),
        "workingDir": "/",
        "env": variables(env),
        "resources": {
            "limits": amounts(blueprint.cpus, blueprint.memory),
            "requests": amounts(
                min(placement["cpu_request"], blueprint.cpus),
                min(placement["memory_request"], blueprint.memory),
            ),
        },
        "securityContext": _WITH_SUDO if blueprint.sudo else _LOCKED,
        "volumeMounts": mounts,
    }
    if disk := placement.get("disk_request"):
        container["resources"]["requests"]["ephemeral-storage"] = str(disk)
    injectors = []
    if blueprint.daemon_image:
        injectors.append(_injector(container, blueprint.daemon_image))
        volumes.append({"name": "runtime", "emptyDir": {}})
        mounts.append({"name": "runtime", "mountPath": wire.RUNTIME, "readOnly": True})
    on_node = (placement["pod_template"].get("spec") or {}).get("hostNetwork")
    ids = {"runAsUser": uid, "runAsGroup": gid, "fsGroup": gid} if with_ids else {}
    spec = {
        "initContainers": injectors,
        "containers": [container],
        "volumes": volumes,
        "hostname": "sandbox",
        "restartPolicy": "Never",  # the daemon exits when idle, and the next call wakes it
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            **ids,
            "runAsNonRoot": uid != 0,
            "seccompProfile": {"type": "RuntimeDefault"},
            "fsGroupChangePolicy": "OnRootMismatch",
            "sysctls": [] if on_node else _SYSCTLS,
        },
        "runtimeClassName": blueprint.runtime,
        "imagePullSecrets": [{"name": name} for name in placement["pull_secrets"]],
        "nodeSelector": placement["node_selector"],
        "tolerations": placement["tolerations"],
    }
    manifest = overlay({"spec": spec}, template_of(record))
    return dict(overlay(manifest, {"metadata": _metadata(record, ledger_id)}))


def template_of(record: Record) -> Object:
    defaults = {"metadata": {"annotations": _UNDISTURBED}}
    return dict(overlay(defaults, record.blueprint.placement["pod_template"]))


def reference_to(kind: str, owner: Object) -> Object:
    """EKS applies policies only to pods that have an owner."""
    return {"apiVersion": "v1", "kind": kind} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }


def sandbox_of(pod: Object) -> Object:
    containers: list[Object] = pod["spec"]["containers"]
    return next(one for one in containers if one["name"] == CONTAINER)


def add_gate(pod: Object, record: Record, image: str, command: list[str]) -> None:
    """Before all else, so that nothing of the user's image or template runs ahead of it.

    It takes on the injector's work, since the kubelet loses up to a second at each init container.
    """
    gate = helper_of(sandbox_of(pod), GATE, image) | {"command": command}
    first: list[Object] = pod["spec"]["initContainers"]
    theirs = (template_of(record).get("spec") or {}).get("initContainers") or []
    is_altered = any(one.get("name") == INJECTOR for one in theirs)
    if image == record.blueprint.daemon_image and not is_altered:
        injector = first.pop(0)
        script = f'{shlex.join(injector["command"])} && exec "$@"'
        gate["command"] = ["/bin/sh", "-c", script, "-", *command]
        gate["volumeMounts"] = injector["volumeMounts"]
    first.insert(0, gate)


def storage(blueprint: Blueprint, own_claim: str) -> tuple[list[Object], list[Object]]:
    """The pod's volumes, and the container's mounts of them."""
    own: Object = {"persistentVolumeClaim": {"claimName": own_claim}}
    if blueprint.ephemeral:
        own = {"emptyDir": {"sizeLimit": str(blueprint.placement["storage_size"])}}
    shm = {"emptyDir": {"medium": "Memory", "sizeLimit": str(blueprint.shm_size)}}
    volumes: dict[str, Object] = {"own": own, "shm": shm}
    mounts: dict[str, Object] = {
        "/dev/shm": {"name": "shm"},
        **{target: {"name": "own", "subPath": path} for target, path in _OWN_FOLDERS.items()},
    }
    for mount in sorted(blueprint.mounts, key=lambda mount: mount.target):
        if mount.kind != "copy":
            source, sub_path = source_of(mount, blueprint)
            # A claim that is named by two volumes of one pod never mounts.
            name = f"v-{_digest(repr(source))}"
            # Unless the volume itself is read-only, the kubelet gives all its files to our group.
            (details,) = volumes.setdefault(name, source).values()
            details["readOnly"] = details.get("readOnly", True) and mount.read_only
            mounts[mount.target] = {"name": name, "subPath": sub_path, "readOnly": mount.read_only}
            continue
        around = [target for target in mounts if f"{mount.target}/".startswith(f"{target}/")]
        if around and mounts[max(around, key=len)]["name"] == "own":
            continue
        if mount.source == "file":
            raise ConfigError(
                f"On Kubernetes a single file can be copied only below {wire.WORKSPACE}, "
                f"{wire.HOME} or another copied folder, not to {mount.target}. Mount its folder."
            )
        mounts[mount.target] = {"name": "own", "subPath": f"copy-{_digest(mount.target)}"}
    return (
        [{"name": name, **volume} for name, volume in volumes.items()],
        [{"mountPath": target, **mount} for target, mount in mounts.items()],
    )


def source_of(mount: Mount, blueprint: Blueprint) -> tuple[Object, str]:
    """A volume's source, and the path in it."""
    if mount.kind in ("pvc", "volume"):
        claim_name, _, path = mount.source.partition("/")
    elif mount.kind != "nas":
        raise ConfigError(f"Kubernetes cannot serve the {mount.kind!r} mount at {mount.target}.")
    elif ":/" in mount.source:
        server, _, path = mount.source.partition(":/")
        return {"nfs": {"server": server, "path": f"/{path}"}}, ""
    elif claim_name := blueprint.placement["nas_claim"]:
        path = mount.source
    else:
        raise ConfigError(
            f"The nas mount at {mount.target} needs a share. Set `nas_claim` to a ReadWriteMany "
            "claim, or write the source as server:/export."
        )
    if ".." in path.split("/"):
        raise ConfigError(f"The source of the mount at {mount.target} may not contain '..'.")
    sub_path = posixpath.normpath(f"/{path}").strip("/")
    return {"persistentVolumeClaim": {"claimName": claim_name}}, sub_path


def helper_of(container: Object, name: str, image: str) -> Object:
    """A container of our image, with the sandbox's limits and restrictions, but never its root."""
    context = container["securityContext"].items()
    return {key: container[key] for key in ("imagePullPolicy", "resources")} | {
        "securityContext": {key: value for key, value in context if key not in _WITH_SUDO}
        | _LOCKED,
        "name": name,
        "image": image,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def variables(env: dict[str, str]) -> list[Object]:
    """Kubernetes would expand $(NAME) in a value."""
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in env.items()]


def _injector(container: Object, image: str) -> Object:
    """It also makes our folders, which the kubelet would give to root and git would distrust.

    An ordinary container would start sooner, but its resources would add to the sandbox's, and the
    kubelet would go on to the sandbox when our image fails to pull.
    """
    folders = [one["subPath"] for one in container["volumeMounts"] if one["name"] == "own"]
    script = f'mkdir -p "$@" && exec {shlex.join(wire.INJECT)} /runtime'
    return helper_of(container, INJECTOR, image) | {
        "command": ["/bin/sh", "-c", script, "-", *(f"/own/{name}" for name in folders)],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("own", "runtime")],
    }


def _metadata(record: Record, ledger_id: str) -> Object:
    labels = {f"{LABEL}ledger": ledger_id, f"{LABEL}id": record.id}
    return {
        "name": object_name(record),
        "labels": {APP: "noeta-sandbox", **labels},
    }


def amounts(cpus: float, memory: int) -> Object:
    return {"cpu": f"{round(cpus * 1000)}m", "memory": str(memory)}


def overlay(base: Any, patch: Any) -> Any:
    """Mappings merge. So do containers, volumes and variables, by name; other lists add up."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: overlay(base.get(key), value) for key, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list):
        merged = {_identity(item): item for item in base}
        for item in patch:
            merged[_identity(item)] = overlay(merged.get(_identity(item)), item)
        return list(merged.values())
    return patch


def _identity(item: Any) -> str:
    return repr(
        item.get("mountPath") or item.get("name") or item if isinstance(item, dict) else item
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
