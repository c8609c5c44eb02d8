"""Keeping an eye on a cluster's sandboxes, at a cost that does not grow with the stopped ones."""

from collections.abc import Generator

from noeta_sandbox.engines.base import Phase, Status
from noeta_sandbox.engines.kubernetes.diagnosis import has_ended
from noeta_sandbox.engines.kubernetes.engine import KubernetesEngine
from noeta_sandbox.engines.kubernetes.inventory import PODS
from noeta_sandbox.engines.kubernetes.names import object_name
from noeta_sandbox.engines.kubernetes.sighting import Sighting
from noeta_sandbox.engines.lookout import Lookout
from noeta_sandbox.records.models import Record
from noeta_sandbox.transport.cluster import Cluster


class KubernetesLookout(Lookout):
    _engine: KubernetesEngine

    def __init__(self, engine: KubernetesEngine, cluster: Cluster) -> None:
        super().__init__(engine)
        self._cluster = cluster

    def overview(self) -> dict[str, Phase]:
        return self._engine.held.lately()

    def running(self) -> set[str]:
        return {name for name, phase in self._engine.held.now(PODS).items() if phase == "running"}

    def phase_of(self, sandbox_id: str) -> Phase:
        return self._engine.held.phase_of(sandbox_id)

    def statuses(self, record: Record) -> Generator[Status, None, None]:
        with Sighting(self._cluster, PODS, object_name(record)) as pod:
            found = pod.found
            while True:
                yield self._engine.status_with(record, found)
                pod.wait(1)
                # The caller may force a stop, and by now the name may be a newer pod's.
                if (found := pod.found) and not has_ended(found):
                    found = self._cluster.get(PODS, object_name(record))
