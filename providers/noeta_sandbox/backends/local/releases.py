"""A task's end: its sandboxes stop, and are kept or destroyed."""

import logging

from noeta_sandbox.backends.base import Keep
from noeta_sandbox.backends.local.links import Drained, Links
from noeta_sandbox.backends.local.promises import Promises
from noeta_sandbox.backends.local.reconcile import RELEASED, Lifecycle, loss_of
from noeta_sandbox.backends.local.tenancy import Viewer
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import surviving
from noeta_sandbox.errors import SandboxGone, VersionConflict
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Record
from noeta_sandbox.settings import DEFAULT_RETAIN

_log = logging.getLogger("noeta_sandbox")


def release(
    lifecycle: Lifecycle, links: Links, promises: Promises, task_id: str, keep: Keep, tenant: str
) -> None:
    records = list(filter(Viewer(tenant, keeps_house=False).sees, lifecycle.ledger.live(task_id)))
    copied = [record for record in records if record.was_copied_into]
    # Of several, the caller may have compared only those that its own machine made.
    unknown = copied if keep is Keep.IF_COPIED_INTO or len(copied) > 1 else []
    for record in records:
        # A conflict means that another host has taken the sandbox up since.
        with ignoring(SandboxGone, VersionConflict):
            is_kept = keep is Keep.YES or record in unknown
            if record.is_promised and not record.pending:
                with surviving(f"Sandbox {record.id} is left to its idle timeout"):
                    promises.keep(record.id)
                record = lifecycle.find(record.id)
            _release_one(lifecycle, links, record, is_kept)


def _release_one(lifecycle: Lifecycle, links: Links, record: Record, keep: bool) -> None:
    if record.ended:
        lifecycle.reconcile(record, awake=False)
        return
    if record.unfinished:
        return  # its `allocate` is still at work, or has died and left it to the reaper
    lifecycle.require_engine(record)
    stated = "retain" in lifecycle.settings.model_fields_set
    retain = lifecycle.settings.retain if stated else record.retain
    retain = retain or keep * DEFAULT_RETAIN
    if (record.state, record.retain) != ("released", retain):
        record = lifecycle.update(record.id, moves.released(retain))
    if keep and record.blueprint.ephemeral:
        return  # it keeps its files only by running, until its idle timeout
    if links.drain(record, releasing=True) is Drained.IN_USE:
        if record.has_stopped and retain:
            lifecycle.commit(record, moves.in_use())
        _log.info("Sandbox %s is in use, and will stop when that ends.", record.id)
    elif not retain or record.blueprint.ephemeral:
        lifecycle.destroy_unchanged(record, loss_of(record) if retain else RELEASED)
    else:
        lifecycle.engine.tidy(record.id)
