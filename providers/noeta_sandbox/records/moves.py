"""Every change that a record can undergo, and the states in which each is allowed.

    creating -> active <-> released        and from each of them:  destroying -> destroyed

A move is allowed in the state that it leads to, since one whose answer was lost is made again.
"""

import time
from typing import Any, NamedTuple

from noeta_sandbox.errors import LedgerError
from noeta_sandbox.records.models import Artifact, Blueprint, Event, Record, Restoring, State

_STARTED: tuple[State, ...] = ("active", "released")
_LIVING: tuple[State, ...] = ("creating", *_STARTED)
_ENDED: tuple[State, ...] = ("destroying", "destroyed")


class Move(NamedTuple):
    allowed_in: tuple[State, ...]
    kind: str
    sets: dict[str, Any]
    artifact: Artifact | None = None
    drops: tuple[str, ...] = ()

    def on(self, record: Record) -> Event:
        if record.state not in self.allowed_in:
            if record.ended:
                raise record.gone()
            raise LedgerError(
                f"Sandbox {record.id} is {record.state}, and {self.kind!r} is only for one "
                f"that is {' or '.join(self.allowed_in)}. Nothing was changed."
            )
        sets = self.sets
        if "last_used_at" in sets:  # a clock that is set back must not shorten its life
            latest = max(record.last_used_at, sets["last_used_at"])
            sets = {"stopped_at": None} | sets | {"last_used_at": latest}
        first, others = next(iter(self.drops), None), self.drops[1:]
        return Event(
            kind=self.kind, sets=sets, artifact=self.artifact, drops=first, drops_too=others
        )


def _move(allowed_in: tuple[State, ...], kind: str, /, **sets: Any) -> Move:
    return Move(allowed_in, kind, sets)


def created(record: Record) -> Move:
    sets = record.model_dump(mode="json", exclude={"version", "checkpoints"})
    return _move(("creating",), "created", **sets)


def started() -> Move:
    return _move(("creating", "active"), "started", state="active", last_used_at=time.time())


def claimed(blueprint: Blueprint, at: float, **owner: Any) -> Move:
    """`owner` is what a new record would get from the claimer: its task, `retain` and so on."""
    drawn = {"blueprint": blueprint.model_dump(mode="json"), "spec_hash": blueprint.digest()}
    return _move(
        ("active",), "claimed", pooled=False, created_at=at, last_used_at=at, **drawn, **owner
    )


def handed_over(*, promised: bool = False) -> Move:
    states = _LIVING if promised else _STARTED
    return _move(states, "handed over", pending=False, last_used_at=time.time())


def attached() -> Move:
    return _move(_STARTED, "attached", state="active", last_used_at=time.time())


def woken() -> Move:
    return _move(_STARTED, "woken", state="active", last_used_at=time.time())


def used(at: float) -> Move:
    return _move(_LIVING, "used", last_used_at=at)


def in_use() -> Move:
    return _move(_LIVING, "in use", stopped_at=None)


def stopped(at: float) -> Move:
    return _move(_LIVING, "stopped", stopped_at=at)


def released(retain: float) -> Move:
    now = time.time()
    return _move(
        _STARTED, "released", state="released", retain=retain, last_used_at=now, stopped_at=now
    )


def recovered(task_id: str, retain: float, **owner: Any) -> Move:
    ordinary = {"state": "active", "pooled": False, "pending": False, "last_used_at": time.time()}
    return _move(_LIVING, "recovered", task_id=task_id, retain=retain, **ordinary, **owner)


def previews_opened(salts: dict[str, str]) -> Move:
    return _move(_LIVING, "previews opened", preview_salts=salts)


def previews_revoked(remaining: dict[str, str]) -> Move:
    return _move(_LIVING, "previews revoked", preview_salts=remaining)


def revised(kind: str, wanted: Record) -> Move:
    """To the egress and secrets of `wanted`, an altered copy of the record."""
    sets = wanted.model_dump(mode="json", include={"blueprint", "secrets", "authority", "tags"})
    spec_hash = wanted.blueprint.digest()
    return _move(_STARTED, kind, revision=wanted.revision + 1, spec_hash=spec_hash, **sets)


def told(revision: int) -> Move:
    return _move(_LIVING, "egress applied", told=revision)


def refusals_saved(refusals: list[tuple[str, int, int, float]]) -> Move:
    return _move(_LIVING, "refusals saved", refusals=refusals)


def checkpointed(artifact: Artifact) -> Move:
    return Move(_LIVING, "checkpointed", {}, artifact=artifact)


def checkpoints_deleted(checkpoint_ids: list[str]) -> Move:
    return Move(_LIVING + _ENDED, "checkpoint deleted", {}, drops=tuple(checkpoint_ids))


def restoring(plan: Restoring) -> Move:
    return _move(_STARTED, "restoring", restoring=plan.model_dump(mode="json"))


def restored() -> Move:
    return _move(_STARTED, "restored", restoring=None)


def restore_failed() -> Move:
    return _move(_STARTED, "restore failed", restoring=None)


def destroying(reason: str) -> Move:
    end = {"state": "destroying", "reason": reason, "ended_at": time.time()}
    return _move(_LIVING, "destroying", **end, secrets={}, authority="")


def destroyed() -> Move:
    return _move(_ENDED, "destroyed", state="destroyed")
