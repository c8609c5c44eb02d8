"""A sandbox on Kubernetes is a volume claim, and a pod for as long as it runs."""

import contextlib
import logging
import time
from collections.abc import Callable, Generator
from datetime import datetime

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.egress.proxy import check_length
from noeta_sandbox.engines.base import Phase, Status, Traces
from noeta_sandbox.engines.image_context import default_tag
from noeta_sandbox.engines.kubernetes import diagnosis, manifests, names
from noeta_sandbox.engines.kubernetes.diagnosis import container_state, has_ended
from noeta_sandbox.engines.kubernetes.dial import by_exec
from noeta_sandbox.engines.kubernetes.egress import Confinement
from noeta_sandbox.engines.kubernetes.egress_manifests import REVISION, confine
from noeta_sandbox.engines.kubernetes.images import Images
from noeta_sandbox.engines.kubernetes.inventory import CLAIMS, PODS, Inventory
from noeta_sandbox.engines.kubernetes.names import object_name, possible_names
from noeta_sandbox.engines.kubernetes.outlet import KubernetesOutlet
from noeta_sandbox.engines.kubernetes.policies import PolicyGate
from noeta_sandbox.engines.kubernetes.sighting import Sighting
from noeta_sandbox.engines.kubernetes.starts import Start
from noeta_sandbox.errors import ConfigError, EngineError, SandboxError
from noeta_sandbox.records.models import Blueprint, Record
from noeta_sandbox.settings import Settings
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.transport.cluster import Cluster, Conflict, Object
from noeta_sandbox.transport.stream import Stream, by_address

_log = logging.getLogger("noeta_sandbox")
_PLACEMENT = {
    *("storage_class", "storage_size", "nas_claim", "cpu_request", "memory_request"),
    *("pull_secrets", "node_selector", "tolerations", "pod_template"),
    *("disk_request", "network_policy"),
}
# An empty Secret. A record would not do: one that is lost must not take the files with it.
_OWNER_OF_EPHEMERAL = "noeta-ephemeral-pods"
# How often a wait for a pod looks at the clock, early on and later. That costs no request.
_FIRST_TICK, _TICK = 0.1, 1
_CONNECT_SECONDS = 2
# A pod on a node that has gone silent stays until the cluster gives that node up.
_DELETE_SECONDS = 120
_EARLIEST_SECONDS, _EARLY_SECONDS = 0.4, 3
_REPORT_SECONDS = 2


class KubernetesEngine:
    def __init__(
        self, settings: KubernetesSettings, cluster: Cluster, ledger_id: Callable[[], str]
    ) -> None:
        check_length(settings.egress)
        self._settings = settings
        self._cluster = cluster
        self._ledger_id = ledger_id
        self._gate = PolicyGate(cluster, settings.network_policy)
        self._confinement = Confinement(cluster, settings, self._gate)
        self._warned = self._ids_are_assigned = False
        self.held = Inventory(cluster, ledger_id)
        self.images = Images(settings)
        self.outlet = KubernetesOutlet(
            settings, cluster, self._confinement, self.images, self._delete_pod
        )

    @property
    def name(self) -> str:
        return names.ENGINE  # its records are in it, so no other cluster can be asked about them

    def prepare(self, blueprint: Blueprint) -> Blueprint:
        if blueprint.pids != Settings.model_fields["pids"].default and not self._warned:
            self._warned = True
            _log.warning(
                "Kubernetes has no pid limit for one pod; the kubelet's podPidsLimit holds."
            )
        image = blueprint.image or default_tag()
        placement = self._settings.model_dump(mode="json", include=_PLACEMENT)
        blueprint = blueprint.model_copy(
            update={
                "image": image,
                "image_id": image,
                "daemon_image": self.images.to_inject(image),
                "ephemeral": self._settings.ephemeral,
                "placement": placement,
            }
        )
        for volume in manifests.storage(blueprint, "")[0]:
            if name := volume.get("persistentVolumeClaim", {}).get("claimName"):
                self._require_claim(name)
        return self.outlet.pinned(blueprint)

    def shares_files(self, path: str) -> bool:
        return False

    def starts_empty(self, blueprint: Blueprint) -> bool:
        return True

    def create(self, record: Record) -> None:
        if not record.blueprint.ephemeral:
            self._cluster.ensure(CLAIMS, manifests.claim(record, self._ledger_id()))

    def start(self, record: Record) -> None:
        """One name for all of a sandbox's pods is what keeps two of them off its volume."""
        if pod := self._pod(record):
            if not has_ended(pod):
                return
            self._delete_pod(pod)
        try:
            self._make_pod(record)
        except ConfigError as error:
            if record.blueprint.user or "security context constraint" not in str(error):
                raise
            # OpenShift admits only ids from the namespace's range, and fills in those left out.
            self._ids_are_assigned = True
            self._make_pod(record)

    def stop(self, sandbox_id: str) -> None:
        if pod := self._find(PODS, sandbox_id):
            self._delete_pod(pod)

    def tidy(self, sandbox_id: str | None = None) -> None:
        if sandbox_id is not None:
            if (pod := self._find(PODS, sandbox_id)) and has_ended(pod):
                self._delete_pod(pod)
            return
        for spent in self.held.spent_pods():
            with ignoring(Conflict):
                self._cluster.delete(PODS, spent.name, uid=spent.uid)

    def remove(self, sandbox_id: str) -> None:
        self.stop(sandbox_id)
        if self._confinement.is_set_up(sandbox_id):
            for proxy in self._confinement.proxies(sandbox_id):
                self._delete_pod(proxy)
            self._confinement.take_down(sandbox_id)
        # After the pod: the claim's finalizer waits for it, and retries only slowly.
        if claim := self._find(CLAIMS, sandbox_id):
            self._cluster.delete(CLAIMS, claim["metadata"]["name"])
            self._await_end(CLAIMS, claim, "claim")

    def status(self, record: Record) -> Status:
        return self.status_with(record, self._pod(record))

    def status_with(self, record: Record, pod: Object | None) -> Status:
        if pod and not has_ended(pod):
            return Status("running", pod["metadata"]["uid"])
        cause = diagnosis.cause_of_end(pod) if pod else ""
        if record.blueprint.ephemeral:
            if not (pod and record.state == "creating"):
                return Status("missing", cause=cause)
        else:
            claim = self._cluster.get(CLAIMS, object_name(record))
            if claim is None or "deletionTimestamp" in claim["metadata"]:
                return Status("missing")
        if pod is None:
            return Status("stopped")
        ending = container_state(pod).get("terminated", {})
        finished = ending.get("finishedAt")
        stopped_at = max(0, datetime.fromisoformat(finished).timestamp()) if finished else 0
        exit_code = ending.get("exitCode", int(pod["status"]["phase"] == "Failed"))
        return Status("stopped", pod["metadata"]["uid"], exit_code, stopped_at, cause)

    def traces(self, sandbox_id: str) -> Traces:
        claim = self._find(CLAIMS, sandbox_id)
        notes = claim["metadata"].get("annotations", {}) if claim else {}
        return Traces(retain=float(notes.get(manifests.RETAIN, 0)), ephemeral=claim is None)

    def shows(self, record: Record, path: str) -> bool:
        return False  # only a pod can read a claim

    def inventory(self) -> dict[str, Phase]:
        return self.held.now(CLAIMS, PODS)

    def dial(self, record: Record, deadline: float) -> Stream:
        inside = self._cluster.is_around_us
        began, next_try = time.monotonic(), _EARLIEST_SECONDS
        with contextlib.closing(self._until_running(record, deadline)) as pods:
            for pod in pods:
                # The node reports a start up to a second late, but serves an exec at once.
                early = "nodeName" in pod["spec"] and "running" not in container_state(pod)
                waited = time.monotonic() - began
                if early and not inside and next_try <= waited < _EARLY_SECONDS:
                    next_try = 1.2 * waited  # each costs the API server a TLS handshake
                    with ignoring(ConnectionError):
                        return by_exec(self._cluster, record, deadline)
        if inside and (address := pod["status"].get("podIP")):
            # A NetworkPolicy may keep us from the address; the API server gets through anyway.
            with ignoring(OSError):
                return by_address(address, record, deadline, _CONNECT_SECONDS)
        return by_exec(self._cluster, record, deadline)

    def logs(self, record: Record, lines: int) -> str:
        # The node serves no log of a container that it has yet to report.
        with ignoring(OSError, SandboxError):
            list(self._until_running(record, time.monotonic() + _REPORT_SECONDS))
        if (pod := self._pod(record)) is None:
            return ""
        state, log = container_state(pod), None
        if state.keys() & {"running", "terminated"}:
            query = {"container": manifests.CONTAINER, "tailLines": lines, "limitBytes": 1024**2}
            log = self._cluster.request("GET", f"{PODS}/{object_name(record)}/log", query=query)
        notes = [pod["status"].get("message")]
        earlier = diagnosis.HELPERS if "waiting" in state else ()
        states = [container_state(pod, name) for name in (*earlier, manifests.CONTAINER)]
        for details in (details for one in states for details in one.values()):
            notes += [details.get("reason"), details.get("message")]
        if pod["status"]["phase"] == "Pending":
            notes += Start(self._cluster, self._settings.schedule_timeout).explanation(pod)
        return "\n".join(filter(None, [(log or b"").decode(errors="replace"), *notes]))

    def close(self) -> None:
        self.held.close()
        self._cluster.close()

    def _pod(self, record: Record) -> Object | None:
        return self._cluster.get(PODS, object_name(record))

    def _find(self, kind: str, sandbox_id: str) -> Object | None:
        found = (self._cluster.get(kind, name) for name in possible_names(sandbox_id))
        return next(filter(None, found), None)

    def _make_pod(self, record: Record) -> None:
        with_ids = bool(record.blueprint.user) or not self._ids_are_assigned
        manifest = manifests.pod(record, self._ledger_id(), with_ids=with_ids)
        metadata = manifest["metadata"]
        metadata["ownerReferences"] = [
            *(metadata.get("ownerReferences") or []),
            self._owner(record),
        ]
        if record.revision:
            metadata["annotations"] = (metadata["annotations"] or {}) | {
                REVISION: str(record.revision)
            }
        address = record.blueprint.proxy_image and self._confinement.set_up(record, manifest)
        if record.blueprint.egress == "open":
            self._gate.add_to(manifest, record)
        else:
            confine(manifest, record, address)
        self._cluster.ensure(PODS, manifest)

    def _owner(self, record: Record) -> Object:
        if not record.blueprint.ephemeral:
            if claim := self._cluster.get(CLAIMS, object_name(record)):
                return manifests.reference_to("PersistentVolumeClaim", claim)
            raise ConnectionError("its claim was deleted")
        while not (secret := self._cluster.get("secrets", _OWNER_OF_EPHEMERAL)):
            self._cluster.ensure("secrets", {"metadata": {"name": _OWNER_OF_EPHEMERAL}})
        return manifests.reference_to("Secret", secret)

    def _require_claim(self, name: str) -> None:
        if not any(self._cluster.list(CLAIMS, "", f"metadata.name={name}")):
            raise ConfigError(
                f"The claim {name!r} does not exist in the namespace {self._cluster.namespace}. "
                "Create it, or correct the mount."
            )

    def _delete_pod(self, pod: Object) -> None:
        with ignoring(Conflict):  # it has been replaced already
            self._cluster.delete(PODS, pod["metadata"]["name"], uid=pod["metadata"]["uid"])
            self._await_end(PODS, pod, "pod")

    def _await_end(self, kind: str, deleted: Object, what: str) -> None:
        name, uid = deleted["metadata"]["name"], deleted["metadata"]["uid"]
        deadline = time.monotonic() + _DELETE_SECONDS
        with Sighting(self._cluster, kind, name) as seen:
            while seen.found and seen.found["metadata"]["uid"] == uid:
                if (left := deadline - time.monotonic()) <= 0:
                    raise EngineError(
                        f"The {what} {name} is still terminating. Check its node; it is never "
                        "forced."
                    )
                seen.wait(left)

    def _until_running(self, record: Record, deadline: float) -> Generator[Object, None, None]:
        """The pod, at each change and each tick. In the last, its sandbox runs."""
        began, proxy, proxy_due = time.monotonic(), None, 0.0
        start, was_held = Start(self._cluster, self._settings.schedule_timeout), False
        with Sighting(self._cluster, PODS, object_name(record)) as seen:
            while (pod := seen.found) and not has_ended(pod):
                if record.blueprint.proxy_image and time.monotonic() >= proxy_due:
                    proxy_due = time.monotonic() + _TICK
                    if not (proxy := self._confinement.proxy(record, pod)):
                        raise ConnectionError("its proxy is gone")  # the next try makes another
                # Before the yield, since an early exec may end the wait there.
                ending = container_state(pod, manifests.GATE).get("terminated")
                if ending and was_held and record.blueprint.egress == "open":
                    self._gate.learn(ending)
                was_held = not ending
                yield pod
                if "running" in container_state(pod):
                    return
                if start.is_overlooked(pod, proxy, waited := time.monotonic() - began):
                    self._delete_pod(pod)
                    self.start(record)
                    seen.read_again()
                    proxy_due = 0
                elif (left := deadline - time.monotonic()) > _FIRST_TICK:
                    tick = _FIRST_TICK if waited < _EARLY_SECONDS else _TICK
                    seen.wait(min(tick, left - _FIRST_TICK / 2))
                else:
                    raise TimeoutError(
                        "; ".join(["its pod is still starting", *start.explanation(pod)])
                    )
        raise (pod and diagnosis.refusal_of_gate(pod)) or ConnectionError("its pod is not running")
