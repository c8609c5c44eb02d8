"""With `sync`, a copied folder is pushed before each turn and pulled after it."""

import logging
from collections.abc import Callable, Sequence

from noeta.sdk import Client

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.errors import SandboxError, SandboxGone
from noeta_sandbox.integrations.noeta.bindings import Bindings
from noeta_sandbox.integrations.noeta.turns import Hook
from noeta_sandbox.views import NOT_WORK, Change, Pulled, Pushed

_log = logging.getLogger("noeta_sandbox")
_MOST_NAMED = 5


class Syncer(Hook):
    """Warns, and never raises: the conversation can go on, and both sides keep their files."""

    def __init__(self, client: Client, provider: Provider) -> None:
        self._bindings = Bindings(client)
        self._provider = provider

    def before(self, task_id: str, *, is_goal: bool) -> None:
        if sandbox_id := self._bindings.used_by(task_id):
            self._sync(sandbox_id, "push", self._provider.push, "lacks edits of yours")

    def after(self, task_id: str, sandbox_id: str) -> None:
        self._sync(sandbox_id, "pull", self._provider._copies.pull, "has changes that you lack")

    def _sync(
        self, sandbox_id: str, verb: str, move: Callable[[str], Pulled | Pushed], state: str
    ) -> None:
        if not self._provider._copies.store.has(sandbox_id):
            return
        try:
            moved = move(sandbox_id)
        except SandboxGone:
            ignored()  # its task has just ended and was pulled, or the next call says so
            return
        except SandboxError as error:
            again = self._provider._command(verb, sandbox_id)
            _log.warning(
                "The %s of sandbox %s failed: %s To retry, run %s.", verb, sandbox_id, error, again
            )
            return
        for commits in moved.commits if isinstance(moved, Pulled) else ():
            if commits.count:  # else a rewind has moved the branch back
                _log.warning("Sandbox %s: %s", sandbox_id, commits)
        if left := [*moved.conflicts, *(c for c in moved.skipped if c.cause not in NOT_WORK)]:
            _log.warning(
                "Sandbox %s %s: %s. Each side keeps its version. To list them all, run %s.",
                *(sandbox_id, state, _named(left)),
                self._provider._command(verb, sandbox_id, "--dry-run"),
            )


def _named(changes: Sequence[Change]) -> str:
    named = ", ".join(f"{change.path!r} ({change.reason})" for change in changes[:_MOST_NAMED])
    return named + f" and {len(changes) - _MOST_NAMED} more" * bool(changes[_MOST_NAMED:])
