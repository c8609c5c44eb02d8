"""The backend that drives an engine itself, written once for any engine and ledger."""

import builtins
import contextlib
import functools
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TypeVar

from noeta.sdk import SandboxSpec

from noeta_sandbox.backends.base import (
    Backend,
    Holder,
    Keep,
    Promised,
    Reverted,
    Step,
    Way,
    undone_on_failure,
)
from noeta_sandbox.backends.local import forks, inspection, readings, releases, reports
from noeta_sandbox.backends.local.checkpoints import Checkpoints
from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.backends.local.names import Names
from noeta_sandbox.backends.local.outbound import Outbounds
from noeta_sandbox.backends.local.pool import Pool
from noeta_sandbox.backends.local.promises import Promises
from noeta_sandbox.backends.local.reaper import Reaper
from noeta_sandbox.backends.local.reconcile import Lifecycle
from noeta_sandbox.backends.local.restores import Restores
from noeta_sandbox.backends.local.starts import Starts
from noeta_sandbox.backends.local.tenancy import OPERATOR, Viewer
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.engines.base import Engine
from noeta_sandbox.engines.lookout import Lookout
from noeta_sandbox.errors import (
    ClaimUnbound,
    ConfigError,
    EngineError,
    ImageError,
    LimitReached,
    QuotaExceeded,
    SandboxGone,
    SandboxTimeout,
    Unschedulable,
)
from noeta_sandbox.ledger.base import Ledger
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import UNTAGGED, Blueprint, Introduction, Record, Tags
from noeta_sandbox.settings import Settings
from noeta_sandbox.settings.hosts import Egress
from noeta_sandbox.settings.outbound import USUAL, Outbound, Secret
from noeta_sandbox.store.artifacts import Artifacts
from noeta_sandbox.views import (
    Checkpoint,
    Diff,
    HistoryEntry,
    Inspection,
    Reaped,
    Refusal,
    SandboxInfo,
)
from noeta_sandbox_tools import wire

T = TypeVar("T")

_MAY_PASS = (LimitReached, QuotaExceeded, Unschedulable, ClaimUnbound, ImageError, SandboxTimeout)
_NO_PREVIEWS = (
    "A preview link needs a provisioner to serve it: run `noeta-sandbox serve`, and use "
    "RemoteProvider. For an address on this machine alone, use `url`."
)


class LocalBackend(Backend):
    def __init__(
        self, settings: Settings, ledger: Ledger, engine: Engine, lookout: Lookout | None = None
    ) -> None:
        self.settings = settings
        self.ledger = ledger
        self.engine = engine
        self._lifecycle = Lifecycle(settings, ledger, engine, lookout or Lookout(engine))
        self._links = Links(self._lifecycle)
        artifacts = Artifacts(lambda: settings.state_dir / "checkpoints" / ledger.id)
        self._checkpoints = Checkpoints(self._lifecycle, self._links, artifacts)
        self._restores = Restores(self._lifecycle, self._links, self._checkpoints)
        self._reaper = Reaper(self._lifecycle, self._links, self._checkpoints, self._restores)
        self._names = Names(self._lifecycle)
        self._outbounds = Outbounds(self._lifecycle, self._links)
        self._pool = Pool(self._lifecycle, self._links)
        self._promises = Promises(self._lifecycle, self._links)
        self._starts = Starts(
            self._lifecycle,
            self._links,
            self._checkpoints,
            self._restores,
            self._names,
            self._pool,
            self._promises,
            destroy=self.destroy,
            after_each=self.reap_in_background,
        )
        self._pool.run_in_background()

    def oversee(
        self,
        admission: Callable[[str], contextlib.AbstractContextManager[object]],
        witness: Callable[[Record, Reaped], None],
    ) -> None:
        """For a provisioner's quota, and its audit of the reaper."""
        self._lifecycle.admission, self._reaper.witness = admission, witness

    def record_of(self, sandbox_id: str) -> Record | None:
        """Good only for what never changes, such as its tenant."""
        is_held = sandbox_id in self._links.ids()
        return self._links.record_of(sandbox_id) if is_held else self.ledger.get(sandbox_id)

    def patiently(self, step: Callable[[], T]) -> T:
        return self._lifecycle.patiently(step)

    def shares_files(self, path: str) -> bool:
        return self.engine.shares_files(path)

    def allocate(
        self,
        task_id: str,
        spec: SandboxSpec,
        checkpoint_id: str = "",
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> str:
        return self._starts.allocate(task_id, spec, checkpoint_id, request, tags, outbound)

    def promise(
        self,
        task_id: str,
        spec: SandboxSpec,
        introduction: Introduction,
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> Promised:
        record = self._starts.promise(task_id, spec, introduction, request, tags, outbound)
        with undone_on_failure(self.destroy, record.id, "its allocation was given up"):
            return Promised(record.id, self.engine.starts_empty(record.blueprint))

    def starts_empty(self, sandbox_id: str) -> bool:
        return self.engine.starts_empty(self._links.record_of(sandbox_id).blueprint)

    def fork(
        self,
        source_id: str,
        task_id: str,
        checkpoint_id: str = "",
        request: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> str:
        return self._starts.fork(source_id, task_id, checkpoint_id, request, labels)

    def shape_of_fork(self, source_id: str) -> Blueprint:
        return forks.blueprint_of(self._lifecycle.find(source_id))

    def holder(self, name: str, tenant: str = "") -> Holder | None:
        return self._names.holder(name, tenant)

    def renew(self, name: str, request: str, tenant: str = "") -> None:
        self._names.renew(name, request, tenant)

    def confirm(self, sandbox_id: str) -> None:
        self._starts.confirm(sandbox_id)

    def attach(self, sandbox_id: str) -> None:
        record = self._lifecycle.patiently(lambda: self._take_up(sandbox_id))
        # An error here would fail the task for good. A full house or a frozen daemon may pass,
        # so those are for each call to report.
        with ignoring(*_MAY_PASS):
            self._links.get(record.id).greet(self.settings.start_timeout)
            self._restores.finish(record)
        self.reap_in_background()

    def way_to(self, sandbox_id: str) -> Way:
        # Read now, so that no call waits for the record outside its timeout.
        record = self._links.record_of(sandbox_id)
        link = functools.partial(self._links.of, record)
        return Way(link, record.task_id, self.settings.max_archive_size)

    def was_copied_into(self, sandbox_id: str) -> bool:
        return self._links.record_of(sandbox_id).was_copied_into

    def bound_workspace(self, sandbox_id: str) -> str | None:
        mounts = self._lifecycle.find(sandbox_id).blueprint.mounts
        bound = {mount.target: mount.source for mount in mounts if mount.kind == "local-path"}
        return bound.get(wire.WORKSPACE)

    def release(self, task_id: str, keep: Keep, tenant: str = "") -> None:
        releases.release(self._lifecycle, self._links, self._promises, task_id, keep, tenant)

    def list(
        self, labels: Mapping[str, str] | None = None, viewer: Viewer = OPERATOR
    ) -> builtins.list[SandboxInfo]:
        live = {record.id: record for record in self.ledger.live()}
        records = [record for record in live.values() if viewer.sees(record) and not record.ended]
        try:
            phases = self.engine.inventory()
        except EngineError:
            if records:
                raise
            return []
        strays = self._reaper.strays
        unnamed = strays.among(phases.keys() - live) if viewer.keeps_house else []
        set_aside = [strays.describe(name, phases[name]) for name in unnamed]
        found = set_aside + [reports.info(one, phases.get(one.id, "missing")) for one in records]
        return [info for info in found if (labels or {}).items() <= info.labels.items()]

    def info(self, sandbox_id: str, viewer: Viewer = OPERATOR) -> SandboxInfo | None:
        record = self.ledger.get(sandbox_id)
        if record is None or record.ended or not viewer.sees(record):
            return None
        return reports.info(record, self.engine.status(record).phase)

    def reap(self, *, dry_run: bool, viewer: Viewer = OPERATOR) -> builtins.list[Reaped]:
        return self._reaper.reap(dry_run=dry_run, viewer=viewer)

    def prune(self, *, dry_run: bool) -> builtins.list[Reaped]:
        return self._reaper.prune(dry_run=dry_run)

    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]:
        return reports.history(self.ledger.events(self._lifecycle.find(sandbox_id).id))

    def checkpoint(
        self, sandbox_id: str, label: str, *, home: bool = False, mark: str = ""
    ) -> Checkpoint:
        self._restores.finish(self._lifecycle.usable(sandbox_id))
        return reports.checkpoint(self._checkpoints.take(sandbox_id, label, home=home, mark=mark))

    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]:
        return [reports.checkpoint(one) for one in self._lifecycle.find(sandbox_id).checkpoints]

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Checkpoint:
        self._promises.keep(sandbox_id)
        return reports.checkpoint(self._restores.restore(sandbox_id, checkpoint_id))

    def revert(
        self,
        sandbox_id: str,
        steps: Sequence[Step],
        label: str = "",
        mark: str = "",
        spared: Sequence[str] = (),
    ) -> Reverted:
        self._promises.keep(sandbox_id)
        replaced, left = self._restores.revert(sandbox_id, steps, label, mark, spared)
        # As text that JSON can carry, whatever bytes a name has.
        conflicts = [path.encode(errors="backslashreplace").decode() for path in left]
        return Reverted(replaced=reports.checkpoint(replaced), conflicts=conflicts)

    def diff(
        self,
        sandbox_id: str,
        old_id: str,
        new_id: str,
        paths: Sequence[str],
        *,
        home: bool,
        patch: bool,
    ) -> Diff:
        if not new_id:
            self._restores.finish(self._lifecycle.usable(sandbox_id))
        return readings.diff(
            self._checkpoints, sandbox_id, old_id, new_id, paths, home=home, patch=patch
        )

    def export_checkpoint(self, checkpoint_id: str) -> Generator[bytes, None, None]:
        return readings.export(self._checkpoints, checkpoint_id)

    def delete_checkpoint(self, checkpoint_id: str) -> None:
        self._checkpoints.delete(checkpoint_id)

    def delete_checkpoints(self, sandbox_id: str, checkpoint_ids: builtins.list[str]) -> None:
        self._checkpoints.delete_among(sandbox_id, checkpoint_ids)

    def close(self) -> None:
        self._promises.close()
        self._pool.close()
        self._links.drop_members()
        self._reaper.close()
        for sandbox_id in self._links.ids():
            self._links.drop(sandbox_id)
        self.engine.close()
        self.ledger.close()

    def stop(self, sandbox_id: str) -> None:
        self._promises.keep(sandbox_id)
        self._links.drop(sandbox_id)
        self._lifecycle.stop(sandbox_id)

    def destroy(self, sandbox_id: str, reason: str) -> None:
        # First: a connection closed after its container is gone leaves a pending ARP request,
        # which delays the next container at that address by up to a second.
        self._links.drop(sandbox_id)
        try:
            self._lifecycle.destroy_on_request(sandbox_id, reason)
        except SandboxGone:
            if not self._reaper.strays.include(sandbox_id):
                raise
            self._reaper.strays.remove(sandbox_id, dry_run=False)
        self._promises.outlast(sandbox_id)

    def logs(self, sandbox_id: str, lines: int) -> str:
        self._promises.keep(sandbox_id)
        return printable(self.engine.logs(self._lifecycle.living(sandbox_id), lines))

    def inspect(self, sandbox_id: str) -> Inspection:
        return inspection.inspect(self._lifecycle, self._links, sandbox_id)

    def set_egress(self, sandbox_id: str, egress: Egress) -> None:
        self._promises.keep(sandbox_id)
        self._outbounds.set_egress(sandbox_id, egress)

    def set_secret(self, sandbox_id: str, name: str, secret: Secret | None) -> None:
        self._promises.keep(sandbox_id)
        self._outbounds.set_secret(sandbox_id, name, secret)

    def refusals(self, sandbox_id: str) -> builtins.list[Refusal]:
        self._promises.keep(sandbox_id)
        return self._outbounds.refusals(sandbox_id)

    def preview(self, sandbox_id: str, port: int, seconds: float) -> str:
        raise ConfigError(_NO_PREVIEWS)

    def revoke_previews(self, sandbox_id: str, port: int | None) -> None:
        raise ConfigError(_NO_PREVIEWS)

    def reap_in_background(self) -> None:
        self._reaper.run_in_background()

    def _take_up(self, sandbox_id: str) -> Record:
        record = self._lifecycle.usable(sandbox_id)
        if record.is_promised and not record.pending:
            return self._lifecycle.update(sandbox_id, moves.used(time.time()))
        if record.unfinished:
            raise SandboxGone(sandbox_id, "its creation, or the copy into it, has not finished")
        return self._lifecycle.update(sandbox_id, moves.attached())
