"""The doctor's checks. Each returns what it saw, or raises an error that names the remedy."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from noeta_sandbox.basics.command_line import on_docker
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.cli.common import describe
from noeta_sandbox.cli.log import show_log
from noeta_sandbox.cli.prune import describe_set_aside
from noeta_sandbox.cli.trials.basics import browser, round_trip
from noeta_sandbox.cli.trials.bench import Bench, NotTried
from noeta_sandbox.cli.trials.folder import folder
from noeta_sandbox.cli.trials.limits import limits, memory
from noeta_sandbox.cli.trials.separation import separation
from noeta_sandbox.cli.trials.wake import wake
from noeta_sandbox.egress.proxy import check_length
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.api import connect, translated
from noeta_sandbox.errors import (
    ConfigError,
    EnginePermissionDenied,
    EngineUnavailable,
    SandboxError,
)
from noeta_sandbox.settings import DockerSettings, variables
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.remote import RemoteSettings
from noeta_sandbox.settings.variables import provider_name

_SETTINGS: dict[str, type[DockerSettings | KubernetesSettings | RemoteSettings]] = {
    "docker": DockerSettings,
    "kubernetes": KubernetesSettings,
    "remote": RemoteSettings,
}

_Status = Literal["ok", "failed", "skipped"]
#: A name, the check, and the names of those that must have passed.
_Check = tuple[str, Callable[[], str], list[str]]


@dataclass(frozen=True)
class Finding:
    name: str
    status: _Status
    detail: str


def examine() -> Generator[Finding, None, None]:
    """Closing it destroys its sandboxes."""
    show_log()
    # Each check loads the settings, and the first one reports what they would all log.
    log = logging.getLogger("noeta_sandbox.settings")
    log.disabled = True
    try:
        with Bench() as bench:
            yield from _run(_checks(bench))
    finally:
        log.disabled = False


def _checks(bench: Bench) -> list[_Check]:
    engine: list[_Check] = [
        ("engine", _engine, []),
        ("permission", _permission, ["engine"]),
        ("image", _image, ["settings", "permission"]),
    ]
    usable, ready = "permission", "image"
    with ignoring(ConfigError):  # which the first check reports
        if provider_name() != "docker":
            engine = [("engine", lambda: _provider(bench), ["settings"])]
            usable = ready = "engine"
        if provider_name() == "kubernetes":
            engine.append(("watch", _watch, ["engine"]))
    started = ["round trip"]
    return [
        ("settings", _settings, []),
        ("state folder", _state_folder, ["settings"]),
        *engine,
        ("set aside", lambda: _set_aside(bench), ["state folder", usable]),
        ("round trip", lambda: round_trip(bench), ["state folder", ready]),
        ("browser", lambda: browser(bench), started),
        ("limits", lambda: limits(bench), started),
        ("folder", lambda: folder(bench, _state_dir()), started),
        ("separation", lambda: separation(bench), started),
        # Last, since these may end the sandbox that they use.
        ("wake", lambda: wake(bench), started),
        ("memory", lambda: memory(bench), started),
    ]


def _run(checks: list[_Check]) -> Iterator[Finding]:
    """Skips those that need one that did not pass."""
    passed: set[str] = set()
    for name, check, needs in checks:
        if missing := [need for need in needs if need not in passed]:
            yield Finding(name, "skipped", f"needs {' and '.join(missing)}")
            continue
        try:
            detail = check()
        except (SandboxError, OSError) as error:
            status: _Status = "skipped" if isinstance(error, NotTried) else "failed"
            yield Finding(name, status, describe(error))
        else:
            passed.add(name)
            yield Finding(name, "ok", printable(detail))


def _settings() -> str:
    settings = _SETTINGS[provider_name()].load()
    if not isinstance(settings, RemoteSettings):
        check_length(settings.egress)
    given = sorted(settings.model_fields_set)
    found = f"from the environment: {', '.join(given)}" if given else "all defaults"
    doubts = " ".join(settings.doubts(variables.read()))
    return f"{found}. Warning: {doubts}" if doubts else found


def _state_dir() -> Path:
    return _SETTINGS[provider_name()].load().state_dir


def _state_folder() -> str:
    path = _state_dir()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {path}: {error.strerror}. "
            "Set NOETA_SANDBOX_STATE_DIR to a folder of yours."
        ) from error
    return str(path)


def _provider(bench: Bench) -> str:
    bench.provider.list()
    return "the provisioner answers" if provider_name() == "remote" else "the cluster answers"


def _watch() -> str:
    from noeta_sandbox.transport.cluster import ADD_WATCH, WATCHED, Cluster

    with contextlib.closing(Cluster(KubernetesSettings.load())) as cluster:
        for kind in WATCHED:
            fields = "metadata.name=noeta-doctor"
            version = next(cluster.pages(kind, "", fields))["metadata"]["resourceVersion"]
            try:
                cluster.watch(kind, "", fields, version).close()
            except EnginePermissionDenied:
                ignored()
                return f"Warning: this account may not watch {kind}. {ADD_WATCH}"
            except EngineUnavailable as error:
                return f"Warning: {error} All works, but polls. Check any proxy on the way."
    return "the cluster tells of changes"


def _engine() -> str:
    with ignoring(EnginePermissionDenied), connect() as api, translated("ask Docker's version"):
        version = api.version()
        parts = [part["Name"] for part in version.get("Components") or []]
        name = "Podman" if "Podman Engine" in parts else "Docker"
        return f"{name} {version['Version']} on {version['Os']}/{version['Arch']}"
    return "Docker's socket exists"


def _permission() -> str:
    with connect() as api, translated("list containers"):
        api.containers(limit=1)
    return "this user may use Docker"


def _image() -> str:
    settings = DockerSettings.load()
    with connect() as api:
        if image.find(api, name := settings.image or image.our_tag(api, settings)):
            return name
    if settings.image:
        raise SandboxError(f"The engine does not have {name}. Run `docker pull {name}`.")
    raise SandboxError(f"{name} is not built yet. Run {on_docker('build')}.")


def _set_aside(bench: Bench) -> str:
    return describe_set_aside(bench.provider) or "nothing"
