"""One request's work: on its tenant's holdings, within the policy, and with keys for the ways."""

import itertools
from collections.abc import Iterator

from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox.backends.base import Keep, Reverted
from noeta_sandbox.backends.remote.protocol import (
    Allocation,
    Comparison,
    Fork,
    Grant,
    LazyAllocation,
    NewCheckpoint,
    NewEgress,
    NewSecret,
    OutboundAllocation,
    Promise,
    Release,
    Reversion,
    TaggedAllocation,
    escaped,
    unescaped,
    with_names,
)
from noeta_sandbox.provisioner import audit
from noeta_sandbox.provisioner.allocations import Allocations
from noeta_sandbox.provisioner.holdings import Holdings
from noeta_sandbox.provisioner.policy import Policy
from noeta_sandbox.records.models import UNTAGGED, Introduction, Tags
from noeta_sandbox.records.tags import checked_labels, task_of
from noeta_sandbox.settings.outbound import (
    USUAL,
    Secret,
    check_secret,
    checked_egress,
    checked_outbound,
)
from noeta_sandbox.views import Checkpoint, Diff, Reaped


class Service:
    def __init__(self, own: Holdings, policy: Policy, allocations: Allocations) -> None:
        self.own = own
        self._policy = policy
        self._allocations = allocations
        #: For the audit: the sandboxes that the request is about, where its path names none.
        self.subjects: list[str] = []

    def allocate(self, request: Allocation, request_id: str = "") -> Grant:
        mounts = (MountSpec(m.source, m.target, m.mode, m.kind) for m in request.mounts)
        asked = SandboxSpec(request.image, tuple(mounts), request.resources, request.env)
        spec = self._policy.granted(asked)
        if checkpoint := request.checkpoint or "":
            self._policy.require_archives()
        tags = UNTAGGED
        if isinstance(request, TaggedAllocation):
            labels = checked_labels(request.labels)
            tags = Tags(name=request.name, labels=labels, asked=request.asked)
        outbound = USUAL
        if isinstance(request, OutboundAllocation):
            secrets = {name: Secret(**dict(one)) for name, one in request.secrets.items()}
            outbound = checked_outbound(request.egress, secrets)
        outbound = self._policy.granted_outbound(outbound)
        task_id = task_of(tags.name) if tags.name else request.task_id

        def make() -> str:
            if isinstance(request, LazyAllocation) and not (checkpoint or tags.name):
                who = Introduction(**request.committer.model_dump())
                return self.own.promise(task_id, spec, who, request_id, tags, outbound)
            return self.own.allocate(task_id, spec, checkpoint, request_id, tags, outbound)

        if not request_id:
            return self._hand_over(make())
        return self._hand_over(
            self._allocations.once(self.own, request_id, task_id, make, reuse=not checkpoint)
        )

    def promise(self, request: LazyAllocation, request_id: str) -> Promise:
        grant = self.allocate(request, request_id)
        is_empty = not request.checkpoint and self.own.starts_empty(grant.sandbox_id)
        return Promise(**dict(grant), starts_empty=is_empty)

    def fork(self, request: Fork, request_id: str) -> Grant:
        source, task_id, checkpoint = request.source, request.task_id, request.checkpoint or ""
        self.subjects = [source]
        self._policy.require_archives()
        self._policy.check_fork(self.own.shape_of_fork(source))

        def make() -> str:
            return self.own.fork(source, task_id, checkpoint, request_id, request.labels)

        return self._hand_over(
            self._allocations.once(self.own, request_id, task_id, make, reuse=False)
        )

    def undo_allocation(self, request_id: str, task_id: str) -> None:
        self.subjects = self._allocations.undo(self.own, request_id, task_id)

    def attach(self, sandbox_id: str) -> Grant:
        self.own.attach(sandbox_id)
        return self.grant(sandbox_id)

    def grant(self, sandbox_id: str) -> Grant:
        way = self.own.way_to(sandbox_id)
        return Grant(
            sandbox_id=sandbox_id,
            task_id=way.task_id,
            key=way.link().key,
            max_archive_size=way.max_archive_size,
            copied_into=self.own.was_copied_into(sandbox_id),
        )

    def release(self, request: Release) -> None:
        self.subjects = [record.id for record in self.own.of_task(request.task_id)]
        self.own.release(request.task_id, Keep(request.keep))

    def reap(self, *, dry_run: bool) -> list[Reaped]:
        done = self.own.reap(dry_run=dry_run)
        audit.write_reaped(self.own.tenant, "reap", [] if dry_run else done)
        return done

    def prune(self, *, dry_run: bool) -> list[Reaped]:
        done = self.own.prune(dry_run=dry_run)
        audit.write_reaped(self.own.tenant, "prune", [] if dry_run else done)
        return done

    def set_egress(self, sandbox_id: str, request: NewEgress) -> None:
        self._policy.check_reach(egress := checked_egress(request.egress))
        self.own.set_egress(sandbox_id, egress)

    def set_secret(self, sandbox_id: str, request: NewSecret) -> None:
        secret = Secret(**dict(request.secret)) if request.secret else None
        check_secret(request.name, secret)
        if secret:
            self._policy.check_reach(secret.hosts)
        self.own.set_secret(sandbox_id, request.name, secret)

    def checkpoint(self, sandbox_id: str, request: NewCheckpoint) -> Checkpoint:
        self._policy.require_archives()
        return self.own.checkpoint(sandbox_id, request.label, home=request.home, mark=request.mark)

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Checkpoint:
        self._policy.require_archives()
        return self.own.restore(sandbox_id, checkpoint_id)

    def revert(self, sandbox_id: str, request: Reversion) -> Reverted:
        self._policy.require_archives()
        return self.own.revert(
            sandbox_id, request.steps, request.label, request.mark, request.spared
        )

    def diff(self, sandbox_id: str, request: Comparison) -> Diff:
        self._policy.require_archives()
        old, new, paths = request.old, request.new or "", [unescaped(p) for p in request.paths]
        found = self.own.diff(sandbox_id, old, new, paths, home=request.home, patch=request.patch)
        return with_names(found, escaped)

    def export_checkpoint(self, checkpoint_id: str) -> Iterator[bytes]:
        """Begun here, while a failure can still be the reply."""
        self._policy.require_archives()
        pieces = self.own.export_checkpoint(checkpoint_id)
        return itertools.chain([next(pieces)], pieces)

    def _hand_over(self, sandbox_id: str) -> Grant:
        self.subjects = [sandbox_id]
        return self.grant(sandbox_id)
