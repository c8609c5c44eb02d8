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
    from noeta_sandbox.client.sandbox import Sandbox
    from noeta_sandbox.engines.docker.provider import DockerProvider
    from noeta_sandbox.engines.kubernetes.provider import KubernetesProvider
    from noeta_sandbox.integration.adapters import NativeBrowser, NativeExecEnv
    from noeta_sandbox.integration.cleanup import Cleanup
    from noeta_sandbox.integration.client import sandboxed_client
    from noeta_sandbox.integration.fencing import fence
    from noeta_sandbox.remote.provider import RemoteProvider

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
    "DockerProvider": "engines.docker.provider",
    "KubernetesProvider": "engines.kubernetes.provider",
    "RemoteProvider": "remote.provider",
    "Sandbox": "client.sandbox",
    "Cleanup": "integration.cleanup",
    "NativeBrowser": "integration.adapters",
    "NativeExecEnv": "integration.adapters",
    "fence": "integration.fencing",
    "sandboxed_client": "integration.client",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
