"""What a provider tells its user about sandboxes. None of it holds a key or an environment."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

#: Begins the detail of a first history entry, for a sandbox with files that could be pulled.
COPIED_IN = "copied in: "
#: The reason for which something is set aside.
UNNAMED = "no record names it"

Cause = Literal["", "cache", "excluded", "error"]
#: A change that is skipped for one of these keeps no sandbox.
NOT_WORK = ("cache", "excluded")


@dataclass(frozen=True)
class SandboxInfo:
    """One sandbox, as `Provider.list` found it."""

    sandbox_id: str
    """What the provider's methods take."""
    task_id: str
    """The task that it was allocated for."""
    state: str
    """`creating`, `running`, `stopped`, `missing`, `warm` in the pool, or `set-aside`."""
    image: str
    """The name of the image that it runs."""
    created_at: datetime
    """When it was made."""
    last_used_at: datetime
    """When its use was last recorded."""
    expires_at: datetime
    """When it will be destroyed, unless a use puts that off."""
    name: str = ""
    """The name that `open` made it under, if any."""
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    """The labels that it was made with."""
    self_contained: bool = False
    """Whether it has no writable folder or volume of yours, mounted or copied."""


@dataclass(frozen=True)
class Checkpoint:
    """A saved `/workspace`, to restore or to start a new sandbox from."""

    checkpoint_id: str
    """Accepted wherever a checkpoint is."""
    sandbox_id: str
    """The sandbox that it was taken from."""
    sha256: str
    """A hash of all that it holds: equal checkpoints have the same."""
    size: int
    """The size of its files, in bytes. Checkpoints share the disk space of equal files."""
    label: str
    """The text that it was saved with."""
    created_at: datetime
    """When it was taken."""
    home: bool = False
    """Whether it holds `$HOME` too."""
    mark: str = ""
    """For one that `sandboxed_client` took, the turn or call that it belongs to."""


@dataclass(frozen=True)
class Difference:
    """One path that a diff found changed."""

    path: str
    """From `/workspace`, or beginning with `~/`. The sandbox chose it, so print it with `repr`."""
    action: str
    """`added`, `modified` or `deleted`."""
    kind: str
    """What it is, or was before it was deleted: `file`, `folder`, `link` or `fifo`."""
    size: int
    """A file's, in bytes."""
    old_mode: int
    """As in `os.stat`: the type and the permissions. 0 if it was added."""
    new_mode: int
    """The same afterwards. 0 if it was deleted."""
    target: str = ""
    """Where a link points."""
    omitted: str = ""
    """Why the patch lacks it, if one was asked for."""


@dataclass(frozen=True)
class Diff:
    """What changed between two checkpoints, or since one."""

    changes: tuple[Difference, ...] = ()
    """By path, each folder before its content."""
    patch: str = field(default="", repr=False)
    """For `git apply`, if it was asked for. It is safe to print."""


@dataclass(frozen=True)
class HistoryEntry:
    """One thing that happened to a sandbox."""

    version: int
    """Its number among the sandbox's events, from 1."""
    at: datetime
    """When it happened."""
    kind: str
    """What happened, such as `started`."""
    detail: str
    """More about it, for people to read."""


@dataclass(frozen=True)
class Job:
    """A background command, as it was when the call returned."""

    id: str
    """Accepted wherever a job is."""
    command: str
    """Its text, or the start of a long one."""
    status: Literal["running", "exited", "killed"]
    """Whether it still runs, and if not, how it ended."""
    exit_code: int | None
    """None while it runs."""


@dataclass(frozen=True)
class LoggedCommand:
    """One command that a sandbox has run, or is running. The sandbox wrote it down itself."""

    command: str
    """Its text. Print it with `repr`."""
    started_at: datetime
    """When it began."""
    seconds: float | None
    """How long it ran. None while it runs, or if the sandbox ended before it did."""
    exit_code: int | None
    """None while it runs, or if the sandbox ended before it did."""
    task_id: str
    """The task that ran it: a subagent's own where that is known, or else the sandbox's."""
    status: Literal["running", "exited", "timed-out", "killed", "cut-off"] = "exited"
    """`cut-off` if the sandbox stopped or crashed under it, or its terminal was closed."""
    kind: Literal["run", "job", "terminal"] = "run"
    """Whether it was waited for, started in the background, or typed."""
    output: bytes = field(default=b"", repr=False)
    """The last 8 KiB of both streams, as they came."""
    output_size: int = 0
    """How many bytes it has printed in all."""
    id: int = 0
    """Unique in its sandbox, and higher for a later command."""


@dataclass(frozen=True)
class Refusal:
    """Requests to one host and port that a sandbox's proxy refused."""

    host: str
    """The sandbox chose it."""
    port: int
    """The port that was asked for."""
    count: int
    """How many there were."""
    last_at: datetime
    """When the latest was."""


@dataclass(frozen=True)
class Limits:
    """What a sandbox was made with."""

    memory: int
    """In bytes."""
    cpus: float
    """How many CPUs it may keep busy."""
    pids: int
    """How many processes and threads it may have."""
    shm_size: int
    """The size of `/dev/shm`, in bytes."""
    idle_timeout: float
    """It stops after so many seconds without use."""
    sudo: bool
    """Whether its commands may become root."""


@dataclass(frozen=True)
class Usage:
    """What a running sandbox uses, by its own account."""

    memory: int
    """In bytes, without the cache of files that it has not read lately."""
    cpus: float
    """How many CPUs it kept busy over the last quarter of a second."""
    cpu_seconds: float
    """Since it last started or woke."""
    processes: int
    """With the daemon."""
    disk_free: int | None
    """The bytes left on the disk of `/workspace`, which others may share."""


@dataclass(frozen=True)
class Mounted:
    """A folder or file of yours that a sandbox has."""

    target: str
    """Its path in the sandbox."""
    kind: str
    """`copy` for one that was copied in, or else the mount's kind, such as `local-path`."""
    source: str
    """The path or volume. Empty for a copy, whose source only the host that made it knows."""
    read_only: bool
    """Whether the sandbox's changes are kept from it."""


@dataclass(frozen=True)
class Inspection:
    """One sandbox whole, as `Provider.inspect` found it."""

    info: SandboxInfo
    """What `list` tells of it."""
    limits: Limits
    """What it may use."""
    mounts: tuple[Mounted, ...] = ()
    """What it has of yours."""
    egress: str | tuple[str, ...] = "open"
    """`open`, `none`, or the hosts that it may reach."""
    secrets: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """Each secret's name, and the hosts that get its value."""
    checkpoints: tuple[Checkpoint, ...] = ()
    """Oldest first."""
    usage: Usage | None = None
    """None if the sandbox could not be asked."""
    jobs: tuple[Job, ...] = ()
    """Those that run, and the last 32 that have ended."""
    ports: tuple[int, ...] = ()
    """The TCP ports on which its programs listen."""
    unknown_because: str = ""
    """Why there is no `usage`, and so no `jobs` or `ports`, such as "it is not running"."""


@dataclass(frozen=True)
class Reaped:
    """One thing that `reap`, `prune` or `prune_images` did, or would do."""

    subject: str
    """A sandbox's id, a file's path, or the name of an image or a volume."""
    action: str
    """`destroyed`, `restored`, `forgotten`, `swept`, `set aside`, `recovered` or `failed`.
    For an image or a volume, `freed` or `kept`."""
    reason: str
    """Why, for people to read."""
    size: int = 0
    """The bytes that an image or a volume has freed."""


@dataclass(frozen=True)
class Change:
    """One path that a pull or a push found changed."""

    path: str
    """On the host."""
    action: str
    """What the other side did, or what an undo does: `added`, `modified` or `deleted`."""
    reason: str = ""
    """Why it was not applied."""
    cause: Cause = ""
    """Why it was skipped: `cache`, `excluded`, or `error` if another try may bring it."""


@dataclass(frozen=True)
class Commits:
    """A branch of the sandbox's that a pull brought to your repository."""

    repository: str
    """Its folder on the host."""
    ref: str
    """Where the commits are, such as `refs/noeta/SANDBOX/heads/main`."""
    tip: str
    """The id of the last of them."""
    count: int
    """How many of them no branch of yours has."""
    command: str
    """A shell command that takes them, given that the pulled files are in the folder already."""

    def __str__(self) -> str:
        are = "1 new commit is" if self.count == 1 else f"{self.count} new commits are"
        return f"{are} at {self.ref}. To take that, run `{self.command}`."


@dataclass(frozen=True)
class Pulled:
    """What a pull did to your folders, or would do."""

    applied: tuple[Change, ...] = ()
    """Now in your folders."""
    conflicts: tuple[Change, ...] = ()
    """Changed on both sides. The host's side is untouched."""
    skipped: tuple[Change, ...] = ()
    """Left in the sandbox, each with its reason."""
    commits: tuple[Commits, ...] = ()
    """Now under `refs/noeta/`. No branch of yours has moved."""

    def __add__(self, other: "Pulled") -> "Pulled":
        return Pulled(
            self.applied + other.applied,
            self.conflicts + other.conflicts,
            self.skipped + other.skipped,
            self.commits + other.commits,
        )


@dataclass(frozen=True)
class Pushed:
    """What a push did to the sandbox's copies of your folders, or would do."""

    applied: tuple[Change, ...] = ()
    """Now in the sandbox."""
    conflicts: tuple[Change, ...] = ()
    """Changed on both sides. The sandbox's side is untouched."""
    skipped: tuple[Change, ...] = ()
    """Not sent, each with its reason."""

    def __add__(self, other: "Pushed") -> "Pushed":
        return Pushed(
            self.applied + other.applied,
            self.conflicts + other.conflicts,
            self.skipped + other.skipped,
        )
