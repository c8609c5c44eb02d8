"""Which evals are over. Each holds a lock while it runs, whose name its sandboxes carry."""

import contextlib
from pathlib import Path
from secrets import token_hex

from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.forking import file_lock
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.settings import Settings


class Run:
    def __init__(self) -> None:
        self.id = token_hex(8)
        self._path = _folder() / self.id
        self._held = contextlib.ExitStack()
        try:
            for folder in (self._path.parent.parent, self._path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._held.enter_context(file_lock(self._path))
        except OSError as error:
            raise ConfigError(
                f"Cannot write to {self._path.parent}: {error.strerror}. "
                "Set NOETA_SANDBOX_STATE_DIR to a folder of yours."
            ) from error

    def end(self, *, leaves_sandboxes: bool) -> None:
        """The empty file stays as proof that they are this user's."""
        self._held.close()
        if not leaves_sandboxes:
            with ignoring(OSError):
                self._path.unlink()


def are_over() -> dict[str, bool]:
    """For each run that was begun with this state folder, and may have sandboxes."""
    return {path.name: _is_free(path) for path in _folder().glob("*")}


def _is_free(path: Path) -> bool:
    try:
        with file_lock(path, wait=False):
            return True
    except BlockingIOError:
        ignored()
        return False


def _folder() -> Path:
    return Settings.load().state_dir / "inspect-runs"
