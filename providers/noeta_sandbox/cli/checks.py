"""The doctor's checks. Each returns what it saw, or raises an error that names the remedy."""

import logging
import posixpath
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import httpx
from noeta.sdk import SandboxSpec

from noeta_sandbox.basics.command_line import on_docker
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.cli.common import open_provider, provider_name
from noeta_sandbox.cli.log import show_log
from noeta_sandbox.cli.prune import describe_set_aside
from noeta_sandbox.egress.proxy import check_length
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.api import connect, translated
from noeta_sandbox.errors import ConfigError, EnginePermissionDenied, SandboxError
from noeta_sandbox.settings import DockerSettings, variables
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.remote import RemoteSettings
from noeta_sandbox_tools.wire import ADDED_BROWSER, routes

# The keys of `docker info` that say whether the kernel's controllers are usable.
_LIMITS = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "process"}
_SETTINGS: dict[str, type[DockerSettings | KubernetesSettings | RemoteSettings]] = {
    "docker": DockerSettings,
    "kubernetes": KubernetesSettings,
    "remote": RemoteSettings,
}
# Debian dates a package's files by its release. The daemon prefers the first folder.
_CHROMIUM_FOLDERS = (f"{posixpath.dirname(ADDED_BROWSER)}/chromium", "/usr/lib/chromium")
_CHROMIUM_FILE = "headless_lib_data.pak"
_CHROMIUM_DAYS = 30

#: A name, the check, and the names of those that must have passed.
_Check = tuple[str, Callable[[], str], list[str]]


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str


def examine() -> Iterator[Finding]:
    show_log()
    # Each check loads the settings, and the first one reports what they would all log.
    log = logging.getLogger("noeta_sandbox.settings")
    log.disabled = True
    try:
        yield from _run(_checks())
    finally:
        log.disabled = False


def _checks() -> list[_Check]:
    common: list[_Check] = [
        ("settings", _settings, []),
        ("state folder", _state_folder, ["settings"]),
    ]
    with ignoring(ConfigError):  # which the first check reports
        if provider_name() != "docker":
            return [
                *common,
                ("engine", _provider, ["settings"]),
                ("set aside", _set_aside, ["state folder", "engine"]),
                ("round trip", _round_trip, ["state folder", "engine"]),
                ("browser", _browser, ["round trip"]),
            ]
    return [
        *common,
        ("engine", _engine, []),
        ("permission", _permission, ["engine"]),
        ("limits", _limits, ["permission"]),
        ("image", _image, ["settings", "permission"]),
        ("set aside", _set_aside, ["state folder", "permission"]),
        ("round trip", _round_trip, ["state folder", "image"]),
        ("browser", _browser, ["round trip"]),
        ("separation", _separation, ["round trip"]),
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
        except SandboxError as error:
            yield Finding(name, "failed", str(error))
        else:
            passed.add(name)
            yield Finding(name, "ok", detail)


def _settings() -> str:
    settings = _SETTINGS[provider_name()].load()
    if not isinstance(settings, RemoteSettings):
        check_length(settings.egress)
    given = sorted(settings.model_fields_set)
    found = f"from the environment: {', '.join(given)}" if given else "all defaults"
    doubts = " ".join(settings.doubts(variables.read()))
    return f"{found}. Warning: {doubts}" if doubts else found


def _state_folder() -> str:
    folder = _SETTINGS[provider_name()].load().state_dir
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {folder}: {error.strerror}. "
            "Set NOETA_SANDBOX_STATE_DIR to a folder of yours."
        ) from error
    return str(folder)


def _provider() -> str:
    with open_provider() as provider:
        provider.list()
    return "the provisioner answers" if provider_name() == "remote" else "the cluster answers"


def _engine() -> str:
    with ignoring(EnginePermissionDenied), connect() as api, translated("ask Docker's version"):
        version = api.version()
        return f"Docker {version['Version']} on {version['Os']}/{version['Arch']}"
    return "Docker's socket exists"


def _permission() -> str:
    with connect() as api, translated("list containers"):
        api.containers(limit=1)
    return "this user may use Docker"


def _limits() -> str:
    with connect() as api, translated("ask what Docker supports"):
        info = api.info()
    if lacking := [limit for key, limit in _LIMITS.items() if not info.get(key)]:
        raise SandboxError(
            f"Docker cannot enforce {' or '.join(lacking)} limits. Enable those cgroup "
            "controllers; rootless Docker needs cgroup v2, with them delegated to this user."
        )
    return "memory, CPU and process limits are enforced"


def _image() -> str:
    name = DockerSettings.load().image
    with connect() as api:
        if image.find(api, name or image.default_tag()):
            return name or image.default_tag()
    if name:
        raise SandboxError(f"The engine does not have {name}. Run `docker pull {name}`.")
    raise SandboxError(f"{image.default_tag()} is not built yet. Run {on_docker('build')}.")


def _set_aside() -> str:
    with open_provider() as provider:
        return describe_set_aside(provider) or "nothing"


def _round_trip() -> str:
    with _shell() as run:
        user = run("touch /workspace/probe && id -un")
    return f"a sandbox started, and wrote to /workspace as {user}"


def _browser() -> str:
    files = " ".join(f"{folder}/{_CHROMIUM_FILE}" for folder in _CHROMIUM_FOLDERS)
    with _shell() as run:
        dates = run(f"stat -c %Y {files} 2>/dev/null || true")
    if not (released := re.match(r"[0-9]{1,12}", dates)):
        return f"the image has none. {on_docker('build', '--base', 'IMAGE')} adds it."
    days = max(0, int(time.time() - int(released[0])) // 86400)
    found = f"Chromium is {days} day(s) old"
    if days <= _CHROMIUM_DAYS:
        return found
    remedy = (
        f"Run {on_docker('build', '--refresh')}, with the options that the image was built with"
    )
    if provider_name() != "docker":
        remedy += ", and deploy the result under a new tag"
    return f"{found}. Warning: it probably lacks security fixes. {remedy}."


def _separation() -> str:
    fetch = "curl -fs -o /dev/null --noproxy '*' --connect-timeout 2"
    # In our image, since the user's need not have these programs.
    with _shell(image="") as run_in_server, _shell(image="") as run_in_neighbour:
        addresses = run_in_server("hostname -I").split()
        if not addresses:
            return "sandboxes have no network"
        url = f"http://{addresses[0]}:8000/"
        # The neighbour's failure proves something only once the server is known to answer.
        run_in_server(
            "python3 -m http.server 8000 >/dev/null 2>&1 & "
            f"{fetch} --retry 30 --retry-delay 1 --retry-connrefused {url}"
        )
        if run_in_neighbour(f"if {fetch} {url}; then echo reached; fi"):
            raise SandboxError(
                "One sandbox can reach another. Let Docker manage the firewall (do not turn its "
                "iptables option off) and run `modprobe br_netfilter`."
            )
    return "one sandbox cannot reach another"


@contextmanager
def _shell(**settings: str) -> Iterator[Callable[[str], str]]:
    """A throw-away sandbox, reached as the SDK reaches it."""
    task_id = f"doctor-{uuid.uuid4().hex}"
    with open_provider(None, retain=0, max_running=None, **settings) as provider:
        handle = provider.allocate(task_id, SandboxSpec(image=""))

        def run(command: str) -> str:
            try:
                response = httpx.post(
                    f"{handle.base_url}{routes.stock_exec.path}",
                    json={"command": command},
                    headers=handle.auth.connect_headers(),
                    timeout=60,
                    trust_env=False,
                )
                reply = response.raise_for_status().json()
            except httpx.HTTPError as error:
                raise SandboxError(
                    f"The sandbox did not answer: {error}. Run {on_docker('build')} and retry."
                ) from error
            if not reply["success"] or reply["data"]["exit_code"] != 0:
                raise SandboxError(
                    f"`{command}` failed in the sandbox: {reply}. Check the NOETA_SANDBOX_IMAGE "
                    "and NOETA_SANDBOX_USER settings."
                )
            return str(reply["data"]["output"]).strip()

        try:
            yield run
        finally:
            provider.destroy(handle.sandbox_id)
