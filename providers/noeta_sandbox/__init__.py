"""Sandbox providers for the Noeta SDK."""

import importlib
from typing import TYPE_CHECKING, Any

from noeta_sandbox.errors import (
    CheckpointError,
    ConfigError,
    EngineError,
    EnginePermissionDenied,
    EngineUnavailable,
    ImageError,
    IncompatibleSandbox,
    LedgerError,
    LimitReached,
    OutcomeUnknown,
    ProtocolError,
    SandboxError,
    SandboxGone,
    SandboxTimeout,
    StartFailed,
    VersionConflict,
)

if TYPE_CHECKING:
    from noeta_sandbox.engines.docker.provider import DockerProvider

__all__ = [
    "CheckpointError",
    "ConfigError",
    "DockerProvider",
    "EngineError",
    "EnginePermissionDenied",
    "EngineUnavailable",
    "ImageError",
    "IncompatibleSandbox",
    "LedgerError",
    "LimitReached",
    "OutcomeUnknown",
    "ProtocolError",
    "SandboxError",
    "SandboxGone",
    "SandboxTimeout",
    "StartFailed",
    "VersionConflict",
]

# Imported on first use, so that nobody pays for an engine's library that they do not use.
_LAZY = {
    "DockerProvider": "engines.docker.provider",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
