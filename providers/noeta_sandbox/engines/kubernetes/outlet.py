"""Bringing a pod that runs to its record's egress and secrets.

The pod bears the revision that is in force. That is written last, so whoever comes next finishes.
"""

import contextlib
import inspect
import logging
import time
from collections.abc import Callable

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.egress.proxy import PORT
from noeta_sandbox.engines import vaults
from noeta_sandbox.engines.asking import tell_way
from noeta_sandbox.engines.base import launch
from noeta_sandbox.engines.kubernetes import diagnosis, egress_manifests, sever
from noeta_sandbox.engines.kubernetes.diagnosis import container_state, has_ended
from noeta_sandbox.engines.kubernetes.dial import ExecChannel, by_exec
from noeta_sandbox.engines.kubernetes.egress import Confinement
from noeta_sandbox.engines.kubernetes.egress_manifests import CONFINED, REVISION, ROLE
from noeta_sandbox.engines.kubernetes.images import Images
from noeta_sandbox.engines.kubernetes.names import object_name
from noeta_sandbox.engines.kubernetes.sighting import Sighting
from noeta_sandbox.engines.kubernetes.starts import Start
from noeta_sandbox.errors import ConfigError, EngineError, SandboxError
from noeta_sandbox.records.models import Blueprint, Record
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.narrowing import beyond, joined
from noeta_sandbox.transport.cluster import LABEL, Cluster, Conflict, Object
from noeta_sandbox.transport.stream import Stream
from noeta_sandbox_tools import wire

_log = logging.getLogger("noeta_sandbox")
_PODS = "pods"
#: On a pod that got its label while it ran, until its policy has been seen to work.
_UNPROVED = f"{LABEL}unproved"
_PROOF_SECONDS = 45
_MAX_LOG = 2 * 1024**2
_LOG_LINES = 20_000


class KubernetesOutlet:
    def __init__(
        self,
        settings: KubernetesSettings,
        cluster: Cluster,
        confinement: Confinement,
        images: Images,
        delete_pod: Callable[[Object], None],
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._confinement = confinement
        self._images = images
        self._delete_pod = delete_pod

    def pinned(self, blueprint: Blueprint, *, passing: tuple[str, ...] = ()) -> Blueprint:
        """`passing` is a list that passes the namespace's rules, as the provider's own does."""
        vaults.check(blueprint, self._settings)
        hosts = (host for secret in self._settings.secrets.values() for host in secret.hosts)
        if not isinstance(own := joined(self._settings.egress, hosts), str):
            passing += own
        bounded = not passing or bool(beyond(blueprint.allowed_hosts, passing))
        is_open = blueprint.egress == "open"
        template = egress_manifests.labelled(blueprint.placement["pod_template"], not is_open)
        return blueprint.model_copy(
            update={
                "proxy_image": self._images.ours if blueprint.uses_proxy or not is_open else "",
                "placement": blueprint.placement | {"pod_template": template, "bounded": bounded},
            }
        )

    def revise(self, record: Record, wanted: Blueprint) -> Blueprint:
        before = record.blueprint
        passing = () if before.placement.get("bounded", True) else before.allowed_hosts
        pinned = self.pinned(wanted, passing=passing)
        if before.egress == "open" != wanted.egress:
            changed = record.model_copy(update={"blueprint": pinned})
            self._confinement.check(egress_manifests.as_labelled(changed))
        return pinned

    def conforms(self, record: Record) -> bool:
        if (pod := self._pod(record)) is None or not _bears(pod, record):
            return False
        return not record.blueprint.proxy_image or bool(self._confinement.proxy(record, pod))

    def conform(self, record: Record) -> None:
        pod = self._pod(record)
        if pod and not _bears(pod, record) and not self._has_begun(record, pod):
            self._delete_pod(pod)  # it is still starting, with what an earlier revision said
            pod = None
        if record.state != "creating":
            self._end_others(record, pod)
        if pod and not _bears(pod, record):
            self._bring_over(record, pod)
        elif pod and record.blueprint.proxy_image:
            self._confinement.make_proxy(record, pod)

    def address(self, record: Record) -> str:
        return f"{self._confinement.address(record)}:{PORT}"

    def log(self, record: Record) -> bytes:
        query = {
            "container": egress_manifests.PROXY,
            "tailLines": _LOG_LINES,
            "limitBytes": _MAX_LOG,
        }
        return b"".join(
            self._cluster.request("GET", f"{_PODS}/{pod['metadata']['name']}/log", query=query)
            or b""
            for pod in self._confinement.proxies(record.id)
            if container_state(pod, egress_manifests.PROXY).keys() & {"running", "terminated"}
        )

    def _pod(self, record: Record) -> Object | None:
        pod = self._cluster.get(_PODS, object_name(record))
        return pod if pod and not has_ended(pod) else None

    def _has_begun(self, record: Record, pod: Object) -> bool:
        """Its node reports a start late, by which time it may have run commands."""
        if "running" in container_state(pod):
            return True
        with ignoring(ConnectionError):
            self._dial(record).close()
            return True
        return False

    def _dial(self, record: Record) -> Stream:
        return by_exec(self._cluster, record, time.monotonic() + _PROOF_SECONDS)

    def _end_others(self, record: Record, pod: Object | None) -> None:
        """Earlier and evicted proxies, and the values that they had."""
        # A pod that is not brought over yet gets its proxy's policy anew, so none may run.
        own = pod and _bears(pod, record) and self._confinement.proxy(record, pod)
        for proxy in self._confinement.proxies(record.id):
            if not own or proxy["metadata"]["uid"] != own["metadata"]["uid"]:
                self._delete_pod(proxy)
        self._confinement.drop_vaults(record.id, but=egress_manifests.vault_name(record))

    def _bring_over(self, record: Record, pod: Object) -> None:
        blueprint, is_open = record.blueprint, record.blueprint.egress == "open"
        done = {REVISION: str(record.revision), _UNPROVED: None}
        try:
            address = ""
            if blueprint.proxy_image:
                address = self._confinement.set_up(record, egress_manifests.as_labelled(record))
            if not is_open and ROLE not in pod["metadata"]["labels"]:
                pod = self._mark(pod, CONFINED, {_UNPROVED: "true"})
            if blueprint.proxy_image:
                self._confinement.make_proxy(record, pod)
                self._await_proxy(record, pod)
            is_new = not is_open and _UNPROVED in pod["metadata"].get("annotations", {})
            verdict = self._prove(record, address) if is_new else sever.CONFINED
        except (SandboxError, OSError) as error:
            if is_open or _is_proved(pod):
                raise
            raise self._shut(record, pod, error) from error
        if verdict == sever.CONFINED:
            self._mark(pod, None if is_open else CONFINED, done)
        elif verdict == sever.UNENFORCED:
            raise self._shut(record, pod, ConfigError(diagnosis.UNENFORCED))
        else:
            doubt = EngineError("The sandbox's open connections could not be ended.")
            if record.blueprint.ephemeral:
                raise self._shut(record, pod, doubt)
            _log.warning("%s", self._shut(record, pod, doubt))

    def _shut(self, record: Record, pod: Object, error: Exception) -> SandboxError:
        """For a pod that may still have its network."""
        kind = ConfigError if isinstance(error, ConfigError) else EngineError
        if record.blueprint.ephemeral:
            return kind(
                f"{error} Sandbox {record.id} may still reach the network, as a stop would lose "
                'its files. Destroy it, or go back with set_egress("open").'
            )
        self._delete_pod(pod)
        return kind(
            f"{error} So sandbox {record.id} was stopped. It keeps its files, and wakes only with "
            'its new `egress`, or after set_egress("open").'
        )

    def _await_proxy(self, record: Record, pod: Object) -> None:
        began, start = time.monotonic(), Start(self._cluster, self._settings.schedule_timeout)
        with Sighting(self._cluster, _PODS, egress_manifests.proxy_pod_name(record, pod)) as seen:
            while (proxy := seen.found) and proxy["status"]["phase"] != "Failed":
                if "running" in container_state(proxy, egress_manifests.PROXY):
                    return
                start.is_overlooked(proxy, None, waited := time.monotonic() - began)
                if waited >= self._settings.start_timeout:
                    break
                seen.wait(1)
        raise EngineError(f"The proxy of sandbox {record.id} did not start. Check its pod.")

    def _prove(self, record: Record, address: str) -> str:
        """As the gate of a new pod does, and then ends what has kept a connection."""
        # With secrets the daemon carries connections to the other hosts, and it cannot be killed.
        with ignoring(SandboxError, OSError), contextlib.closing(self._dial(record)) as stream:
            tell_way(stream, record, self)
        python = launch(record, "relay")[:-2]
        gate = [*launch(record, "gate"), address, *map(str, egress_manifests.PORTS)]
        command = [*python, "-c", inspect.getsource(sever), address, str(wire.MANAGED_PORT), *gate]
        deadline = time.monotonic() + _PROOF_SECONDS
        with contextlib.closing(
            ExecChannel(self._cluster, object_name(record), command, deadline)
        ) as channel:
            channel.settimeout(_PROOF_SECONDS)
            said = b""
            while b"\n" not in said and len(said) < 100 and (more := channel.recv(100)):
                said += more
        return said.decode(errors="replace").strip()

    def _mark(self, pod: Object, role: str | None, notes: dict[str, str | None]) -> Object:
        """None takes a label or an annotation away."""
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        while (found := self._cluster.get(_PODS, name)) and found["metadata"]["uid"] == uid:
            for field, changes in (("labels", {ROLE: role}), ("annotations", notes)):
                merged = found["metadata"].get(field, {}) | changes
                found["metadata"][field] = {k: v for k, v in merged.items() if v is not None}
            with ignoring(Conflict):  # its node reports on it meanwhile
                return self._cluster.replace(_PODS, found)
        raise ConnectionError("its pod has ended")


def _bears(pod: Object, record: Record) -> bool:
    return bool(pod["metadata"].get("annotations", {}).get(REVISION, "0") == str(record.revision))


def _is_proved(pod: Object) -> bool:
    metadata = pod["metadata"]
    return ROLE in metadata["labels"] and _UNPROVED not in metadata.get("annotations", {})
