"""`RemoteProvider`: the client of `noeta-sandbox serve`."""

import _thread
import builtins
import functools
import os
import secrets
import time
import weakref
from typing import Any, TypeVar

from noeta.sdk import SandboxHandle, SandboxSpec
from pydantic import BaseModel, ValidationError

from noeta_sandbox.api.access import Access
from noeta_sandbox.api.provider import Provider, checkpoint_id, sandbox_id_of
from noeta_sandbox.backends.remote import protocol
from noeta_sandbox.backends.remote.api import Api
from noeta_sandbox.backends.remote.links import RemoteLinks
from noeta_sandbox.backends.remote.protocol import Grant
from noeta_sandbox.backends.remote.transport import Endpoint, NoSuchRoute
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.basics.waiting import finished_by
from noeta_sandbox.errors import EngineUnavailable, ProtocolError, SandboxError, SandboxTimeout
from noeta_sandbox.gateway.core import Gateway
from noeta_sandbox.gateway.loopback import LoopbackGateway
from noeta_sandbox.settings import explain
from noeta_sandbox.settings.remote import RemoteSettings
from noeta_sandbox.views import Checkpoint, HistoryEntry, Reaped, SandboxInfo
from noeta_sandbox_tools import wire

ModelT = TypeVar("ModelT", bound=BaseModel)

# The provisioner finishes the undoing by itself, so Ctrl-C need not wait for all of it.
_UNDO_SECONDS = 5
_UNHEARD = (EngineUnavailable, ProtocolError, SandboxTimeout)


class RemoteProvider(Provider):
    """Runs each session wherever a provisioner does, with no credentials for the engine.

    Settings are `token`, `ca_file`, `state_dir` and `sync`. They and `url` may also be
    `NOETA_SANDBOX_*` variables: see `docs/provisioner.md`.
    """

    def __init__(self, url: str | None = None, **settings: Any) -> None:
        loaded = RemoteSettings.load(url=url, **settings)
        super().__init__(loaded.state_dir, sync=loaded.sync)
        endpoint = Endpoint(loaded.url, loaded.ca_file)
        self._api = Api(endpoint, loaded.token)
        self._links = RemoteLinks(self._api)
        #: Made by an older provisioner, which keeps nothing pending.
        self._needs_no_confirming: set[str] = set()
        self._gateway = LoopbackGateway(Gateway(self._links.get))
        self._close = functools.partial(_close, self._gateway, self._links, endpoint)
        # On a thread of its own, since the collector may run while a lock that it needs is held.
        weakref.finalize(self, _thread.start_new_thread, self._close, ()).atexit = False

    def attach(self, exec_env_ref: str) -> SandboxHandle:
        path = _path(sandbox_id_of(exec_env_ref))
        return self._handle(self._api.ask(Grant, "POST", f"{path}/attach"))

    def list(self) -> builtins.list[SandboxInfo]:
        return self._api.ask(list[SandboxInfo], "GET", "/sandboxes")

    def stop(self, sandbox_id: str) -> None:
        self._api.tell("POST", f"{_path(sandbox_id)}/stop")

    def reap(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        return self._api.ask(list[Reaped], "POST", "/reap", dry_run=dry_run)

    def prune(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        return self._api.ask(list[Reaped], "POST", "/prune", dry_run=dry_run)

    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]:
        return self._api.ask(list[HistoryEntry], "GET", f"{_path(sandbox_id)}/history")

    def logs(self, sandbox_id: str, *, lines: int = 200) -> str:
        log = self._api.ask(protocol.Log, "GET", f"{_path(sandbox_id)}/logs", lines=lines)
        return printable(log.text)

    def checkpoint(self, sandbox_id: str, *, label: str = "") -> Checkpoint:
        body = _checked(protocol.NewCheckpoint, label=label)
        return self._api.ask(
            Checkpoint, "POST", self._held(sandbox_id, "checkpoints"), body, once=True
        )

    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]:
        return self._api.ask(list[Checkpoint], "GET", f"{_path(sandbox_id)}/checkpoints")

    def restore(self, sandbox_id: str, checkpoint: Checkpoint | str) -> Checkpoint:
        body = _checked(protocol.Restoration, checkpoint=checkpoint_id(checkpoint))
        return self._api.ask(Checkpoint, "POST", self._held(sandbox_id, "restore"), body, once=True)

    def delete_checkpoint(self, checkpoint: Checkpoint | str) -> None:
        name = protocol.checked_checkpoint_id(checkpoint_id(checkpoint))
        self._api.tell("DELETE", f"/checkpoints/{name}", once=True)

    def close(self) -> None:
        self._close()

    def _access(self, sandbox_id: str) -> Access:
        limit = self._links.find(sandbox_id).grant.max_archive_size
        link = functools.partial(self._links.get, sandbox_id)
        return Access(self, link, limit, self._gateway.bypass_proxy)

    def _allocate(
        self,
        root_task_id: str,
        spec: SandboxSpec,
        checkpoint: Checkpoint | str | None,
        request: str = "",
    ) -> SandboxHandle:
        body = _checked(
            protocol.Allocation,
            task_id=root_task_id,
            image=spec.image or "",
            mounts=[
                {
                    "source": _label(os.fspath(mount.source)),
                    "target": os.fspath(mount.target),
                    "mode": mount.mode,
                    "kind": mount.kind,
                }
                for mount in spec.mounts
            ],
            resources={str(name): str(value) for name, value in spec.resources.items()},
            env={str(name): str(value) for name, value in spec.env.items()},
            checkpoint=checkpoint_id(checkpoint) if checkpoint else None,
        )
        grant = self._request(request or secrets.token_hex(16), body)
        with self._discarded_on_failure(grant.sandbox_id, "its allocation was given up"):
            if not request:
                self._hand_over(grant.sandbox_id)
            return self._handle(grant)

    def _request(self, request: str, body: protocol.Allocation) -> Grant:
        path = f"/allocations/{request}"
        try:
            return self._api.ask(Grant, "PUT", path, body)
        except NoSuchRoute:
            grant = self._api.ask(Grant, "POST", "/sandboxes", body, once=True)
            self._needs_no_confirming.add(grant.sandbox_id)
            return grant
        except BaseException as error:
            if isinstance(error, _UNHEARD) or not isinstance(error, SandboxError):
                undo = functools.partial(self._api.tell, "DELETE", path, task_id=body.task_id)
                with ignoring(SandboxError):  # never confirmed, it goes to the reaper
                    finished_by(time.monotonic() + _UNDO_SECONDS, undo)
            raise

    def _hand_over(self, sandbox_id: str) -> None:
        if sandbox_id in self._needs_no_confirming:
            self._needs_no_confirming.discard(sandbox_id)
        else:
            self._api.tell("POST", f"{_path(sandbox_id)}/confirm")

    def _release(self, root_task_id: str, *, keep: bool | None = None) -> None:
        body = _checked(protocol.Release, task_id=root_task_id, keep=keep)
        self._api.tell("POST", "/release", body)
        self._links.drop_task(root_task_id)

    def _shares_files(self, path: str) -> bool:
        return False

    def _destroy(self, sandbox_id: str, reason: str) -> None:
        self._api.tell("DELETE", _path(sandbox_id), reason=reason)
        self._links.drop(sandbox_id)

    def _held(self, sandbox_id: str, action: str) -> str:
        """The path of an action that uses the sandbox in our name, so `close` must leave it."""
        self._links.find(sandbox_id)
        return f"{_path(sandbox_id)}/{action}"

    def _handle(self, grant: Grant) -> SandboxHandle:
        self._links.add(grant)
        base_url = f"{self._gateway.start()}/{grant.sandbox_id}"
        access = self._access(grant.sandbox_id)
        return SandboxHandle(base_url, grant.sandbox_id, access, wire.WORKSPACE)


def _close(gateway: LoopbackGateway, links: RemoteLinks, endpoint: Endpoint) -> None:
    gateway.close()
    links.leave()
    endpoint.close()


def _path(sandbox_id: str) -> str:
    return f"/sandboxes/{protocol.checked_sandbox_id(sandbox_id)}"


def _label(path: str) -> str:
    """A folder's name need not be UTF-8, but JSON must."""
    return path.encode(errors="backslashreplace").decode()


def _checked(model: type[ModelT], **values: object) -> ModelT:
    try:
        return model(**values)
    except ValidationError as error:
        raise explain(error, "argument", list(model.model_fields)) from error
