"""What a provider tells its user about sandboxes. None of it holds a key or an environment."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

#: Begins the detail of a first history entry, for a sandbox with files that could be pulled.
COPIED_IN = "copied in: "
#: The reason for which something is set aside.
UNNAMED = "no record names it"

Cause = Literal["", "cache", "error"]


@dataclass(frozen=True)
class SandboxInfo:
    sandbox_id: str
    task_id: str
    #: `creating`, `running`, `stopped`, `missing`, `warm` in the pool, or `set-aside`.
    state: str
    image: str
    created_at: datetime
    last_used_at: datetime
    expires_at: datetime


@dataclass(frozen=True)
class Checkpoint:
    checkpoint_id: str
    sandbox_id: str
    sha256: str
    size: int
    label: str
    created_at: datetime


@dataclass(frozen=True)
class HistoryEntry:
    version: int
    at: datetime
    kind: str
    detail: str


@dataclass(frozen=True)
class Reaped:
    #: A sandbox's id, or a file's path.
    subject: str
    #: `destroyed`, `restored`, `forgotten`, `swept`, `set aside`, `recovered` or `failed`.
    action: str
    reason: str


@dataclass(frozen=True)
class Change:
    #: On the host.
    path: str
    #: What the sandbox did, or what an undo does: `added`, `modified` or `deleted`.
    action: str
    #: Why it was not applied.
    reason: str = ""
    #: For a skipped change: `cache` if it is nobody's work, `error` if another try may bring it.
    cause: Cause = ""


@dataclass(frozen=True)
class Pulled:
    applied: tuple[Change, ...] = ()
    #: Changed on both sides. The host's side is untouched.
    conflicts: tuple[Change, ...] = ()
    skipped: tuple[Change, ...] = ()

    def __add__(self, other: "Pulled") -> "Pulled":
        return Pulled(
            self.applied + other.applied,
            self.conflicts + other.conflicts,
            self.skipped + other.skipped,
        )
