"""Why a pod does not start, as early as that can be told."""

from noeta_sandbox.engines.kubernetes.egress_manifests import GATE
from noeta_sandbox.engines.kubernetes.manifests import CONTAINER, INJECTOR
from noeta_sandbox.errors import (
    ClaimUnbound,
    ConfigError,
    ImageError,
    SandboxError,
    StartFailed,
    Unschedulable,
)
from noeta_sandbox.transport.cluster import Object
from noeta_sandbox_tools import wire

HELPERS = (GATE, INJECTOR)
_PULL_FAULTS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CREATE_FAULTS = ("CreateContainerConfigError", "CreateContainerError")


class DaemonImageMissing(ImageError):
    """The nodes cannot pull our image, from which the daemon was to be injected."""


def container_state(pod: Object, name: str = CONTAINER) -> Object:
    """One of `waiting`, `running` and `terminated`, or nothing before the node has reported."""
    return dict(_status(pod, name).get("state", {}))


def fatal(pod: Object) -> SandboxError | None:
    if container_state(pod, GATE).get("terminated", {}).get("exitCode") == wire.UNENFORCED:
        return ConfigError(
            "The cluster cannot enforce `egress`: the sandbox's pod reached a server that its "
            "NetworkPolicy forbids. Install a network plugin that enforces policies, or leave "
            "`egress` open."
        )
    for name in (*HELPERS, CONTAINER):
        status = _status(pod, name)
        waiting = status.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULL_FAULTS:
            setting = "image" if name == CONTAINER else "daemon_image"
            return (DaemonImageMissing if name == INJECTOR else ImageError)(
                f"The cluster cannot pull the image {status['image']}: {waiting.get('message')}. "
                f"Push it to a registry that the nodes reach, and set `{setting}`, and "
                "`pull_secrets` if it is private."
            )
        if waiting.get("reason") in _CREATE_FAULTS:
            return StartFailed(f"The node cannot create the container: {waiting.get('message')}.")
    return None


def schedulers_word(pod: Object) -> str | None:
    conditions = pod["status"].get("conditions") or []
    return next((one.get("message") for one in conditions if one["type"] == "PodScheduled"), None)


def unscheduled(pod: Object, pending_claims: list[str]) -> SandboxError:
    """For a pod that has had its time: a new volume or a new node may just be on its way."""
    said = schedulers_word(pod)
    # A claim that waits for its first consumer is pending whenever the pod fits nowhere.
    if pending_claims and (not said or "PersistentVolumeClaim" in said or "volume" in said):
        return ClaimUnbound(
            f"The claim {pending_claims[0]} has no volume ({said or 'none was provisioned'}). Set "
            "`storage_class` to one that provisions volumes, or `ephemeral=True`."
        )
    return Unschedulable(
        f"No node takes the pod {pod['metadata']['name']}: {said or 'the scheduler is silent'} "
        "Check `node_selector`, `tolerations` and the requests; where nodes are added on demand, "
        "raise `schedule_timeout`."
    )


def _status(pod: Object, name: str) -> Object:
    kind = "initContainerStatuses" if name in HELPERS else "containerStatuses"
    return next((dict(one) for one in pod["status"].get(kind) or [] if one["name"] == name), {})
