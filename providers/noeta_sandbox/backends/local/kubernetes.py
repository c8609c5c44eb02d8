"""The local backend on a cluster, whose images cannot be inspected before they are tried."""

from noeta.sdk import SandboxSpec

from noeta_sandbox.backends.base import Promised, introduce, undone_on_failure
from noeta_sandbox.backends.local.backend import LocalBackend
from noeta_sandbox.engines.kubernetes.diagnosis import DaemonImageMissing
from noeta_sandbox.engines.kubernetes.engine import KubernetesEngine
from noeta_sandbox.engines.kubernetes.lookout import KubernetesLookout
from noeta_sandbox.errors import StartFailed
from noeta_sandbox.ledger.kubernetes import KubernetesLedger
from noeta_sandbox.records.models import UNTAGGED, Introduction, Tags
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.outbound import USUAL, Outbound
from noeta_sandbox.transport.cluster import Cluster


class KubernetesBackend(LocalBackend):
    def __init__(self, settings: KubernetesSettings) -> None:
        self.cluster = cluster = Cluster(settings)
        ledger = KubernetesLedger(cluster)
        engine = KubernetesEngine(settings, cluster, lambda: ledger.id)
        self._images = engine.images
        self._has_daemon_image = bool(settings.daemon_image)
        super().__init__(settings, ledger, engine, KubernetesLookout(engine, cluster))

    def allocate(
        self,
        task_id: str,
        spec: SandboxSpec,
        checkpoint_id: str = "",
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> str:
        try:
            return super().allocate(task_id, spec, checkpoint_id, request, tags, outbound)
        except DaemonImageMissing as missing:
            # Whoever pushed an image that is built on ours need not have pushed ours too.
            self._images.built_on_ours.add(image := spec.image or self.settings.image)
            try:
                return super().allocate(task_id, spec, checkpoint_id, request, tags, outbound)
            except BaseException as error:
                self._images.built_on_ours.discard(image)
                if isinstance(error, StartFailed):
                    raise missing from error
                raise

    def promise(
        self,
        task_id: str,
        spec: SandboxSpec,
        introduction: Introduction,
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> Promised:
        image = spec.image or self.settings.image
        if self._has_daemon_image or not (image and self._images.to_inject(image)):
            return super().promise(task_id, spec, introduction, request, tags, outbound)
        # The second try of `allocate` makes another sandbox, so no id can be given out before.
        sandbox_id = self.allocate(task_id, spec, "", request, tags, outbound)
        with undone_on_failure(self.destroy, sandbox_id, "its allocation was given up"):
            introduce(self.way_to(sandbox_id).link(), introduction)
        return Promised(sandbox_id, starts_empty=True)
