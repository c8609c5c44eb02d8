"""Making a sandbox, new or as a fork, and giving it out only once it is whole."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping

from noeta.sdk import SandboxSpec

from noeta_sandbox.backends.base import introduce, undone_on_failure
from noeta_sandbox.backends.local import forks
from noeta_sandbox.backends.local.blueprint import draw
from noeta_sandbox.backends.local.checkpoints import Checkpoints, failing
from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.backends.local.names import Names
from noeta_sandbox.backends.local.pool import Pool
from noeta_sandbox.backends.local.promises import Promises
from noeta_sandbox.backends.local.reconcile import Lifecycle
from noeta_sandbox.backends.local.restores import Restores
from noeta_sandbox.basics.waiting import Workers
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Blueprint, Introduction, Record, Tags
from noeta_sandbox.records.tags import checked_labels
from noeta_sandbox.settings.outbound import Outbound
from noeta_sandbox.store.manifest import Manifest
from noeta_sandbox.store.objects import Objects
from noeta_sandbox.store.spool import spooling
from noeta_sandbox_tools import wire


class Starts:
    def __init__(
        self,
        lifecycle: Lifecycle,
        links: Links,
        checkpoints: Checkpoints,
        restores: Restores,
        names: Names,
        pool: Pool,
        promises: Promises,
        *,
        destroy: Callable[[str, str], None],
        after_each: Callable[[], None],
    ) -> None:
        self._lifecycle = lifecycle
        self._links = links
        self._checkpoints = checkpoints
        self._restores = restores
        self._names = names
        self._pool = pool
        self._promises = promises
        self._destroy = destroy
        self._after_each = after_each

    def allocate(
        self,
        task_id: str,
        spec: SandboxSpec,
        checkpoint_id: str,
        request: str,
        tags: Tags,
        outbound: Outbound,
    ) -> str:
        blueprint = draw(spec, self._lifecycle.settings, outbound)
        if checkpoint_id:
            owner, _ = self._checkpoints.find(checkpoint_id)
            if any(mount.target == wire.WORKSPACE for mount in blueprint.mounts):
                raise ConfigError(
                    "A new sandbox takes its workspace from a checkpoint or from a mount, not "
                    "both. To replace what is in the mount, allocate first and then `restore`."
                )
        prepared = self._lifecycle.engine.prepare(blueprint)
        pending = bool(request or checkpoint_id)
        with self._names.taking(tags.name, tags.tenant):
            record = self._pool.claim(
                task_id, prepared, request=request, pending=pending, tags=tags.model_dump()
            ) or self._lifecycle.begin(
                task_id, prepared, request=request, tags=tags, secrets=outbound.secrets
            )
        with undone_on_failure(self._destroy, record.id, "it failed to start"):
            self._await_daemon(record)
            if checkpoint_id:
                with self._store(owner, "Nothing was restored") as objects:
                    self._restores.fill(record.id, objects, self._saved(checkpoint_id, objects))
            return self._complete(record, blueprint)

    def promise(
        self,
        task_id: str,
        spec: SandboxSpec,
        introduction: Introduction,
        request: str,
        tags: Tags,
        outbound: Outbound,
    ) -> Record:
        blueprint = draw(spec, self._lifecycle.settings, outbound)
        prepared = self._lifecycle.engine.prepare(blueprint)
        record = self._pool.claim(
            task_id, prepared, request=request, pending=bool(request), tags=tags.model_dump()
        ) or self._lifecycle.begin(
            task_id,
            prepared,
            request=request,
            tags=tags,
            secrets=outbound.secrets,
            promise=introduction,
        )
        with undone_on_failure(self._destroy, record.id, "it failed to start"):
            if record.is_promised:
                note = functools.partial(self._pool.note_cold_start, blueprint, prepared)
                self._promises.begin(record, then=note)
                self._after_each()
            else:  # it came from the pool
                introduce(self._links.of(record), introduction)
                self._complete(record, blueprint)
        return record

    def fork(
        self,
        source_id: str,
        task_id: str,
        checkpoint_id: str,
        request: str,
        labels: Mapping[str, str] | None,
    ) -> str:
        source = self._lifecycle.find(source_id)
        if checkpoint_id:
            self._checkpoints.find_in(self._checkpoints.store_of(source), checkpoint_id)
        else:
            self._restores.finish(self._lifecycle.usable(source_id))
        self._lifecycle.require_engine(source)
        blueprint = forks.blueprint_of(source)
        labels = checked_labels({**source.tags.labels, **(labels or {})})
        tags = Tags(labels=labels, tenant=source.tags.tenant)
        record = self._pool.claim(
            task_id,
            blueprint,
            request=request,
            pending=True,
            tags=tags.model_dump(),
            source=source_id,
        ) or self._lifecycle.begin(
            task_id, blueprint, request=request, tags=tags, source=source_id, secrets=source.secrets
        )
        with undone_on_failure(self._destroy, record.id, "it failed to start"):
            starting = Workers(1).submit(functools.partial(self._await_daemon, record))
            try:
                with self._store(source, "No fork was made") as objects:
                    if checkpoint_id:
                        content = self._saved(checkpoint_id, objects)
                    else:
                        content = self._checkpoints.present(source_id, objects, home=True)
                    others = forks.not_in(objects, content, blueprint)
                    starting.result()
                    self._restores.fill(record.id, objects, content)
            finally:
                starting.exception()  # a start that went on would outlive the undoing
            forks.carry_over(
                self._links, source, record, others, self._lifecycle.settings.max_archive_size
            )
            return self._complete(record, blueprint)

    def confirm(self, sandbox_id: str) -> None:
        if (record := self._lifecycle.living(sandbox_id)).pending:
            self._give_out(record)

    @contextlib.contextmanager
    def _store(self, owner: Record, consequence: str) -> Iterator[Objects]:
        with (
            failing(consequence),
            self._checkpoints.store_of(owner).opened() as store,
            spooling(store) as objects,
        ):
            yield objects

    def _saved(self, checkpoint_id: str, objects: Objects) -> Manifest:
        return self._checkpoints.manifest_of(self._checkpoints.find(checkpoint_id)[1], objects)

    def _complete(self, record: Record, asked: Blueprint) -> str:
        if record.state == "creating":
            self._lifecycle.update(record.id, moves.started())
            self._pool.note_cold_start(asked, record.blueprint)
        if not record.request:
            self._give_out(record)
        self._after_each()
        return record.id

    def _await_daemon(self, record: Record) -> None:
        if record.state != "creating":
            return  # it came from the pool
        with self._lifecycle.first_answer(record):
            self._links.await_first_start(record)

    def _give_out(self, record: Record) -> None:
        if record.pending:
            move = moves.handed_over(promised=record.is_promised)
            record = self._lifecycle.update(record.id, move)
        if not record.is_promised:  # or else its start does this
            self._links.mark_owned(record)
