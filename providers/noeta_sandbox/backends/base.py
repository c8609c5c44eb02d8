"""What a provider needs from wherever its sandboxes run. All of it can cross HTTP."""

import builtins
import contextlib
import enum
import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from noeta.sdk import SandboxSpec
from pydantic import BaseModel

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.replies import ask
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.records.models import UNTAGGED, Introduction, Tags
from noeta_sandbox.settings.hosts import Egress
from noeta_sandbox.settings.outbound import USUAL, Outbound, Secret
from noeta_sandbox.transport.link import Link
from noeta_sandbox.views import (
    Checkpoint,
    Diff,
    HistoryEntry,
    Inspection,
    Reaped,
    Refusal,
    SandboxInfo,
)
from noeta_sandbox_tools.wire import routes

_log = logging.getLogger("noeta_sandbox")

ON_REQUEST = "it was destroyed on request"
#: An unfinished sandbox loses its name once its maker has been silent for so long.
LEASE_SECONDS = 20
_INTRODUCTION_SECONDS = 5


class Keep(enum.Enum):
    """Whether a released sandbox holds the only copy of something, so that `retain=0` must wait."""

    YES = True
    NO = False
    #: For a host that cannot tell: whatever was copied in counts as changed.
    IF_COPIED_INTO = None


class Way(NamedTuple):
    """The way into one sandbox."""

    #: A function, since a forked child needs a link of its own.
    link: Callable[[], Link]
    task_id: str
    max_archive_size: int


class Promised(NamedTuple):
    sandbox_id: str
    #: Whether `/workspace` is sure to be empty where nothing is mounted.
    starts_empty: bool


#: The ids of the checkpoints before and after some work. None is the next step's start, or now.
Step = tuple[str, str | None]


class Reverted(BaseModel):
    #: What was there before.
    replaced: Checkpoint
    #: What others changed too, and keeps their change: `/workspace/a`, `~/b`, or a whole `.git`.
    conflicts: list[str]


class Holder(BaseModel):
    """The sandbox that has a name."""

    sandbox_id: str
    #: False while it is being made or filled.
    ready: bool
    tags: Tags


class Backend(Protocol):
    """Methods that `Provider` has too mean the same, and take ids."""

    def shares_files(self, path: str) -> bool:
        """Whether the engine can mount this path of ours. If not, it must be copied in."""

    def allocate(
        self,
        task_id: str,
        spec: SandboxSpec,
        checkpoint_id: str = "",
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> str:
        """The new sandbox's id. A mount of the kind `copy` is an empty folder that survives a stop.

        With a `request` id, nobody can attach to the sandbox until `confirm`. A name needs one,
        and the task that it stands for. If the name is taken, this raises `VersionConflict`.
        """

    def promise(
        self,
        task_id: str,
        spec: SandboxSpec,
        introduction: Introduction,
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> Promised:
        """As `allocate` and then `introduce`, but it may return once the record is committed.

        Calls wait for the start. If that fails, they raise `SandboxGone` with the cause.
        """

    def fork(
        self,
        source_id: str,
        task_id: str,
        checkpoint_id: str = "",
        request: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """As `allocate`, in the source's shape. Without a checkpoint, with its files of now."""

    def holder(self, name: str) -> Holder | None:
        """Clears away an unfinished sandbox whose maker has fallen silent."""

    def renew(self, name: str, request: str) -> None:
        """The maker's word that it is still at work on this allocation."""

    def confirm(self, sandbox_id: str) -> None: ...

    def attach(self, sandbox_id: str) -> None: ...

    def way_to(self, sandbox_id: str) -> Way:
        """Wakes and records nothing. Raises `SandboxGone` only for an id that nobody knows."""

    def was_copied_into(self, sandbox_id: str) -> bool:
        """Whether it has files that some host could pull."""

    def bound_workspace(self, sandbox_id: str) -> str | None:
        """The folder of ours that is its workspace, or was until it was destroyed."""

    def release(self, task_id: str, keep: Keep) -> None: ...

    def stop(self, sandbox_id: str) -> None: ...

    def destroy(self, sandbox_id: str, reason: str) -> None:
        """Raises `SandboxGone` for an id that nobody knows."""

    def list(self, labels: Mapping[str, str] | None = None) -> builtins.list[SandboxInfo]: ...

    def info(self, sandbox_id: str) -> SandboxInfo | None:
        """Its entry in `list`, at a cost that the others do not add to. None if it is set aside."""

    def reap(self, *, dry_run: bool) -> builtins.list[Reaped]: ...

    def prune(self, *, dry_run: bool) -> builtins.list[Reaped]: ...

    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]: ...

    def logs(self, sandbox_id: str, lines: int) -> str: ...

    def inspect(self, sandbox_id: str) -> Inspection: ...

    def set_egress(self, sandbox_id: str, egress: Egress) -> None: ...

    def set_secret(self, sandbox_id: str, name: str, secret: Secret | None) -> None: ...

    def refusals(self, sandbox_id: str) -> builtins.list[Refusal]: ...

    def preview(self, sandbox_id: str, port: int, seconds: float) -> str: ...

    def revoke_previews(self, sandbox_id: str, port: int | None) -> None: ...

    def checkpoint(
        self, sandbox_id: str, label: str, *, home: bool = False, mark: str = ""
    ) -> Checkpoint: ...

    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]: ...

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Checkpoint: ...

    def revert(
        self,
        sandbox_id: str,
        steps: Sequence[Step],
        label: str = "",
        mark: str = "",
        spared: Sequence[str] = (),
    ) -> Reverted:
        """Undoes what changed within the steps, which are in the order of time, and nothing else.

        `label` and `mark` are for the checkpoint of what it replaces. The `spared` paths stay as
        they are. They are written as conflicts are, and a last `/` means all of a folder.
        """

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
        """Without `new_id`, against the sandbox's files. Each path begins with `.` or `~`."""

    def export_checkpoint(self, checkpoint_id: str) -> Generator[bytes, None, None]:
        """A tar, in pieces."""

    def delete_checkpoint(self, checkpoint_id: str) -> None: ...

    def delete_checkpoints(self, sandbox_id: str, checkpoint_ids: builtins.list[str]) -> None:
        """In one commit. Those that the sandbox does not have are passed over."""

    def close(self) -> None:
        """Frees threads and connections. A later call makes new ones."""


def introduce(link: Link, who: Introduction) -> None:
    request = routes.git_defaults(name=who.name, email=who.email, spared=list(who.spared))
    with ignoring(SandboxError):  # an image with an older daemon is still of use
        ask(link, request, _INTRODUCTION_SECONDS)


@contextlib.contextmanager
def undone_on_failure(
    destroy: Callable[[str, str], None], sandbox_id: str, reason: str
) -> Iterator[None]:
    try:
        yield
    except BaseException:
        try:
            destroy(sandbox_id, reason)
        except SandboxError as error:
            _log.warning("Sandbox %s is left for the reaper: %s", sandbox_id, error)
        raise
