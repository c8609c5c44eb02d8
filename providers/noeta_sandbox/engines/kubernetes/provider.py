"""`KubernetesProvider`: the Kubernetes engine with its ledger in the cluster."""

from typing import Any

from noeta_sandbox.engines.kubernetes.api import Cluster
from noeta_sandbox.engines.kubernetes.engine import KubernetesEngine
from noeta_sandbox.engines.kubernetes.ledger import KubernetesLedger
from noeta_sandbox.engines.kubernetes.settings import KubernetesSettings
from noeta_sandbox.lifecycle.provider import EngineProvider


class KubernetesProvider(EngineProvider):
    """Runs each session in a pod of the cluster and namespace that `kubectl` would use.

    Settings are keywords, or `NOETA_SANDBOX_*` variables: see `docs/kubernetes.md`.
    """

    def __init__(self, **settings: Any) -> None:
        loaded = KubernetesSettings.load(**settings)
        cluster = Cluster(loaded)
        ledger = KubernetesLedger(cluster)
        super().__init__(loaded, ledger, KubernetesEngine(loaded, cluster, ledger))
