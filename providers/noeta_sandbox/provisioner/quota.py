"""How many sandboxes there may be, in all and of each tenant."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator

from noeta_sandbox.errors import QuotaExceeded
from noeta_sandbox.ledger.base import Ledger


class Quota:
    def __init__(self, ledger: Ledger, total: int, limit_of: Callable[[str], int | None]) -> None:
        self._ledger = ledger
        self._total = total
        self._limit_of = limit_of
        # The ledger's lock has no queue. With these it has one waiter, and tenants take turns.
        self._turns = collections.defaultdict[str, threading.Lock](threading.Lock)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def room(self, tenant: str) -> Iterator[None]:
        """Around the one write that gives the tenant a sandbox, and nothing slower."""
        with self._turns[tenant], self._lock, self._ledger.exclusive("quota"):
            kept = self._ledger.kept()
            if (limit := self._limit_of(tenant)) is not None and kept[tenant] >= limit:
                raise QuotaExceeded(
                    f"The tenant {tenant!r} may keep at most {limit} sandboxes, running or "
                    "stopped. Destroy one, or ask the operator to raise its `max_sandboxes`."
                )
            if kept.total() >= self._total:
                raise QuotaExceeded(
                    f"The provisioner keeps at most {self._total} sandboxes, running or stopped. "
                    "Destroy one, or ask its operator to raise NOETA_SANDBOX_MAX_SANDBOXES."
                )
            yield
