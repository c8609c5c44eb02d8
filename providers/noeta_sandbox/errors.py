"""The error tree. Library errors are translated into it at the boundary, and keep their cause."""

from datetime import datetime


class SandboxError(Exception):
    """Base of every error that this package raises."""


class ConfigError(SandboxError, ValueError):
    """A setting, spec or argument cannot be used. Nothing was created."""


class EngineError(SandboxError):
    """The container engine refused a request."""


class EngineUnavailable(EngineError):
    """The container engine does not answer."""


class EnginePermissionDenied(EngineError):
    """This user may not use the container engine, or lacks a permission in the cluster."""


class Unschedulable(EngineError):
    """No node of the cluster can take the sandbox's pod."""


class ClaimUnbound(EngineError):
    """A volume claim of the sandbox has no volume."""


class QuotaExceeded(EngineError):
    """A quota of the namespace, or of the provisioner, is used up."""


class AccessDenied(SandboxError):
    """The provisioner refused the token, or does not allow what was asked for."""


class ImageError(SandboxError):
    """An image could not be found, pulled or built."""


class StartFailed(SandboxError):
    """The sandbox's daemon died at start, or never answered."""


class LimitReached(SandboxError):
    """As many sandboxes are running as `max_running` allows."""


class IncompatibleSandbox(SandboxError):
    """The sandbox's daemon is too old for the call, or speaks another wire version."""


class SandboxGone(SandboxError):
    """The sandbox no longer exists."""

    def __init__(self, sandbox_id: str, reason: str, when: datetime | None = None) -> None:
        super().__init__(sandbox_id, reason, when)
        self.sandbox_id = sandbox_id
        """Which sandbox."""
        self.reason = reason
        """Why it ended."""
        self.when = when
        """When it ended, or None if no record says."""

    def __str__(self) -> str:
        since = f" since {self.when:%Y-%m-%d %H:%M:%S %Z}" if self.when else ""
        option = ', or let a conversation go on with sandboxed_client(on_gone="replace")'
        remedy = f"Start a new session{option if self.when else ''}."
        return f"Sandbox {self.sandbox_id} is gone{since}: {self.reason}. {remedy}"


class Asleep(SandboxError):
    """The sandbox is stopped, and the call was one that must not wake it."""


class LedgerError(SandboxError):
    """The ledger cannot be opened, read or written."""


class VersionConflict(LedgerError):
    """Someone else changed the record since it was read. Nothing was written."""


class CheckpointError(SandboxError):
    """A checkpoint could not be taken, found or restored."""


class ProtocolError(SandboxError):
    """What came out of the sandbox is not a valid reply."""


class SandboxTimeout(SandboxError, TimeoutError):
    """The sandbox did not answer in time. What it was asked to do may still be running."""


class OutcomeUnknown(SandboxError):
    """The daemon died during an operation, which may or may not have taken effect."""


class StaleWorker(SandboxError):
    """Another worker has taken this task over, so the sandbox refuses this one."""

    def __str__(self) -> str:
        return "Refused: this worker has lost its lease, and another has taken the task over."


class BrowserError(SandboxError, OSError):
    """The page or the browser refused an action. The message says what to do."""
