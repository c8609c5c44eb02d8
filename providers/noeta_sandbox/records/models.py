"""What the ledger stores. These models are a released format: add fields with defaults only."""

import hashlib
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator

from noeta_sandbox.errors import SandboxGone
from noeta_sandbox_tools.wire import STATE_DIR

State = Literal["creating", "active", "released", "destroying", "destroyed"]
Reach = Literal["open", "none"] | tuple[str, ...]

#: Where a sandbox keeps its own repository of each git worktree that is bound.
REPOSITORIES = f"{STATE_DIR}/git"
LOST = "its container or volume was removed by another program"

# No task names a sandbox until `allocate` returns, so one still being created by now is litter.
_CREATION_SECONDS = 15 * 60
# `retain=0` destroys at release. This is for a host that dies, and never releases.
_UNRELEASED_SECONDS = 86400
# The reaper destroys a member of the pool that nobody has tended for this long.
_POOL_RETAIN = 600
# Added to a stored `wire`, so that a release which would wake a sandbox with an earlier `egress`
# refuses it as another version's.
_REVISED = 1000
# Only the record holds these, so what is replaced leaves the ledger.
_NOT_IN_HISTORY = ("secrets", "authority", "refusals")


class Stored(BaseModel):
    # Fields of a later release survive a write by this one.
    model_config = ConfigDict(frozen=True, extra="allow")


class Mount(Stored):
    kind: str
    source: str
    target: str
    read_only: bool


class Blueprint(Stored):
    """Everything that an engine needs to make the sandbox: spec and settings, merged."""

    image: str
    image_id: str = ""
    #: Our image, where the daemon is injected from it because `image` has none.
    daemon_image: str = ""
    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = Field(default={}, repr=False)
    user: str | None = None
    #: Whether `user` may become root.
    sudo: bool = False
    runtime: str | None = None
    #: Such as linux/amd64, where one was asked for.
    platform: str | None = None
    #: "none" with `allowed_hosts` too, so that a release which knows no list fails closed.
    egress: str = "open"
    allowed_hosts: tuple[str, ...] = ()
    #: The variables that hold placeholders. The values are in the record.
    secret_names: tuple[str, ...] = ()
    #: Our image, from which its proxy runs. Empty if it has none.
    proxy_image: str = ""
    memory: int
    cpus: float
    pids: int
    shm_size: int
    idle_timeout: float
    #: Whether the files end with the processes, so that a stop is the end.
    ephemeral: bool = False
    #: Settings that only one engine understands.
    placement: dict[str, Any] = Field(default={}, repr=False)

    @property
    def writable_copies(self) -> list[str]:
        return [m.target for m in self.mounts if m.kind == "copy" and not m.read_only]

    @property
    def reach(self) -> Reach:
        """Its `egress`, as the setting has it."""
        return self.allowed_hosts or ("open" if self.egress == "open" else "none")

    @property
    def uses_proxy(self) -> bool:
        return bool(self.allowed_hosts or (self.secret_names and self.egress == "open"))

    def reaching(self, egress: Reach) -> Self:
        mode, hosts = (egress, ()) if isinstance(egress, str) else ("none", egress)
        return self.model_copy(update={"egress": mode, "allowed_hosts": hosts})

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Artifact(Stored):
    """A checkpoint: a reference to a file that is named by its hash."""

    id: str
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    size: int
    label: str = ""
    created_at: float
    #: 1 is a tar of the workspace, and 2 a manifest.
    format: int = 1
    home: bool = False
    mark: str = ""


class Restoring(Stored):
    checkpoint: str
    #: Names this one attempt to the daemon.
    token: str
    #: What a restore puts back.
    target: Artifact | None = None
    #: Or what a revert undoes: the checkpoints before and after each step.
    steps: tuple[tuple[Artifact, Artifact | None], ...] = ()
    #: The paths that a revert leaves alone.
    spared: tuple[str, ...] = ()
    #: What it replaces. Without one, the daemon was given a whole tar.
    base: Artifact | None = None

    @property
    def needs(self) -> list[Artifact]:
        """What must be kept until it is over, even if its checkpoint is deleted."""
        ends = (end for step in self.steps for end in step)
        return list(filter(None, (self.target, self.base, *ends)))

    @property
    def home(self) -> bool:
        return any(artifact.home for artifact in self.needs)


class Tags(Stored):
    """What a sandbox is found by. No engine sees it, so it can be any text."""

    name: str = ""
    labels: dict[str, str] = {}
    #: A hash of each argument that a named sandbox was made with.
    asked: dict[str, str] = Field(default={}, repr=False)
    #: The provisioner's tenant that it belongs to. Empty for the operator's own.
    tenant: str = ""


UNTAGGED = Tags()


class Introduction(Stored):
    """Who commits in a new sandbox, as its git is told."""

    name: str
    email: str
    #: Where it has files of the host's, so that nothing is written there.
    spared: tuple[str, ...] = ()


class KeptSecret(Stored):
    value: str = Field(repr=False)
    hosts: tuple[str, ...]
    #: What stands for it in the sandbox. It outlasts a change of the value.
    placeholder: str = Field(repr=False)


class Record(Stored):
    id: str
    version: int
    state: State
    task_id: str
    key: str = Field(repr=False)
    engine: str
    wire: int
    blueprint: Blueprint
    spec_hash: str
    retain: float
    keep_history: float
    created_at: float
    last_used_at: float
    deadline: float | None = None
    ended_at: float | None = None
    reason: str = ""
    checkpoints: tuple[Artifact, ...] = ()
    restoring: Restoring | None = None
    #: It waits in the warm pool, and nobody has used it.
    pooled: bool = False
    #: Its maker's `start_timeout`: for so long, a slow creation is not a dead one.
    patience: float = 0
    #: It runs, but its maker has yet to say that it is filled and that its id has arrived.
    pending: bool = False
    #: It was given out before its start. Whoever finishes that owes its daemon this.
    promise: Introduction | None = None
    #: The id that its maker gave to the allocation, by which that is repeated or undone.
    request: str = ""
    #: Void once `last_used_at` is later.
    stopped_at: float | None = None
    tags: Tags = UNTAGGED
    #: The sandbox that it is a fork of.
    source: str = ""
    #: For each port that has preview links, what they are signed with. Dropping it revokes them.
    preview_salts: dict[str, str] = Field(default={}, repr=False)

    #: Whether it was made so that its egress and secrets can change.
    revisable: bool = False
    #: Counts those changes. Secrets that it was made with are the first.
    revision: int = 0
    #: The latest revision of which its daemon has heard.
    told: int = 0
    secrets: dict[str, KeptSecret] = Field(default={}, repr=False)
    #: The private key by which its proxy opens TLS for the secrets' hosts.
    authority: str = Field(default="", repr=False)
    #: What proxies that are gone have refused: host, port, count and the latest time.
    refusals: tuple[tuple[str, int, int, float], ...] = Field(default=(), repr=False)

    @field_serializer("wire")
    def _marked(self, wire: int) -> int:
        return wire + _REVISED * bool(self.revision)

    @field_validator("wire")
    @classmethod
    def _unmarked(cls, wire: int) -> int:
        return wire % _REVISED

    @property
    def may_have_proxy(self) -> bool:
        return self.revisable or self.blueprint.uses_proxy

    @property
    def was_copied_into(self) -> bool:
        """Whether it has files that some host could pull. A fork's copies are its own."""
        return bool(self.blueprint.writable_copies) and not self.source

    @property
    def ended(self) -> bool:
        return self.state in ("destroying", "destroyed")

    @property
    def lost(self) -> bool:
        """It ended because the engine did not show it, and not because anyone wanted that."""
        return self.state == "destroyed" and self.reason == LOST

    @property
    def needed_to_restore(self) -> set[str]:
        """The hashes of the checkpoints that an unfinished restore needs."""
        needs = self.restoring.needs if self.restoring and not self.ended else ()
        return {artifact.sha256 for artifact in needs}

    @property
    def unfinished(self) -> bool:
        return self.state == "creating" or self.pending

    @property
    def is_promised(self) -> bool:
        """A task may name it already, although it has yet to start."""
        return self.state == "creating" and self.promise is not None

    @property
    def owner_mark(self) -> str:
        """A file in each sandbox that somebody was given, which an older ledger may not know.

        It bears the id, so that an image made from the sandbox does not pass it on.
        """
        return f"{STATE_DIR}/handed-over-{self.id}"

    @property
    def has_stopped(self) -> bool:
        return self.stopped_at is not None and self.stopped_at >= self.last_used_at

    @property
    def quiet_since(self) -> float:
        return max(self.last_used_at, self.stopped_at or 0)

    @property
    def retention(self) -> float:
        """For how long after `quiet_since` the sandbox is kept."""
        if self.pooled:
            return _POOL_RETAIN
        return self.retain or (0 if self.state == "released" else _UNRELEASED_SECONDS)

    @property
    def due_at(self) -> float:
        """When the reaper should next look at it."""
        match self.state:
            case "destroying":
                return 0
            case "destroyed":
                return (self.ended_at or 0) + self.keep_history
        if self.unfinished:
            is_owed = self.is_promised and not self.pending
            given_up_at = self.created_at + self.patience + _CREATION_SECONDS
            return max(given_up_at, self.expires_at) if is_owed else given_up_at
        return 0 if self.restoring else self.expires_at

    @property
    def expires_at(self) -> float:
        return min(self.quiet_since + self.retention, self.deadline or float("inf"))

    def gone(self) -> SandboxGone:
        return SandboxGone(self.id, self.reason, moment(self.ended_at or self.last_used_at))


class Event(Stored):
    """One change to a record. Folding a sandbox's events gives its record, but for secrets."""

    kind: str
    at: float = Field(default_factory=time.time)
    sets: dict[str, Any] = Field(default={}, repr=False)
    artifact: Artifact | None = None
    #: The id of a checkpoint to forget.
    drops: str | None = None
    #: More of them. Earlier releases can read only one id in `drops`.
    drops_too: tuple[str, ...] = ()

    @field_serializer("sets")
    def _for_history(self, sets: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in sets.items() if name not in _NOT_IN_HISTORY}

    @property
    def dropped(self) -> tuple[str, ...]:
        return (self.drops, *self.drops_too) if self.drops else ()

    def apply(self, record: Record | None) -> Record:
        kept = record.checkpoints if record else ()
        if dropped := set(self.dropped):
            kept = tuple(one for one in kept if one.id not in dropped)
        changes = {
            "version": record.version + 1 if record else 1,
            "checkpoints": [*kept, self.artifact] if self.artifact else kept,
        }
        # A first event that sets these two stands for all the events that a ledger folded away.
        return Record.model_validate(dict(record or ()) | changes | self.sets)


def fold(events: Iterable[Event]) -> Record | None:
    record = None
    for event in events:
        record = event.apply(record)
    return record


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
