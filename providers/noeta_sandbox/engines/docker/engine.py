"""A sandbox on Docker is one container, whose own layer holds what must survive a stop."""

import os
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import docker
import docker.errors
import docker.utils

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.egress.proxy import check_length
from noeta_sandbox.engines.base import Phase, Status, Traces
from noeta_sandbox.engines.docker import (
    gvisor,
    image,
    injection,
    limits,
    mounts,
    network,
    podman,
)
from noeta_sandbox.engines.docker.api import endpoint, translated, unless_absent
from noeta_sandbox.engines.docker.connection import Connection
from noeta_sandbox.engines.docker.containers import (
    LEDGER_LABEL,
    RETAIN_LABEL,
    SANDBOX_LABEL,
    container_name,
    remove_container,
)
from noeta_sandbox.engines.docker.creation import Creation
from noeta_sandbox.engines.docker.outlet import DockerOutlet
from noeta_sandbox.engines.docker.proxies import Proxies
from noeta_sandbox.engines.docker.pruning import Pruning
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.records.models import Blueprint, Record
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.transport.stream import Stream
from noeta_sandbox.views import Reaped

_STOP_SECONDS = 5


class DockerEngine:
    def __init__(self, settings: DockerSettings, ledger_id: str) -> None:
        check_length(settings.egress)
        self._settings = settings
        self._ledger_id = ledger_id
        self._environment = dict(os.environ)
        self._lock = forking.lock()
        self._connected: tuple[Connection, Creation] | None = None
        #: Started by this process, and not yet asked what they got.
        self._unverified: set[str] = set()
        forking.renew_in_child(self._leave_to_parent)

    @property
    def name(self) -> str:
        return endpoint(self._api)

    @property
    def outlet(self) -> DockerOutlet:
        return DockerOutlet(self._connection(), self._settings)

    def prepare(self, blueprint: Blueprint) -> Blueprint:
        with translated("prepare the sandbox"):
            mounts.check(self._api, blueprint)
            connection = self._connection()
            if connection.facts.podman:
                podman.check(connection.facts, blueprint)
            elif blueprint.runtime:
                self._check_runtime(blueprint.runtime)
            placement = gvisor.placement(connection.facts, blueprint, local=connection.local)
            image_id = image.resolve(self._api, blueprint.image, self._settings)
            pinned: dict[str, Any] = {
                "image": blueprint.image or image.our_tag(self._api, self._settings),
                "platform": self._settings.platform,
                "image_id": image_id,
                "user": blueprint.user or mounts.bound_workspace_owner(self._api, blueprint),
            }
            if blueprint.image:
                pinned |= injection.pins(self._api, blueprint, image_id, self._settings)
            blueprint = self.outlet.pinned(blueprint)
        pinned["placement"] = pinned.get("placement", {}) | placement
        return blueprint.model_copy(update=pinned)

    def shares_files(self, path: str) -> bool:
        if self._settings.share_files != "auto":
            return self._settings.share_files
        with translated("find out whether Docker sees this machine's files"):
            return self._connection().sharing.sees(path)

    def starts_empty(self, blueprint: Blueprint) -> bool:
        return blueprint.image == image.our_tag(self._api, self._settings)

    def create(self, record: Record) -> None:
        self._creation().create(record)

    def start(self, record: Record) -> None:
        self._unverified.add(record.id)
        self._creation().start(record)

    def stop(self, sandbox_id: str) -> None:
        with translated("stop the container"), unless_absent():
            self._api.stop(container_name(sandbox_id), timeout=_STOP_SECONDS)
        self.tidy(sandbox_id)

    def tidy(self, sandbox_id: str | None = None) -> None:
        # The stopped container stays, since it is what holds the files.
        with translated("stop or restart an egress proxy"):
            self._proxies.tidy(sandbox_id)

    def remove(self, sandbox_id: str) -> None:
        with translated("remove the container"):
            remove_container(self._api, container_name(sandbox_id))
            self._proxies.remove(sandbox_id)
        self._unverified.discard(sandbox_id)

    def status(self, record: Record) -> Status:
        if (container := self._inspect(record.id)) is None:
            return Status("missing")
        state = container["State"]
        if state["Running"]:
            return Status("running", state["StartedAt"])
        # The flag is also set by a command that was ended, and whose sandbox went on.
        cause = "it ran out of memory" if state.get("OOMKilled") and state["ExitCode"] else ""
        run, code = state["StartedAt"], state["ExitCode"]
        return Status("stopped", run, code, _stopped_at(container), cause)

    def traces(self, sandbox_id: str) -> Traces:
        if (container := self._inspect(sandbox_id)) is None:
            return Traces()
        retain = container["Config"]["Labels"].get(RETAIN_LABEL, 0)
        return Traces(float(retain), _stopped_at(container))

    def shows(self, record: Record, path: str) -> bool:
        with translated("look into the container"), ignoring(docker.errors.NotFound):
            self._api.get_archive(container_name(record.id), path)[0].close()
            return True
        return False

    def inventory(self) -> dict[str, Phase]:
        with translated("list containers"):
            parts = self._proxies.sandboxes() | self._connection().networks.sandboxes()
            remains: dict[str, Phase] = dict.fromkeys(parts, "missing")
            containers = self._api.containers(
                all=True, filters={"label": f"{LEDGER_LABEL}={self._ledger_id}"}
            )
        return remains | {
            sandbox_id: "running" if container["State"] in ("running", "paused") else "stopped"
            for container in containers
            # `docker commit` copies labels to containers that are not ours.
            if f"/{container_name(sandbox_id := container['Labels'].get(SANDBOX_LABEL, ''))}"
            in (container["Names"] or [])
        }

    def dial(self, record: Record, deadline: float) -> Stream:
        container = self._inspect(record.id)
        if container is None or not container["State"]["Running"]:
            raise ConnectionError("the container is not running")
        stream = self._connection().dialer.dial(container, record, deadline)
        try:
            self._verify(container, record, stream)
        except BaseException:
            stream.close()
            raise
        self._unverified.discard(record.id)
        return stream

    def logs(self, record: Record, lines: int) -> str:
        with translated("read the container's log"):
            log: bytes = self._api.logs(container_name(record.id), tail=lines)
        return log.decode(errors="replace")

    def prune_images(
        self, blueprints: Callable[[], Iterable[Blueprint]], *, older_than: float, dry_run: bool
    ) -> list[Reaped]:
        return Pruning(
            self._api, self._settings, blueprints, older_than=older_than, dry_run=dry_run
        ).run()

    def close(self) -> None:
        with self._lock:
            if self._connected:
                self._connected[0].api.close()
            self._connected = None

    @property
    def _api(self) -> docker.APIClient:
        return self._connection().api

    @property
    def _proxies(self) -> Proxies:
        return self._connection().proxies

    def _connection(self) -> Connection:
        return self._connect()[0]

    def _creation(self) -> Creation:
        return self._connect()[1]

    def _connect(self) -> tuple[Connection, Creation]:
        with self._lock:
            if self._connected is None:
                connection = Connection(self._environment, self._settings, self._ledger_id)
                self._connected = connection, Creation(connection, self._ledger_id)
            return self._connected

    def _leave_to_parent(self) -> None:
        """Kept, never closed: closing a connection over ssh would end it for the parent too."""
        self._parents, self._connected = self._connected, None

    def _verify(self, container: dict[str, Any], record: Record, stream: Stream) -> None:
        """Before any command runs, asks the sandbox whether it got what we rely on.

        Only after a start: the daemon counts the question as use, so a reaper must not put it.
        """
        connection, blueprint = self._connection(), record.blueprint
        # A reboot may have taken the module away.
        needs_filter = blueprint.egress == "open" and network.shows_filter(
            connection.facts, blueprint
        )
        if record.state != "creating" and not (needs_filter and record.id in self._unverified):
            return
        seen = limits.ask(stream, record)
        if needs_filter and seen.bridge_filter is False:
            self.stop(record.id)  # so that whoever comes next has to start it, and asks too
            raise ConfigError(network.UNFILTERED)
        if record.state == "creating":
            if seen.kernel == "gvisor" and not blueprint.placement.get("gvisor"):
                raise ConfigError(gvisor.UNRECOGNISED)
            connection.limits.verify(blueprint, container["HostConfig"], seen)

    def _inspect(self, sandbox_id: str) -> dict[str, Any] | None:
        with translated("inspect the container"), unless_absent():
            return dict(self._api.inspect_container(container_name(sandbox_id)))
        return None

    def _check_runtime(self, runtime: str) -> None:
        known = self._connection().facts.runtimes
        # A name with dots is a containerd shim, which Docker runs without listing it.
        if runtime not in known and "." not in runtime:
            raise ConfigError(
                f"Docker has no runtime {runtime!r}; it has {', '.join(sorted(known))}. "
                "Install it and register it in daemon.json, or leave `runtime` unset."
            )


def _stopped_at(container: dict[str, Any]) -> float:
    return max(0, datetime.fromisoformat(container["State"]["FinishedAt"]).timestamp())
