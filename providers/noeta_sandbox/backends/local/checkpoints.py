"""Saving a workspace, and putting a saved one back."""

import contextlib
import hashlib
import secrets
import tempfile
import time
from collections.abc import Iterator

from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.backends.local.reconcile import Lifecycle, retrying
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.text import is_unicode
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
from noeta_sandbox.store.artifacts import Artifacts
from noeta_sandbox.store.manifest import Manifest
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes

_MAX_LABEL = 200
_DISCARD_SECONDS = 10
_MAX_DISCARDS = 100


class Checkpoints:
    def __init__(self, lifecycle: Lifecycle, links: Links, artifacts: Artifacts) -> None:
        self._lifecycle = lifecycle
        self._links = links
        self.artifacts = artifacts

    def take(self, sandbox_id: str, label: str, *, home: bool = False, mark: str = "") -> Artifact:
        if len(label) > _MAX_LABEL:
            raise CheckpointError(f"A label has at most {_MAX_LABEL} characters. Shorten it.")
        if not is_unicode(label):
            raise CheckpointError(f"The label {label!r} is not UTF-8 text. Change it.")
        self.finish_restore(self._lifecycle.usable(sandbox_id))
        return self._take(sandbox_id, label, home, mark)

    def manifest_of(self, artifact: Artifact) -> Manifest:
        objects = self.artifacts.objects
        with self.artifacts.verified(artifact.sha256) as file:
            if artifact.format == 1:
                entries = tars.take_in(objects, file)
                return Manifest({"workspace": manifest.write_pages(objects, entries)})
            file.seek(0)
            return Manifest.decoded(file.read())

    def find(self, checkpoint_id: str) -> tuple[Record, Artifact]:
        record = self._lifecycle.ledger.get(checkpoint_id.rpartition(".")[0])
        for artifact in record.checkpoints if record else ():
            if record and artifact.id == checkpoint_id:
                return record, artifact
        raise CheckpointError(
            f"There is no checkpoint {checkpoint_id!r}. List a sandbox's with `checkpoints`."
        )

    def delete(self, checkpoint_id: str) -> None:
        _, artifact = self.find(checkpoint_id)
        move = moves.checkpoint_deleted(checkpoint_id)
        retrying(lambda: self._lifecycle.commit(self.find(checkpoint_id)[0], move))
        self.artifacts.let_go([artifact.sha256])

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Artifact:
        """Returns the checkpoint of what was replaced."""
        self.finish_restore(self._lifecycle.usable(sandbox_id))
        self.find(checkpoint_id)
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

    def fill(self, sandbox_id: str, checkpoint_id: str) -> None:
        """For a sandbox that is still being created, and so has nothing to lose."""
        plan = _plan(checkpoint_id)
        self._stage(sandbox_id, plan)
        self._apply(sandbox_id, plan)

    def finish_restore(self, record: Record) -> None:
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
                        self._take(record.id, f"before restoring {plan.checkpoint}")
                    self._apply(record.id, plan)
            case _:
                self._close(record.id, plan, moves.restore_failed())

    def _commit_in_turn(self, sandbox_id: str, plan: Restoring) -> Artifact:
        """If another restore gets in first, what it leaves is what this one must save."""
        while True:
            record = self._lifecycle.usable(sandbox_id)
            if record.restoring:
                self.finish_restore(record)
                continue
            replaced = self._take(sandbox_id, f"before restoring {plan.checkpoint}")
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

    def _take(self, sandbox_id: str, label: str, home: bool = False, mark: str = "") -> Artifact:
        limit = self._lifecycle.settings.max_archive_size
        with _failing("No checkpoint was taken"), self.artifacts.incoming() as (file, keep):
            objects, found = self.artifacts.objects, Manifest({})
            roots: dict[manifest.Root, str] = {"workspace": wire.WORKSPACE, "home": "~"}
            for root in list(roots)[: 1 + home]:
                with tempfile.TemporaryFile() as tar:
                    request = routes.pack(path=roots[root])
                    replies.receive(self._links.get(sandbox_id), request, tar, limit)
                    found.roots[root] = manifest.write_pages(objects, tars.take_in(objects, tar))
            file.write(data := found.encoded())
            file.flush()
            keep(sha256 := hashlib.sha256(data).hexdigest())

            def write() -> Record:
                record = self._lifecycle.living(sandbox_id)
                artifact = Artifact(
                    id=f"{record.id}.{record.version + 1}",
                    sha256=sha256,
                    size=found.size,
                    label=label,
                    created_at=time.time(),
                    format=manifest.FORMAT,
                    home=home,
                    mark=mark,
                )
                return self._lifecycle.commit(record, moves.checkpointed(artifact))

            return retrying(write).checkpoints[-1]

    def _stage(self, sandbox_id: str, plan: Restoring) -> None:
        _, artifact = self.find(plan.checkpoint)
        with _failing("Nothing was restored"), tempfile.TemporaryFile() as file:
            objects, pages = self.artifacts.objects, self.manifest_of(artifact).roots["workspace"]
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
            _failing("The restore failed; what it replaced is in the last checkpoint"),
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


@contextlib.contextmanager
def _failing(consequence: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except OSError as error:
        raise CheckpointError(f"{consequence}: {error}") from error
