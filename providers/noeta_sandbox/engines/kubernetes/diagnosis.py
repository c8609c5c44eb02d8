"""Why a pod does not start, as early as that can be told."""

from noeta_sandbox.engines.kubernetes.api import Object
from noeta_sandbox.engines.kubernetes.manifests import CONTAINER
from noeta_sandbox.errors import ClaimUnbound, ImageError, SandboxError, StartFailed, Unschedulable

_PULL_FAULTS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CREATE_FAULTS = ("CreateContainerConfigError", "CreateContainerError")


def container_state(pod: Object) -> Object:
    """One of `waiting`, `running` and `terminated`, or nothing before the node has reported."""
    for status in pod["status"].get("containerStatuses") or []:
        if status["name"] == CONTAINER:
            return dict(status["state"])
    return {}


def fatal(pod: Object) -> SandboxError | None:
    waiting = container_state(pod).get("waiting", {})
    image = next(one["image"] for one in pod["spec"]["containers"] if one["name"] == CONTAINER)
    if waiting.get("reason") in _PULL_FAULTS:
        return ImageError(
            f"The cluster cannot pull the image {image}: {waiting.get('message')}. Push it to a "
            "registry that the nodes reach, and set `image`, and `pull_secrets` if it is private."
        )
    if waiting.get("reason") in _CREATE_FAULTS:
        return StartFailed(f"The node cannot create the container: {waiting.get('message')}.")
    return None


def unscheduled(pod: Object, pending_claims: list[str]) -> SandboxError:
    """For a pod that has had its time: a new volume or a new node may just be on its way."""
    conditions = pod["status"].get("conditions") or []
    said = next((one.get("message") for one in conditions if one["type"] == "PodScheduled"), None)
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
