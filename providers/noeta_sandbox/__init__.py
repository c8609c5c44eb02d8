"""Sandbox providers for the Noeta SDK."""

import importlib
from typing import TYPE_CHECKING, Any

from noeta_sandbox.errors import (
    AccessDenied,
    BrowserError,
    CheckpointError,
    ClaimUnbound,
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
    QuotaExceeded,
    SandboxError,
    SandboxGone,
    SandboxTimeout,
    StaleWorker,
    StartFailed,
    Unschedulable,
    VersionConflict,
)

if TYPE_CHECKING:
    from noeta_sandbox.api.docker import DockerProvider
    from noeta_sandbox.api.sandbox import Sandbox
    from noeta_sandbox.backends.local.kubernetes import KubernetesProvider
    from noeta_sandbox.backends.remote.backend import RemoteProvider
    from noeta_sandbox.integrations.noeta.adapters import NativeBrowser, NativeExecEnv
    from noeta_sandbox.integrations.noeta.cleanup import Cleanup
    from noeta_sandbox.integrations.noeta.client import sandboxed_client
    from noeta_sandbox.integrations.noeta.fencing import fence

__all__ = [
    "AccessDenied",
    "BrowserError",
    "CheckpointError",
    "ClaimUnbound",
    "Cleanup",
    "ConfigError",
    "DockerProvider",
    "EngineError",
    "EnginePermissionDenied",
    "EngineUnavailable",
    "ImageError",
    "IncompatibleSandbox",
    "KubernetesProvider",
    "LedgerError",
    "LimitReached",
    "NativeBrowser",
    "NativeExecEnv",
    "OutcomeUnknown",
    "ProtocolError",
    "QuotaExceeded",
    "RemoteProvider",
    "Sandbox",
    "SandboxError",
    "SandboxGone",
    "SandboxTimeout",
    "StaleWorker",
    "StartFailed",
    "Unschedulable",
    "VersionConflict",
    "fence",
    "sandboxed_client",
]

# Imported on first use, so that nobody pays for an engine's library that they do not use.
_LAZY = {
    "DockerProvider": "api.docker",
    "KubernetesProvider": "backends.local.kubernetes",
    "RemoteProvider": "backends.remote.backend",
    "Sandbox": "api.sandbox",
    "Cleanup": "integrations.noeta.cleanup",
    "NativeBrowser": "integrations.noeta.adapters",
    "NativeExecEnv": "integrations.noeta.adapters",
    "fence": "integrations.noeta.fencing",
    "sandboxed_client": "integrations.noeta.client",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
