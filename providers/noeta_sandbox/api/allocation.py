"""A new sandbox for a task: started and filled at once, or by `lazy_start` in the background."""

import contextlib
from collections.abc import Iterator, Sequence
from secrets import token_hex

from noeta.sdk import SandboxSpec

from noeta_sandbox.api.lazy.forecast import Forecast
from noeta_sandbox.api.lazy.starts import LazyStarts
from noeta_sandbox.backends.base import Backend, undone_on_failure
from noeta_sandbox.backends.local.blueprint import checked_mounts
from noeta_sandbox.records.models import Tags
from noeta_sandbox.settings.outbound import Outbound
from noeta_sandbox.workspaces.copies import Copies
from noeta_sandbox.workspaces.endings import Endings
from noeta_sandbox.workspaces.plan import plan
from noeta_sandbox.workspaces.store import Copied

_GIVEN_UP = "its allocation was given up"


class Allocator:
    def __init__(
        self, backend: Backend, copies: Copies, endings: Endings, lazy: LazyStarts | None
    ) -> None:
        self._backend = backend
        self._copies = copies
        self._endings = endings
        self._lazy = lazy

    @contextlib.contextmanager
    def allocating(
        self,
        task_id: str,
        spec: SandboxSpec,
        checkpoint_id: str,
        exclude: Sequence[str],
        tags: Tags,
        outbound: Outbound,
    ) -> Iterator[str]:
        """Yields the sandbox's id, and destroys it if the block fails."""
        backend, outfit = self._backend, self._copies.outfit(spec)
        spec, copies = plan(outfit.spec, backend.shares_files, exclude)
        # Files that only this host can put in would be missing for good if it died first.
        if self._lazy and not (copies or checkpoint_id or outfit.has_repositories):
            promised = backend.promise(task_id, spec, outfit.introduction(), "", tags, outbound)
            with undone_on_failure(self._endings.discard, promised.sandbox_id, _GIVEN_UP):
                forecast = Forecast(checked_mounts(spec), starts_empty=promised.starts_empty)
                self._lazy.watch(backend.way_to(promised.sandbox_id).link(), task_id, forecast)
                yield promised.sandbox_id
            return
        request = token_hex(16) if copies else ""
        sandbox_id = backend.allocate(task_id, spec, checkpoint_id, request, tags, outbound)
        reason = "its files could not be copied in" if copies else _GIVEN_UP
        with undone_on_failure(self._endings.discard, sandbox_id, reason):
            self._copies.fill(Copied(sandbox_id, task_id, copies), outfit)
            if copies:
                backend.confirm(sandbox_id)
            if copies or outfit.bound:
                self._copies.sweep()
            yield sandbox_id
