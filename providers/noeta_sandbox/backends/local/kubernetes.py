"""`KubernetesProvider`: the Kubernetes engine with its ledger in the cluster."""

from typing import Any

from noeta.sdk import SandboxHandle, SandboxSpec

from noeta_sandbox.backends.local.backend import EngineProvider
from noeta_sandbox.engines.kubernetes.diagnosis import DaemonImageMissing
from noeta_sandbox.engines.kubernetes.engine import KubernetesEngine
from noeta_sandbox.errors import StartFailed
from noeta_sandbox.ledger.kubernetes import KubernetesLedger
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.transport.cluster import Cluster
from noeta_sandbox.views import Checkpoint


class KubernetesProvider(EngineProvider):
    """Runs each session in a pod of the cluster and namespace that `kubectl` would use.

    Settings are keywords, or `NOETA_SANDBOX_*` variables: see `docs/kubernetes.md`.
    """

    def __init__(self, **settings: Any) -> None:
        loaded = KubernetesSettings.load(**settings)
        cluster = Cluster(loaded)
        ledger = KubernetesLedger(cluster)
        engine = KubernetesEngine(loaded, cluster, lambda: ledger.id)
        self._images = engine.images
        super().__init__(loaded, ledger, engine)

    def _allocate(
        self,
        root_task_id: str,
        spec: SandboxSpec,
        checkpoint: Checkpoint | str | None,
        request: str = "",
    ) -> SandboxHandle:
        try:
            return super()._allocate(root_task_id, spec, checkpoint, request)
        except DaemonImageMissing as missing:
            # Whoever pushed an image that is built on ours need not have pushed ours too.
            self._images.built_on_ours.add(image := spec.image or self._settings.image)
            try:
                return super()._allocate(root_task_id, spec, checkpoint, request)
            except BaseException as error:
                self._images.built_on_ours.discard(image)
                if isinstance(error, StartFailed):
                    raise missing from error
                raise
