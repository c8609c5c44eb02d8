"""The backend that is a client of `noeta-sandbox serve`."""

import builtins
import contextlib
import functools
import logging
import secrets
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TypeVar

from noeta.sdk import SandboxSpec
from pydantic import BaseModel

from noeta_sandbox.backends.base import (
    Backend,
    Holder,
    Keep,
    Promised,
    Reverted,
    Step,
    Way,
    introduce,
    undone_on_failure,
)
from noeta_sandbox.backends.remote import bodies, protocol
from noeta_sandbox.backends.remote.api import Api
from noeta_sandbox.backends.remote.bodies import checked
from noeta_sandbox.backends.remote.links import RemoteLinks
from noeta_sandbox.backends.remote.protocol import Grant
from noeta_sandbox.backends.remote.transport import Endpoint, NoSuchRoute
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.basics.waiting import finished_by
from noeta_sandbox.errors import (
    ConfigError,
    EngineUnavailable,
    ProtocolError,
    SandboxError,
    SandboxTimeout,
)
from noeta_sandbox.records.models import UNTAGGED, Introduction, Tags
from noeta_sandbox.settings.hosts import Egress, parse_egress
from noeta_sandbox.settings.narrowing import warn_of_unreachable
from noeta_sandbox.settings.outbound import USUAL, Outbound, Secret
from noeta_sandbox.settings.remote import RemoteSettings
from noeta_sandbox.views import (
    COPIED_IN,
    Checkpoint,
    Diff,
    HistoryEntry,
    Inspection,
    Reaped,
    Refusal,
    SandboxInfo,
)

T = TypeVar("T")

_log = logging.getLogger("noeta_sandbox")
_OUTBOUND = "secrets and a sandbox's own `egress`"
# The provisioner finishes the undoing by itself, so Ctrl-C need not wait for all of it.
_UNDO_SECONDS = 5
_UNHEARD = (EngineUnavailable, ProtocolError, SandboxTimeout)


class RemoteBackend(Backend):
    def __init__(self, settings: RemoteSettings) -> None:
        self._api = Api(Endpoint(settings.url, settings.ca_file), settings.token)
        self._links = RemoteLinks(self._api)
        self._resources = {} if settings.sudo is None else {"sudo": settings.sudo}
        #: Made by an older provisioner, which keeps nothing pending.
        self._needs_no_confirming: set[str] = set()
        self._has_warned = False

    def shares_files(self, path: str) -> bool:
        return False

    def allocate(
        self,
        task_id: str,
        spec: SandboxSpec,
        checkpoint_id: str = "",
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> str:
        body = bodies.allocation(task_id, spec, self._resources, checkpoint_id, tags, outbound)
        return self._obtain(request, body).sandbox_id

    def promise(
        self,
        task_id: str,
        spec: SandboxSpec,
        introduction: Introduction,
        request: str = "",
        tags: Tags = UNTAGGED,
        outbound: Outbound = USUAL,
    ) -> Promised:
        body = bodies.allocation(task_id, spec, self._resources, "", tags, outbound)
        committer = introduction.model_dump(include={"name", "email"})
        try:
            lazy = checked(protocol.LazyAllocation, **dict(body), committer=committer)
            grant = self._obtain(request, lazy)
        except NoSuchRoute:
            ignored()
            grant = self._obtain(request, body)
        if isinstance(grant, protocol.Promise):
            return Promised(grant.sandbox_id, grant.starts_empty)
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "The provisioner at %s is too old for `lazy_start`, so `allocate` waits for each "
                "start. Ask its operator to upgrade it.",
                self._api.endpoint.url,
            )
        with undone_on_failure(self.destroy, grant.sandbox_id, "its allocation was given up"):
            introduce(self._links.get(grant.sandbox_id), introduction)
        return Promised(grant.sandbox_id, starts_empty=False)

    def fork(
        self,
        source_id: str,
        task_id: str,
        checkpoint_id: str = "",
        request: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> str:
        body = checked(
            protocol.Fork,
            task_id=task_id,
            source=protocol.checked_sandbox_id(source_id),
            checkpoint=checkpoint_id or None,
            labels=dict(labels or {}),
        )
        return self._obtain(request, body).sandbox_id

    def _obtain(self, request: str, body: protocol.Allocation | protocol.Fork) -> Grant:
        grant = self._request(request or secrets.token_hex(16), body)
        with undone_on_failure(self.destroy, grant.sandbox_id, "its allocation was given up"):
            if not request:
                self.confirm(grant.sandbox_id)
            self._links.add(grant)
            return grant

    def holder(self, name: str) -> Holder | None:
        body = protocol.Lookup(name=name)
        return self._ask_of_tags(protocol.Found, "POST", "/names/lookup", body).holder

    def renew(self, name: str, request: str) -> None:
        self._api.tell("POST", "/names/renew", protocol.Renewal(name=name, request_id=request))

    def confirm(self, sandbox_id: str) -> None:
        if sandbox_id in self._needs_no_confirming:
            self._needs_no_confirming.discard(sandbox_id)
        else:
            self._api.tell("POST", f"{_path(sandbox_id)}/confirm")

    def attach(self, sandbox_id: str) -> None:
        self._links.add(self._api.ask(Grant, "POST", f"{_path(sandbox_id)}/attach"))

    def way_to(self, sandbox_id: str) -> Way:
        grant = self._links.find(sandbox_id).grant
        link = functools.partial(self._links.get, sandbox_id)
        return Way(link, grant.task_id, grant.max_archive_size)

    def was_copied_into(self, sandbox_id: str) -> bool:
        if (copied_into := self._links.find(sandbox_id).grant.copied_into) is not None:
            return copied_into
        # A provisioner from before that field has this one way of saying it.
        return self.history(sandbox_id)[0].detail.startswith(COPIED_IN)

    def bound_workspace(self, sandbox_id: str) -> str | None:
        return None

    def release(self, task_id: str, keep: Keep) -> None:
        body = checked(protocol.Release, task_id=task_id, keep=keep.value)
        self._api.tell("POST", "/release", body)
        self._links.drop_task(task_id)

    def destroy(self, sandbox_id: str, reason: str) -> None:
        self._api.tell("DELETE", _path(sandbox_id), reason=reason)
        self._links.drop(sandbox_id)

    def list(self, labels: Mapping[str, str] | None = None) -> builtins.list[SandboxInfo]:
        if labels:
            body = protocol.Search(labels=dict(labels))
            return self._ask_of_tags(list[SandboxInfo], "POST", "/search", body)
        return self._api.ask(list[SandboxInfo], "GET", "/sandboxes")

    def info(self, sandbox_id: str) -> SandboxInfo | None:
        found = self._api.ask(list[SandboxInfo], "GET", "/sandboxes", only=sandbox_id)
        # An older provisioner gives them all.
        return next((one for one in found if one.sandbox_id == sandbox_id), None)

    def stop(self, sandbox_id: str) -> None:
        self._api.tell("POST", f"{_path(sandbox_id)}/stop")

    def reap(self, *, dry_run: bool) -> builtins.list[Reaped]:
        return self._api.ask(list[Reaped], "POST", "/reap", dry_run=dry_run)

    def prune(self, *, dry_run: bool) -> builtins.list[Reaped]:
        return self._api.ask(list[Reaped], "POST", "/prune", dry_run=dry_run)

    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]:
        return self._api.ask(list[HistoryEntry], "GET", f"{_path(sandbox_id)}/history")

    def logs(self, sandbox_id: str, lines: int) -> str:
        log = self._api.ask(protocol.Log, "GET", f"{_path(sandbox_id)}/logs", lines=lines)
        return printable(log.text)

    def inspect(self, sandbox_id: str) -> Inspection:
        with self._needing("`inspect`"):
            return self._api.ask(Inspection, "GET", f"{_path(sandbox_id)}/inspection")

    def set_egress(self, sandbox_id: str, egress: Egress) -> None:
        body = checked(protocol.NewEgress, egress=egress)
        with self._needing(_OUTBOUND):
            self._api.tell("PUT", f"{_path(sandbox_id)}/egress", body)

    def set_secret(self, sandbox_id: str, name: str, secret: Secret | None) -> None:
        body = checked(protocol.NewSecret, name=name, secret=secret and bodies.written(secret))
        with self._needing(_OUTBOUND):
            self._api.tell("PUT", f"{_path(sandbox_id)}/secret", body)
        if secret:  # the provisioner's own warning goes to its operator
            with ignoring(SandboxError):
                egress = parse_egress(self.inspect(sandbox_id).egress)
                warn_of_unreachable(name, secret.hosts, egress)

    def refusals(self, sandbox_id: str) -> builtins.list[Refusal]:
        with self._needing(_OUTBOUND):
            return self._api.ask(list[Refusal], "GET", f"{_path(sandbox_id)}/refusals")

    def preview(self, sandbox_id: str, port: int, seconds: float) -> str:
        body = checked(protocol.NewPreview, port=port, seconds=seconds)
        path = f"{_path(sandbox_id)}/previews"
        with self._needing("previews"):
            return self._api.ask(protocol.Preview, "POST", path, body).url

    def revoke_previews(self, sandbox_id: str, port: int | None) -> None:
        body = checked(protocol.Revocation, port=port)
        with self._needing("previews"):
            self._api.tell("POST", f"{_path(sandbox_id)}/previews/revoke", body)

    def checkpoint(
        self, sandbox_id: str, label: str, *, home: bool = False, mark: str = ""
    ) -> Checkpoint:
        body = checked(protocol.NewCheckpoint, label=label, home=home, mark=mark)
        return self._api.ask(
            Checkpoint, "POST", self._held(sandbox_id, "checkpoints"), body, once=True
        )

    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]:
        return self._api.ask(list[Checkpoint], "GET", f"{_path(sandbox_id)}/checkpoints")

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Checkpoint:
        body = checked(protocol.Restoration, checkpoint=checkpoint_id)
        return self._api.ask(Checkpoint, "POST", self._held(sandbox_id, "restore"), body, once=True)

    def revert(
        self,
        sandbox_id: str,
        steps: Sequence[Step],
        label: str = "",
        mark: str = "",
        spared: Sequence[str] = (),
    ) -> Reverted:
        body = checked(protocol.Reversion, steps=steps, label=label, mark=mark, spared=spared)
        return self._api.ask(Reverted, "POST", self._held(sandbox_id, "revert"), body, once=True)

    def diff(
        self,
        sandbox_id: str,
        old_id: str,
        new_id: str,
        paths: Sequence[str],
        *,
        home: bool,
        patch: bool,
    ) -> Diff:
        body = checked(
            protocol.Comparison,
            old=old_id,
            new=new_id or None,
            paths=[protocol.escaped(path) for path in paths],
            home=home,
            patch=patch,
        )
        path = f"{_path(sandbox_id)}/diff" if new_id else self._held(sandbox_id, "diff")
        with self._needing("diffs"):
            reply = b"".join(self._api.stream("POST", path, body))
        return protocol.with_names(
            self._api.parsed(Diff, reply, f"POST {path}"), protocol.unescaped
        )

    def export_checkpoint(self, checkpoint_id: str) -> Generator[bytes, None, None]:
        name = protocol.checked_checkpoint_id(checkpoint_id)
        with self._needing("exports"):
            yield from self._api.stream("GET", f"/checkpoints/{name}/tar")

    def delete_checkpoint(self, checkpoint_id: str) -> None:
        name = protocol.checked_checkpoint_id(checkpoint_id)
        self._api.tell("DELETE", f"/checkpoints/{name}", once=True)

    def delete_checkpoints(self, sandbox_id: str, checkpoint_ids: builtins.list[str]) -> None:
        body = protocol.Deletion(checkpoints=checkpoint_ids)
        self._api.tell("POST", f"{_path(sandbox_id)}/checkpoints/delete", body)

    def close(self) -> None:
        self._links.leave()
        self._api.endpoint.close()

    def _request(self, request: str, body: protocol.Allocation | protocol.Fork) -> Grant:
        path = f"/allocations/{request}"
        try:
            if isinstance(body, protocol.Fork):
                with self._needing("forks"):
                    return self._api.ask(Grant, "PUT", f"{path}/fork", body)
            if isinstance(body, protocol.LazyAllocation):
                return self._api.ask(protocol.Promise, "PUT", f"{path}/lazy", body)
            if isinstance(body, protocol.OutboundAllocation):
                with self._needing(_OUTBOUND):
                    return self._api.ask(Grant, "PUT", f"{path}/outbound", body)
            if isinstance(body, protocol.TaggedAllocation):
                return self._ask_of_tags(Grant, "PUT", f"{path}/tagged", body)
            return self._api.ask(Grant, "PUT", path, body)
        except NoSuchRoute:
            if isinstance(body, protocol.LazyAllocation):
                raise
            ignored()
            grant = self._api.ask(Grant, "POST", "/sandboxes", body, once=True)
            self._needs_no_confirming.add(grant.sandbox_id)
            return grant
        except BaseException as error:
            if isinstance(error, _UNHEARD) or not isinstance(error, SandboxError):
                undo = functools.partial(self._api.tell, "DELETE", path, task_id=body.task_id)
                with ignoring(SandboxError):  # never confirmed, it goes to the reaper
                    finished_by(time.monotonic() + _UNDO_SECONDS, undo)
            raise

    def _ask_of_tags(self, answer: type[T], method: str, path: str, body: BaseModel) -> T:
        with self._needing("names and labels"):
            return self._api.ask(answer, method, path, body)

    @contextlib.contextmanager
    def _needing(self, feature: str) -> Iterator[None]:
        try:
            yield
        except NoSuchRoute as error:
            raise ConfigError(
                f"The provisioner at {self._api.endpoint.url} is too old for {feature}. "
                "Ask its operator to upgrade it."
            ) from error

    def _held(self, sandbox_id: str, action: str) -> str:
        """The path of an action that uses the sandbox in our name, so `close` must leave it."""
        self._links.find(sandbox_id)
        return f"{_path(sandbox_id)}/{action}"


def _path(sandbox_id: str) -> str:
    return f"/sandboxes/{protocol.checked_sandbox_id(sandbox_id)}"
