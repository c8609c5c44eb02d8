"""Errors as they travel from the provisioner to its client."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field

from noeta_sandbox import errors
from noeta_sandbox.basics.text import printable

# What a request can bring about is a 4xx, even where it was the engine that refused.
_STATUSES: dict[type[errors.SandboxError], int] = {
    errors.AccessDenied: 403,
    errors.Asleep: 409,
    errors.CheckpointError: 409,
    errors.ClaimUnbound: 424,
    errors.ConfigError: 422,
    errors.EngineError: 424,
    errors.EnginePermissionDenied: 424,
    errors.EngineUnavailable: 503,
    errors.ImageError: 424,
    errors.IncompatibleSandbox: 409,
    errors.LedgerError: 503,
    errors.LimitReached: 429,
    errors.OutcomeUnknown: 409,
    errors.ProtocolError: 424,
    errors.QuotaExceeded: 429,
    errors.SandboxError: 424,
    errors.SandboxGone: 410,
    errors.SandboxTimeout: 504,
    errors.StaleWorker: 409,
    errors.StartFailed: 424,
    errors.Unschedulable: 424,
    errors.VersionConflict: 409,
}
_CLASSES = {kind.__name__: kind for kind in _STATUSES}


class Gone(BaseModel):
    sandbox_id: str
    reason: str
    when: datetime | None


class Failure(BaseModel):
    error: str = Field(description="The name of a class in `noeta_sandbox.errors`.")
    message: str
    gone: Gone | None = None

    @classmethod
    def of(cls, error: errors.SandboxError) -> Self:
        name = next(kind.__name__ for kind in type(error).__mro__ if kind in _STATUSES)
        gone = None
        if isinstance(error, errors.SandboxGone):
            gone = Gone(sandbox_id=error.sandbox_id, reason=error.reason, when=error.when)
        message = str(error).encode(errors="backslashreplace").decode()
        return cls(error=name, message=message, gone=gone)

    @property
    def status(self) -> int:
        return _STATUSES[_CLASSES[self.error]]

    def exception(self) -> errors.SandboxError:
        if gone := self.gone:
            return errors.SandboxGone(printable(gone.sandbox_id), printable(gone.reason), gone.when)
        kind = _CLASSES.get(self.error, errors.SandboxError)
        return (errors.SandboxError if kind is errors.SandboxGone else kind)(
            printable(self.message)
        )
