"""What a provider needs from wherever its sandboxes run. All of it can cross HTTP."""

import builtins
import contextlib
import enum
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from noeta.sdk import SandboxSpec

from noeta_sandbox.errors import SandboxError
from noeta_sandbox.transport.link import Link
from noeta_sandbox.views import Checkpoint, HistoryEntry, Reaped, SandboxInfo

_log = logging.getLogger("noeta_sandbox")

ON_REQUEST = "it was destroyed on request"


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


class Backend(Protocol):
    """Methods that `Provider` has too mean the same, and take ids."""

    def shares_files(self, path: str) -> bool:
        """Whether the engine can mount this path of ours. If not, it must be copied in."""

    def allocate(
        self, task_id: str, spec: SandboxSpec, checkpoint_id: str = "", request: str = ""
    ) -> str:
        """The new sandbox's id. A mount of the kind `copy` is an empty folder that survives a stop.

        With a `request` id, nobody can attach to the sandbox until `confirm`.
        """

    def confirm(self, sandbox_id: str) -> None: ...

    def attach(self, sandbox_id: str) -> None: ...

    def way_to(self, sandbox_id: str) -> Way:
        """Wakes and records nothing. Raises `SandboxGone` only for an id that nobody knows."""

    def was_copied_into(self, sandbox_id: str) -> bool:
        """Whether it has files that some host could pull."""

    def release(self, task_id: str, keep: Keep) -> None: ...

    def stop(self, sandbox_id: str) -> None: ...

    def destroy(self, sandbox_id: str, reason: str) -> None:
        """Raises `SandboxGone` for an id that nobody knows."""

    def list(self) -> builtins.list[SandboxInfo]: ...

    def reap(self, *, dry_run: bool) -> builtins.list[Reaped]: ...

    def prune(self, *, dry_run: bool) -> builtins.list[Reaped]: ...

    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]: ...

    def logs(self, sandbox_id: str, lines: int) -> str: ...

    def checkpoint(self, sandbox_id: str, label: str) -> Checkpoint: ...

    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]: ...

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Checkpoint: ...

    def delete_checkpoint(self, checkpoint_id: str) -> None: ...

    def close(self) -> None:
        """Frees threads and connections. A later call makes new ones."""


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
