"""The backend as one tenant sees it. The API's routes have no other way to a sandbox.

A method of the backend is out of their reach until it is listed here. What is another's gets the
very error that an unknown id does, before anything is done with it.
"""

import builtins
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from noeta.sdk import SandboxSpec

from noeta_sandbox.backends.base import Holder, Keep, Reverted, Step
from noeta_sandbox.backends.local.backend import LocalBackend
from noeta_sandbox.backends.local.checkpoints import no_such_checkpoint
from noeta_sandbox.backends.local.tenancy import Viewer
from noeta_sandbox.backends.remote.protocol import checked_checkpoint_id, checked_sandbox_id
from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.provisioner.previews import Previews
from noeta_sandbox.records.models import Introduction, Record, Tags
from noeta_sandbox.settings.outbound import Outbound
from noeta_sandbox.views import Checkpoint, Diff, Reaped, SandboxInfo

P = ParamSpec("P")
T = TypeVar("T")


def _if_own(
    method: Callable[Concatenate[LocalBackend, str, P], T],
) -> Callable[Concatenate["Holdings", str, P], T]:
    """For a method whose first argument is a sandbox's id, and which takes no other id."""

    def checked(self: "Holdings", sandbox_id: str, /, *arguments: P.args, **named: P.kwargs) -> T:
        bound: Callable[Concatenate[str, P], T] = getattr(self._backend, method.__name__)
        return bound(self._sandbox(sandbox_id), *arguments, **named)

    return checked


class Holdings:
    def __init__(
        self, backend: LocalBackend, previews: Previews, tenant: str, *, keeps_house: bool
    ) -> None:
        self._backend = backend
        self._previews = previews
        self._viewer = Viewer(tenant, keeps_house)
        self.tenant = tenant

    checkpoint = _if_own(LocalBackend.checkpoint)
    checkpoints = _if_own(LocalBackend.checkpoints)
    confirm = _if_own(LocalBackend.confirm)
    #: It looks for them in that sandbox's record alone.
    delete_checkpoints = _if_own(LocalBackend.delete_checkpoints)
    destroy = _if_own(LocalBackend.destroy)
    history = _if_own(LocalBackend.history)
    inspect = _if_own(LocalBackend.inspect)
    logs = _if_own(LocalBackend.logs)
    refusals = _if_own(LocalBackend.refusals)
    set_egress = _if_own(LocalBackend.set_egress)
    set_secret = _if_own(LocalBackend.set_secret)
    shape_of_fork = _if_own(LocalBackend.shape_of_fork)
    starts_empty = _if_own(LocalBackend.starts_empty)
    stop = _if_own(LocalBackend.stop)
    was_copied_into = _if_own(LocalBackend.was_copied_into)
    way_to = _if_own(LocalBackend.way_to)

    def allocate(
        self,
        task_id: str,
        spec: SandboxSpec,
        checkpoint_id: str,
        request: str,
        tags: Tags,
        outbound: Outbound,
    ) -> str:
        tags = tags.model_copy(update={"tenant": self.tenant})
        checkpoint_id = checkpoint_id and self._checkpoint(checkpoint_id)
        return self._backend.allocate(task_id, spec, checkpoint_id, request, tags, outbound)

    def promise(
        self,
        task_id: str,
        spec: SandboxSpec,
        introduction: Introduction,
        request: str,
        tags: Tags,
        outbound: Outbound,
    ) -> str:
        tags = tags.model_copy(update={"tenant": self.tenant})
        return self._backend.promise(
            task_id, spec, introduction, request, tags, outbound
        ).sandbox_id

    def fork(
        self, source: str, task_id: str, checkpoint_id: str, request: str, labels: Mapping[str, str]
    ) -> str:
        """It belongs to its source's tenant."""
        source = self._sandbox(source)
        checkpoint_id = checkpoint_id and self._checkpoint(checkpoint_id)
        return self._backend.fork(source, task_id, checkpoint_id, request, labels)

    def attach(self, sandbox_id: str) -> None:
        """An error fails the task for good, so an outage of the ledger is waited out."""
        self._backend.attach(self._backend.patiently(lambda: self._sandbox(sandbox_id)))

    def of_task(self, task_id: str) -> builtins.list[Record]:
        live = self._backend.ledger.live(task_id)
        return [record for record in live if self._viewer.sees(record) and not record.pooled]

    def release(self, task_id: str, keep: Keep) -> None:
        self._backend.release(task_id, keep, self.tenant)

    def holder(self, name: str) -> Holder | None:
        return self._backend.holder(name, self.tenant)

    def renew(self, name: str, request: str) -> None:
        self._backend.renew(name, request, self.tenant)

    def list(self, labels: Mapping[str, str] | None = None) -> builtins.list[SandboxInfo]:
        return self._backend.list(labels, self._viewer)

    def info(self, sandbox_id: str) -> SandboxInfo | None:
        return self._backend.info(sandbox_id, self._viewer)

    def reap(self, *, dry_run: bool) -> builtins.list[Reaped]:
        return self._backend.reap(dry_run=dry_run, viewer=self._viewer)

    def prune(self, *, dry_run: bool) -> builtins.list[Reaped]:
        """What is set aside has no record to say whose it is."""
        return self._backend.prune(dry_run=dry_run) if self._viewer.keeps_house else []

    def preview(self, sandbox_id: str, port: int, seconds: float, api_url: str) -> str:
        return self._previews.link(self._sandbox(sandbox_id), port, seconds, api_url)

    def revoke_previews(self, sandbox_id: str, port: int | None) -> None:
        self._previews.revoke(self._sandbox(sandbox_id), port)

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Checkpoint:
        return self._backend.restore(self._sandbox(sandbox_id), self._checkpoint(checkpoint_id))

    def revert(
        self, sandbox_id: str, steps: Sequence[Step], label: str, mark: str, spared: Sequence[str]
    ) -> Reverted:
        own = self._sandbox(sandbox_id)
        steps = [(self._checkpoint(one), end and self._checkpoint(end)) for one, end in steps]
        return self._backend.revert(own, steps, label, mark, spared)

    def diff(
        self, sandbox_id: str, old: str, new: str, paths: Sequence[str], *, home: bool, patch: bool
    ) -> Diff:
        ids = self._sandbox(sandbox_id), self._checkpoint(old), new and self._checkpoint(new)
        return self._backend.diff(*ids, paths, home=home, patch=patch)

    def export_checkpoint(self, checkpoint_id: str) -> Generator[bytes, None, None]:
        return self._backend.export_checkpoint(self._checkpoint(checkpoint_id))

    def delete_checkpoint(self, checkpoint_id: str) -> None:
        self._backend.delete_checkpoint(self._checkpoint(checkpoint_id))

    def _sandbox(self, sandbox_id: str) -> str:
        if not self._sees(checked_sandbox_id(sandbox_id)):
            raise SandboxGone(sandbox_id, "the provisioner has no record of it")
        return sandbox_id

    def _checkpoint(self, checkpoint_id: str) -> str:
        if not self._sees(checked_checkpoint_id(checkpoint_id).rpartition(".")[0]):
            raise no_such_checkpoint(checkpoint_id)
        return checkpoint_id

    def _sees(self, sandbox_id: str) -> bool:
        return self._viewer.sees(self._backend.record_of(sandbox_id))
