"""Many stopped sandboxes on a cluster, quickly: each has a record and a claim, but no volume."""

import contextlib
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from noeta_sandbox.engines.kubernetes import manifests
from noeta_sandbox.ledger.kubernetes import KubernetesLedger
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Event
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.transport.cluster import Cluster

CLAIMS = "persistentvolumeclaims"


@contextlib.contextmanager
def reaching(namespace, **settings):
    """Yields the namespace's cluster and its ledger, as another host has them."""
    cluster = Cluster(KubernetesSettings.load(namespace=namespace, **settings))
    with contextlib.closing(KubernetesLedger(cluster)) as ledger:
        yield cluster, ledger


def seed(namespace, like, count):
    """Copies of the real sandbox `like`, which go with the namespace. No reaper may be at work."""

    def add(_):
        sandbox_id, now = f"sb-{secrets.token_hex(6)}", time.time()
        own = {"id": sandbox_id, "task_id": sandbox_id, "key": secrets.token_urlsafe(32)}
        stopped = {"state": "released", "last_used_at": now, "stopped_at": now}
        record = model.model_copy(update=own | stopped)
        claim = manifests.claim(record, ledger_id)
        # So the cluster calls it lost, once, and does not go on looking for a volume.
        claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
        claim["spec"]["storageClassName"] = ""
        ledger.commit(record.id, 0, Event(kind="created", sets=moves.created(record).sets))
        cluster.create(CLAIMS, claim)

    with reaching(namespace) as (cluster, ledger), ThreadPoolExecutor(4) as threads:
        model, ledger_id = ledger.get(like), ledger.id
        list(threads.map(add, range(count)))
