"""Putting a checkpoint back. Once that is committed, some host will finish it."""

import contextlib
import hashlib
import secrets
import tempfile
from collections.abc import Iterator

from noeta_sandbox.backends.local.checkpoints import Checkpoints, failing
from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.backends.local.reconcile import Lifecycle
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.calls import replies
from noeta_sandbox.calls.replies import TRANSFER_SECONDS, ask
from noeta_sandbox.errors import (
    CheckpointError,
    OutcomeUnknown,
    ProtocolError,
    SandboxError,
    VersionConflict,
)
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Artifact, Record, Restoring
from noeta_sandbox.store import manifest, tars
from noeta_sandbox.store.objects import Objects
from noeta_sandbox_tools.wire import routes

_DISCARD_SECONDS = 10
_MAX_DISCARDS = 100


class Restores:
    def __init__(self, lifecycle: Lifecycle, links: Links, checkpoints: Checkpoints) -> None:
        self._lifecycle = lifecycle
        self._links = links
        self._checkpoints = checkpoints

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Artifact:
        """Returns the checkpoint of what was replaced."""
        self.finish(self._lifecycle.usable(sandbox_id))
        self._checkpoints.find(checkpoint_id)
        plan = _plan(checkpoint_id)
        self._discard_orphans(sandbox_id, plan)
        try:
            self._stage(sandbox_id, plan)
            replaced = self._commit_in_turn(sandbox_id, plan)
        except BaseException:
            with ignoring(SandboxError, OSError):
                self._discard_unless_committed(sandbox_id, [plan.token])
            raise
        # Before that commit nothing has changed. After it, someone will finish the restore.
        self._apply(sandbox_id, plan)
        return replaced

    def fill(self, sandbox_id: str, objects: Objects, content: manifest.Manifest) -> None:
        """For a sandbox that is still being created, and so has nothing to lose.

        A fork's `content` is of no checkpoint.
        """
        plan = _plan("")
        self._send(sandbox_id, plan, objects, content)
        self._apply(sandbox_id, plan)

    def finish(self, record: Record) -> None:
        if (plan := record.restoring) is None:
            return
        match self._staging(record.id, plan)["state"]:
            case "done":
                self._close(record.id, plan, moves.restored())
            case "staged":
                # The user or another host may have written since the restore's own checkpoint.
                # A failure is in the history; raised, it would keep the session from resuming.
                with ignoring(CheckpointError, ProtocolError):
                    with self._abandoned_on_failure(record.id, plan):
                        self._checkpoints.take(record.id, f"before restoring {plan.checkpoint}")
                    self._apply(record.id, plan)
            case _:
                self._close(record.id, plan, moves.restore_failed())

    def _commit_in_turn(self, sandbox_id: str, plan: Restoring) -> Artifact:
        """If another restore gets in first, what it leaves is what this one must save."""
        while True:
            record = self._lifecycle.usable(sandbox_id)
            if record.restoring:
                self.finish(record)
                continue
            replaced = self._checkpoints.take(sandbox_id, f"before restoring {plan.checkpoint}")
            if self._commit_if_first(record, plan):
                return replaced

    def _commit_if_first(self, seen: Record, plan: Restoring) -> bool:
        """Unless another restore was committed since `seen`."""
        while True:
            record = self._lifecycle.living(seen.id)
            # If there are newer events than the record by now, the commit conflicts.
            since = self._lifecycle.ledger.events(seen.id)[seen.version - record.version :]
            if any(event.sets.get("restoring") for event in since):
                return False
            with ignoring(VersionConflict):
                self._lifecycle.commit(record, moves.restoring(plan))
                return True

    def _staging(self, sandbox_id: str, plan: Restoring) -> routes.Staging:
        return ask(self._links.get(sandbox_id), routes.staging(token=plan.token), TRANSFER_SECONDS)

    def _discard_orphans(self, sandbox_id: str, plan: Restoring) -> None:
        """The record is read after their hosts have left, so none can be committed later."""
        orphans = self._staging(sandbox_id, plan).get("orphans", [])
        self._discard_unless_committed(sandbox_id, orphans[:_MAX_DISCARDS])

    def _discard_unless_committed(self, sandbox_id: str, tokens: list[str]) -> None:
        for token in tokens:
            committed = self._lifecycle.living(sandbox_id).restoring
            if not committed or committed.token != token:
                discard = routes.discard_staged(token=token)
                ask(self._links.get(sandbox_id), discard, _DISCARD_SECONDS)

    def _stage(self, sandbox_id: str, plan: Restoring) -> None:
        _, artifact = self._checkpoints.find(plan.checkpoint)
        with failing("Nothing was restored"), self._checkpoints.artifacts.opened() as objects:
            self._send(sandbox_id, plan, objects, self._checkpoints.manifest_of(artifact, objects))

    def _send(
        self, sandbox_id: str, plan: Restoring, objects: Objects, content: manifest.Manifest
    ) -> None:
        with tempfile.TemporaryFile() as file:
            pages = content.roots["workspace"]
            file.writelines(tars.give_out(objects, manifest.read_pages(objects, pages)))
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            request = routes.stage(token=plan.token, sha256=sha256)
            link = self._links.get(sandbox_id)
            ask(link, request, TRANSFER_SECONDS, lambda: replies.chunks_of(file))

    def _apply(self, sandbox_id: str, plan: Restoring) -> None:
        request = routes.apply_staged(token=plan.token)
        with (
            self._abandoned_on_failure(sandbox_id, plan),
            failing("The restore failed; what it replaced is in the last checkpoint"),
        ):
            try:
                ask(self._links.get(sandbox_id), request, TRANSFER_SECONDS)
            except OutcomeUnknown:  # its token makes this one safe to repeat
                ignored()
                ask(self._links.get(sandbox_id), request, TRANSFER_SECONDS)
            except FileNotFoundError:
                # Cut off for a moment before the commit, this host was taken to have left.
                if self._lifecycle.living(sandbox_id).restoring != plan:
                    raise
                self._stage(sandbox_id, plan)
                ask(self._links.get(sandbox_id), request, TRANSFER_SECONDS)
        self._close(sandbox_id, plan, moves.restored())

    @contextlib.contextmanager
    def _abandoned_on_failure(self, sandbox_id: str, plan: Restoring) -> Iterator[None]:
        try:
            yield
        except (CheckpointError, ProtocolError):
            self._close(sandbox_id, plan, moves.restore_failed())
            self._discard_unless_committed(sandbox_id, [plan.token])
            raise

    def _close(self, sandbox_id: str, plan: Restoring, move: moves.Move) -> None:
        while (record := self._lifecycle.living(sandbox_id)).restoring == plan:
            with ignoring(VersionConflict):
                self._lifecycle.commit(record, move)


def _plan(checkpoint_id: str) -> Restoring:
    return Restoring(checkpoint=checkpoint_id, token=secrets.token_hex(8))
