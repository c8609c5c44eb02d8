"""The provider, written once for any engine and ledger."""

import builtins
import contextlib
import logging
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from noeta.sdk import SandboxHandle, SandboxSpec, decode_exec_env_ref

from noeta_sandbox.engines.base import Engine
from noeta_sandbox.errors import (
    LimitReached,
    SandboxError,
    SandboxGone,
    SandboxTimeout,
    VersionConflict,
)
from noeta_sandbox.gateway.core import Gateway
from noeta_sandbox.gateway.loopback import LoopbackGateway
from noeta_sandbox.ledger.base import Ledger
from noeta_sandbox.ledger.record import Record, moment
from noeta_sandbox.lifecycle.blueprint import draw
from noeta_sandbox.lifecycle.links import Links
from noeta_sandbox.lifecycle.reconcile import Lifecycle
from noeta_sandbox.settings import Settings
from noeta_sandbox.units import format_duration

_log = logging.getLogger("noeta_sandbox")


@dataclass(frozen=True)
class SandboxInfo:
    sandbox_id: str
    task_id: str
    #: `creating`, `running`, `stopped` or `missing`.
    state: str
    image: str
    created_at: datetime
    last_used_at: datetime
    expires_at: datetime


class EngineProvider:
    """Safe to share between threads, and between any number of `Client`s."""

    def __init__(self, settings: Settings, ledger: Ledger, engine: Engine) -> None:
        self._settings = settings
        self._lifecycle = Lifecycle(settings, ledger, engine)
        self._links = Links(self._lifecycle)
        self._gateway = LoopbackGateway(Gateway(self._links.get), self._links.get)

    def allocate(self, root_task_id: str, spec: SandboxSpec) -> SandboxHandle:
        """A fresh, running sandbox. If this raises, it leaves nothing behind."""
        record = self._lifecycle.begin(root_task_id, draw(spec, self._settings))
        try:
            try:
                self._links.get(record.id).greet(None)
            except SandboxTimeout as error:
                waited = format_duration(self._settings.start_timeout)
                raise self._lifecycle.start_failure(record, f"was silent for {waited}") from error
            self._lifecycle.update(record.id, "started", state="active", last_used_at=time.time())
            return self._handle(record.id)
        except BaseException:
            try:
                self._destroy(record.id, "it failed to start")
            except SandboxError as error:
                _log.warning("Sandbox %s is left for the reaper: %s", record.id, error)
            raise

    def attach(self, exec_env_ref: str) -> SandboxHandle:
        """The sandbox that a ref, or a bare id, names. Raises `SandboxGone`, never replaces it."""
        address, sandbox_id = decode_exec_env_ref(exec_env_ref)
        record = self._lifecycle.usable(sandbox_id or address)
        self._lifecycle.update(record.id, "attached", state="active", last_used_at=time.time())
        # An error here would fail the task for good. A full house is for each call to report.
        with contextlib.suppress(LimitReached):
            self._links.get(record.id).greet(None)
        return self._handle(record.id)

    def release(self, root_task_id: str) -> None:
        """Stops the task's sandbox unless it is in use, and keeps its files for `retain`."""
        for record in self._lifecycle.ledger.live(root_task_id):
            # A conflict means that another host has taken the sandbox up since.
            with contextlib.suppress(SandboxGone, VersionConflict):
                self._release(record)

    def list(self) -> builtins.list[SandboxInfo]:
        """Every sandbox that is not destroyed, oldest first."""
        records = [record for record in self._lifecycle.ledger.live() if not record.ended]
        phases = self._lifecycle.engine.inventory() if records else {}
        return [
            SandboxInfo(
                sandbox_id=record.id,
                task_id=record.task_id,
                state="creating"
                if record.state == "creating"
                else phases.get(record.id, "missing"),
                image=record.blueprint.image,
                created_at=moment(record.created_at),
                last_used_at=moment(record.last_used_at),
                expires_at=moment(record.due_at),
            )
            for record in records
        ]

    def destroy(self, sandbox_id: str) -> None:
        """Removes the sandbox now, even if it is in use. Mounted folders and volumes stay."""
        with contextlib.suppress(SandboxGone):
            self._destroy(sandbox_id, "it was destroyed on request")

    def close(self) -> None:
        """Frees this process's threads and connections. Sandboxes are left as they are."""
        self._gateway.close()
        for sandbox_id in self._links.ids():
            self._links.drop(sandbox_id)
        self._lifecycle.engine.close()
        self._lifecycle.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _handle(self, sandbox_id: str) -> SandboxHandle:
        return self._gateway.handle(sandbox_id)

    def _release(self, record: Record) -> None:
        if record.ended:
            self._lifecycle.reconcile(record, awake=False)
            return
        if record.state == "creating":
            return  # its `allocate` is still at work, or has died and left it to the reaper
        stated = "retain" in self._settings.model_fields_set
        retain = self._settings.retain if stated else record.retain
        if (record.state, record.retain) != ("released", retain):
            record = self._lifecycle.update(
                record.id, "released", state="released", last_used_at=time.time(), retain=retain
            )
        if self._links.drain(record, releasing=True) and not retain:
            self._lifecycle.destroy_unchanged(record, "it was released, and retain is 0")

    def _destroy(self, sandbox_id: str, reason: str) -> None:
        try:
            self._lifecycle.destroy(sandbox_id, reason)
        finally:
            self._links.drop(sandbox_id)
