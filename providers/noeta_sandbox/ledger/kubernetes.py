"""The ledger in the cluster: one Secret for each sandbox, since a record holds its key.

A write names the `resourceVersion` that it read, so the API server makes the version check. A
destroyed sandbox leaves no object of its own: its tombstone joins the latest others in one Secret.

A label selector spares the reply, but the API server still reads every Secret for it. So a process
that stays finds records in a mirror, which it proves to be current each time.
"""

import base64
import collections
import contextlib
import hashlib
import json
import logging
import random
import re
import secrets
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.errors import CheckpointError, LedgerError, VersionConflict
from noeta_sandbox.ledger import folding
from noeta_sandbox.ledger.base import keeper
from noeta_sandbox.records.models import Event, Record
from noeta_sandbox.transport.cluster import LABEL, Cluster, Conflict, Object
from noeta_sandbox.transport.mirror import Mirror

_log = logging.getLogger("noeta_sandbox")

FORMAT = "1"
_KIND = "secrets"
_SHARED = "noeta-ledger"
_SET_ASIDE = "set-aside"
# With no state, so that no release takes it for a record.
_MARKER = {"metadata": {"name": "noeta-marker", "labels": {f"{LABEL}format": FORMAT}}}
_STATE, _TASK, _DUE = f"{LABEL}state", f"{LABEL}task", f"{LABEL}due"
_CHECKPOINTS = f"{LABEL}checkpoints"
_ID = re.compile("sb-[0-9a-f]{1,32}")
# A Secret holds 1 MiB. Beyond these, the oldest events are folded into one and tombstones dropped.
MAX_EVENTS = 500
_MAX_DATA = 900 * 1024
_MAX_TOMBSTONES = 500
# The folded events hold the record a second time, and it must still be possible to end it.
_MAX_RECORD = 384 * 1024
_CACHED = 1024
# The holder of a lock only counts pods and creates one.
_LOCK_SECONDS = 60
_PAUSE = 0.05


class _Entry(NamedTuple):
    labels: dict[str, str]
    #: Or why it cannot be read.
    record: Record | str
    #: Worked out ahead, since a quota is counted under a lock.
    keeper: str | None = None


class KubernetesLedger:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._seen: collections.OrderedDict[str, Object] = collections.OrderedDict()
        self._seen_lock = forking.lock()
        self._amending = forking.lock()
        self._id = ""
        self._mirror = Mirror(cluster, _KIND, _entry, fields=f"metadata.name!={_SHARED}")

    @property
    def id(self) -> str:
        self._id = self._id or str(_load(self._shared(), "id"))
        return self._id

    def commit(self, sandbox_id: str, expected_version: int, event: Event) -> Record:
        secret = self._seen.get(sandbox_id)
        if expected_version and (secret is None or _record(secret).version != expected_version):
            secret = self._fetch(sandbox_id)
        current = _record(secret) if secret else None
        conflict = VersionConflict(
            f"Sandbox {sandbox_id} is no longer at version {expected_version}. Read it again."
        )
        if (current.version if current else 0) != expected_version:
            raise conflict
        record = event.apply(current)
        manifest = _manifest(record, [*(_events(secret) if secret else []), event])
        try:
            if secret:
                manifest["metadata"] = _merged(secret["metadata"], manifest["metadata"])
                written = self._cluster.replace(_KIND, manifest)
            else:
                written = self._cluster.create(_KIND, manifest)
        except Conflict as error:
            self._remember(sandbox_id, None)
            raise conflict from error
        self._remember(sandbox_id, written)
        if record.state == "destroyed" and not record.checkpoints:
            self._bury(record)
        return record

    def get(self, sandbox_id: str) -> Record | None:
        if not _ID.fullmatch(sandbox_id):
            return None
        if secret := self._fetch(sandbox_id):
            return _record(secret)
        shared = self._cluster.get(_KIND, _SHARED)
        tombstone = _load(shared, "tombstones").get(sandbox_id) if shared else None
        return _validated(tombstone, _SHARED) if tombstone else None

    def events(self, sandbox_id: str) -> list[Event]:
        if secret := self._fetch(sandbox_id):
            return _events(secret)
        record = self.get(sandbox_id)
        return [folding.summary(record, "destroyed", record.ended_at or 0)] if record else []

    def live(self, task_id: str | None = None) -> list[Record]:
        if task_id is None:
            return self._select(f"{_STATE}!=destroyed", lambda has: has[_STATE] != "destroyed")
        task = _digest(task_id)
        return self._select(
            f"{_STATE}!=destroyed,{_TASK}={task}",
            lambda has: has.get(_TASK) == task and has[_STATE] != "destroyed",
        )

    def kept(self) -> collections.Counter[str]:
        entries = self._entries(f"{_STATE}!=destroyed")
        return collections.Counter(one.keeper for one in entries if one.keeper is not None)

    def due(self, now: float) -> list[Record]:
        limit = int(min(now, 2**53)) + 1
        selected = self._select(
            f"{_DUE}<{limit}", lambda has: has.get(_DUE, "").isdecimal() and int(has[_DUE]) < limit
        )
        return [record for record in selected if record.due_at <= now]

    def artifacts(self) -> set[str]:
        records = self._select(
            f"{_CHECKPOINTS}=true", lambda has: has.get(_CHECKPOINTS) == "true", whole=True
        )
        named = {artifact.sha256 for record in records for artifact in record.checkpoints}
        return named.union(*(record.needed_to_restore for record in records))

    def purge(self, record: Record) -> None:
        secret = self._fetch(record.id)
        if secret and _record(secret).version == record.version:
            with ignoring(Conflict):
                self._delete(secret)
            self._remember(record.id, None)

    def set_aside(self) -> dict[str, float]:
        shared = self._shared()
        return dict(_load(shared, _SET_ASIDE)) if _SET_ASIDE in shared["data"] else {}

    def note_set_aside(self, kept_until: dict[str, float]) -> None:
        self._amend(_SET_ASIDE, lambda _: kept_until)

    def follow(self) -> None:
        self._mirror.follow(f"{LABEL}format")

    @contextlib.contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        lock = {
            "metadata": {"name": f"noeta-lock-{name}"},
            "data": {"holder": _dump(secrets.token_hex(8))},  # shows it ours after a lost reply
        }
        held_by, since = None, time.monotonic()
        wait = Wait(f"lock {name}", None, first=_PAUSE, longest=_PAUSE)
        while True:
            with ignoring(Conflict):
                ours = self._cluster.create(_KIND, lock)
                break
            # Timed by our own clock, which need not agree with the holder's.
            if theirs := self._cluster.get(_KIND, lock["metadata"]["name"]):
                if theirs["metadata"]["uid"] != held_by:
                    held_by, since = theirs["metadata"]["uid"], time.monotonic()
                elif time.monotonic() - since > _LOCK_SECONDS:
                    with ignoring(Conflict):
                        self._delete(theirs)
            wait.again("another host holds it")
        try:
            yield
        finally:
            with ignoring(Conflict):
                self._delete(ours)

    def close(self) -> None:
        self._mirror.close()
        self._cluster.close()

    def _fetch(self, sandbox_id: str) -> Object | None:
        secret = self._cluster.get(_KIND, f"noeta-{sandbox_id}")
        self._remember(sandbox_id, secret)
        return secret

    def _remember(self, sandbox_id: str, secret: Object | None) -> None:
        """A commit nearly always follows a read, and need not read again."""
        with self._seen_lock:
            self._seen.pop(sandbox_id, None)
            if secret:
                self._seen[sandbox_id] = secret
            if len(self._seen) > _CACHED:
                self._seen.popitem(last=False)

    def _select(
        self, selector: str, fits: Callable[[dict[str, str]], bool], *, whole: bool = False
    ) -> list[Record]:
        """`fits` says of a Secret's labels what `selector` does."""
        records = []
        for labels, record, _ in self._entries(selector):
            if _STATE not in labels or not fits(labels):
                continue
            if not isinstance(record, str):
                records.append(record)
            elif whole:
                raise LedgerError(record)
            else:  # one record that we cannot read must not stop work on all the others
                _log.warning("%s", record)
        return sorted(records, key=lambda record: record.created_at)

    def _entries(self, selector: str) -> list[_Entry]:
        """Those that `selector` picks, and from the mirror all others too."""
        if (mirrored := self._mirror.now(_MARKER)) is not None:
            return mirrored
        return list(map(_entry, self._cluster.list(_KIND, f"{_STATE},{selector}")))

    def _delete(self, secret: Object) -> None:
        metadata = secret["metadata"]
        self._cluster.delete(_KIND, metadata["name"], resourceVersion=metadata["resourceVersion"])

    def _shared(self) -> Object:
        while (shared := self._cluster.get(_KIND, _SHARED)) is None:
            data = {"id": _dump(secrets.token_hex(8)), "tombstones": _dump({})}
            metadata = {"name": _SHARED, "labels": {f"{LABEL}format": FORMAT}}
            with ignoring(Conflict):
                return self._cluster.create(_KIND, {"metadata": metadata, "data": data})
        return shared

    def _bury(self, record: Record) -> None:
        tombstone = record.model_dump(mode="json", exclude={"blueprint": {"env", "placement"}})
        del tombstone["refusals"]
        # The other tags can be long, and all tombstones share one Secret.
        tombstone["tags"] = {"tenant": record.tags.tenant}

        def with_it(shared: Object) -> Object:
            tombstones = [*_load(shared, "tombstones").items(), (record.id, tombstone)]
            return dict(tombstones[-_MAX_TOMBSTONES:])

        self._amend("tombstones", with_it)
        self.purge(record)

    def _amend(self, field: str, value_for: Callable[[Object], Object]) -> None:
        pause = random.uniform(0.1, 1) * _PAUSE  # so that hosts fall out of step
        wait = Wait(f"amend {field}", None, first=pause, longest=pause)
        with self._amending:
            while True:
                shared = self._shared()
                shared["data"][field] = _dump(value_for(shared))
                with ignoring(Conflict):
                    self._cluster.replace(_KIND, shared)
                    return
                wait.again("another host wrote first")


def _manifest(record: Record, events: list[Event]) -> Object:
    stored = _dump(record.model_dump(mode="json"))
    if events[-1].artifact and _size(stored) > _MAX_RECORD:
        raise CheckpointError(
            f"Sandbox {record.id} has {len(record.checkpoints) - 1} checkpoints, and its record in "
            "the cluster has room for no more. Delete some with `delete_checkpoint`."
        )
    while True:
        history = _dump([event.model_dump(mode="json") for event in events])
        fits = len(events) <= MAX_EVENTS and _size(stored) + _size(history) <= _MAX_DATA
        if fits or len(events) == 1:
            break
        half = len(events) // 2 + 1
        events = [folding.as_one(events[:half]), *events[half:]]
    labels = {
        "format": FORMAT,
        "state": record.state,
        "task": _digest(record.task_id),
        "due": str(int(record.due_at)),
        "checkpoints": str(bool(record.checkpoints or record.needed_to_restore)).lower(),
    }
    return {
        "metadata": {
            "name": f"noeta-{record.id}",
            "labels": {LABEL + name: value for name, value in labels.items()},
        },
        "data": {"record": stored, "events": history},
    }


def _merged(old: Object, new: Object) -> Object:
    """Keeps the `resourceVersion`, and what other tools have put on the object."""
    return old | {"labels": old["labels"] | new["labels"]}


def _size(encoded: str) -> int:
    return len(encoded) * 3 // 4


def _entry(secret: Object) -> _Entry:
    labels = secret["metadata"].get("labels", {})
    if _STATE not in labels:
        return _Entry(labels, "it is no record")
    try:
        record = _record(secret)
    except LedgerError as error:
        return _Entry(labels, str(error))
    return _Entry(labels, record, keeper(record))


def _record(secret: Object) -> Record:
    return _validated(_load(secret, "record"), secret["metadata"]["name"])


def _validated(document: object, name: str) -> Record:
    try:
        return Record.model_validate(document)
    except ValidationError:
        raise _damaged(name) from None  # pydantic's text would quote the key


def _events(secret: Object) -> list[Event]:
    return [Event.model_validate(event) for event in _load(secret, "events")]


def _dump(document: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(document).encode())).decode()


def _load(secret: Object, field: str) -> Any:
    name = secret["metadata"]["name"]
    if (found := secret["metadata"].get("labels", {}).get(f"{LABEL}format")) != FORMAT:
        raise LedgerError(
            f"The Secret {name} has format {found}, and this release reads {FORMAT}. "
            "Upgrade noeta-sandbox."
        )
    try:
        return json.loads(zlib.decompress(base64.b64decode(secret["data"][field])))
    except (KeyError, ValueError, zlib.error) as error:
        raise _damaged(name) from error


def _damaged(name: str) -> LedgerError:
    return LedgerError(
        f"The Secret {name} is damaged. Restore it from a backup. If you delete a sandbox's "
        "Secret, its volume is set aside, and removed after `retain`."
    )


def _digest(text: str) -> str:
    """A task's id may be any text, and a label's value may not."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:40]
