"""All of a ledger's pods and claims: listed for a call, and mirrored for the reaper."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from noeta_sandbox.engines.base import Phase
from noeta_sandbox.engines.kubernetes import diagnosis
from noeta_sandbox.engines.kubernetes.egress_manifests import REVISION, ROLE
from noeta_sandbox.engines.kubernetes.names import possible_names
from noeta_sandbox.transport.cluster import LABEL, Cluster, Object
from noeta_sandbox.transport.mirror import Mirror

PODS, CLAIMS = "pods", "persistentvolumeclaims"
_PART_OF_A_NAME = re.compile("[a-z0-9-]{1,63}")


class Held(NamedTuple):
    name: str
    uid: str
    sandbox_id: str
    runs: bool = False
    #: A pod that has ended, and has nothing more to tell.
    is_spent: bool = False


class Inventory:
    def __init__(self, cluster: Cluster, ledger_id: Callable[[], str]) -> None:
        self._cluster = cluster
        self._ledger_id = ledger_id
        self._mirrors = {kind: Mirror(cluster, kind, digest) for kind, digest in _DIGESTS.items()}

    def now(self, *kinds: str) -> dict[str, Phase]:
        return _phases(one for kind in kinds for one in self._listed(kind))

    def phase_of(self, sandbox_id: str) -> Phase:
        """The id may be anything that a user has typed."""
        names = possible_names(sandbox_id) if _PART_OF_A_NAME.fullmatch(sandbox_id) else ()
        found = (
            one
            for kind in (CLAIMS, PODS)
            for name in names
            for one in self._listed(kind, f"metadata.name={name}")
        )
        return _phases(found).get(sandbox_id, "missing")

    def lately(self) -> dict[str, Phase]:
        """Watches from its first call on."""
        for mirror in self._mirrors.values():
            mirror.follow(self._ours)
        return _phases(one for kind in (CLAIMS, PODS) for one in self._latest(kind))

    def spent_pods(self) -> list[Held]:
        """Late news will do, since the pod with this uid never runs again."""
        return [pod for pod in self._latest(PODS) if pod.is_spent]

    def close(self) -> None:
        for mirror in self._mirrors.values():
            mirror.close()

    @property
    def _ours(self) -> str:
        return f"{LABEL}ledger={self._ledger_id()}"

    def _latest(self, kind: str) -> Iterable[Held]:
        mirrored = self._mirrors[kind].lately()
        return self._listed(kind) if mirrored is None else mirrored

    def _listed(self, kind: str, fields: str = "") -> Iterable[Held]:
        return map(_DIGESTS[kind], self._cluster.list(kind, self._ours, fields))


def _phases(claims_then_pods: Iterable[Held]) -> dict[str, Phase]:
    return {
        one.sandbox_id: "running" if one.runs else "stopped"
        for one in claims_then_pods
        if one.name in possible_names(one.sandbox_id)
    }


def _named(found: Object) -> Held:
    metadata = found["metadata"]
    return Held(metadata["name"], metadata["uid"], metadata.get("labels", {}).get(f"{LABEL}id", ""))


def _pod(pod: Object) -> Held:
    if not diagnosis.has_ended(pod):
        return _named(pod)._replace(runs=True)
    labels, notes = (pod["metadata"].get(part, {}) for part in ("labels", "annotations"))
    # One that failed holds nothing, unless a proxy, and tells the next call why it did.
    is_free = pod["status"]["phase"] == "Failed" and not (ROLE in labels or REVISION in notes)
    return _named(pod)._replace(is_spent=not (is_free and diagnosis.cause_of_end(pod)))


_DIGESTS: dict[str, Callable[[Object], Held]] = {CLAIMS: _named, PODS: _pod}
