"""What every provider offers: a backend's sandboxes, and what needs this machine's disk."""

import _thread
import builtins
import functools
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from secrets import token_hex
from typing import IO, Self

from noeta.sdk import MountSpec, SandboxHandle, SandboxSpec, decode_exec_env_ref

from noeta_sandbox.api import forks, readings
from noeta_sandbox.api.access import Access
from noeta_sandbox.api.allocation import Allocator
from noeta_sandbox.api.lazy.starts import LazyStarts
from noeta_sandbox.api.named import Named
from noeta_sandbox.api.rewinds import guard_rewinds
from noeta_sandbox.api.sandbox import Sandbox, async_block
from noeta_sandbox.api.sdk_paths import keep_slashes
from noeta_sandbox.api.spills import carry_spills
from noeta_sandbox.backends.base import ON_REQUEST, Backend
from noeta_sandbox.basics.arguments import checked_methods, require
from noeta_sandbox.basics.command_line import CommandLine
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.files import Files
from noeta_sandbox.calls.runs import StrPath
from noeta_sandbox.errors import ConfigError, SandboxGone
from noeta_sandbox.gateway.core import Gateway
from noeta_sandbox.gateway.loopback import LoopbackGateway
from noeta_sandbox.records.models import Tags
from noeta_sandbox.records.tags import checked_labels
from noeta_sandbox.settings.outbound import USUAL, Outbound, Secret, WrittenEgress, checked_outbound
from noeta_sandbox.settings.patterns import parse_patterns
from noeta_sandbox.views import (
    Checkpoint,
    Diff,
    HistoryEntry,
    Inspection,
    Pulled,
    Pushed,
    Reaped,
    SandboxInfo,
)
from noeta_sandbox.workspaces.copies import Copies
from noeta_sandbox.workspaces.endings import Endings
from noeta_sandbox_tools import wire


@checked_methods
class Provider:
    """Makes, finds and ends sandboxes. `DockerProvider` and its two siblings each make one.

    Safe to share between threads and any number of `Client`s, and to inherit in a fork.
    """

    def __init__(
        self,
        backend: Backend,
        state_dir: Path,
        *,
        sync: bool,
        lazy_start: bool = False,
        exclude: Sequence[str] = (),
        outbound: Outbound = USUAL,
        command: CommandLine | None = None,
    ) -> None:
        guard_rewinds()  # the SDK tells a provider nothing of a rewind
        carry_spills(Provider, _write)  # nor of a long result
        keep_slashes()
        self._backend = backend
        self._sync, self._exclude = sync, tuple(exclude)
        self._outbound = outbound
        self._command = command or CommandLine()
        self._copies = Copies(backend, state_dir, self._command)
        self._endings = Endings(backend, self._copies, sync=sync)
        self._named = Named(backend, self._copies, self._endings, self._exclude, outbound)
        self._lazy = lazy = LazyStarts()
        self._allocator = Allocator(
            backend, self._copies, self._endings, lazy if lazy_start else None
        )
        self._gateway = LoopbackGateway(Gateway(lambda name: backend.way_to(name).link(), lazy))
        #: The process that allocated for each task that is not released yet.
        self._allocators: dict[str, int] = {}
        self._close = functools.partial(_close, lazy, self._gateway, backend)
        # `DockerProvider().sandbox()` leaves nobody to close it. On a thread of its own, since
        # the collector may run while a lock that closing needs is held.
        weakref.finalize(self, _thread.start_new_thread, self._close, ()).atexit = False

    def allocate(
        self,
        root_task_id: str,
        spec: SandboxSpec,
        *,
        checkpoint: Checkpoint | str | None = None,
        labels: Mapping[str, str] | None = None,
        exclude: Sequence[str] = (),
        egress: WrittenEgress | None = None,
        secrets: Mapping[str, Secret] | None = None,
    ) -> SandboxHandle:
        """A fresh sandbox, running unless `lazy_start` is set. If this raises, nothing is left."""
        require(spec.image, str | None, "The spec's `image`")
        require(spec.mounts, Iterable[MountSpec], "The spec's `mounts`")
        for name in ("resources", "env"):
            require(getattr(spec, name), Mapping, f"The spec's `{name}`")
        tags = Tags(labels=checked_labels(labels))
        outbound = checked_outbound(egress, secrets).over(self._outbound)
        self._note_allocator(root_task_id)
        origin, excluded = _id_of(checkpoint or ""), self._exclude + _patterns(exclude)
        making = self._allocator.allocating(root_task_id, spec, origin, excluded, tags, outbound)
        with making as sandbox_id:
            return self._handle(sandbox_id)

    def attach(self, exec_env_ref: str) -> SandboxHandle:
        """The sandbox that a ref, or a bare id, names. Raises `SandboxGone`, never replaces it."""
        self._backend.attach(sandbox_id := sandbox_id_of(exec_env_ref))
        return self._handle(sandbox_id)

    def release(self, root_task_id: str) -> None:
        """Stops the task's sandbox unless it is in use, and keeps its files for `retain`."""
        if not self._is_a_parents(root_task_id):
            self._lazy.settle(task_id=root_task_id)
            self._endings.release(root_task_id)

    @contextmanager
    def sandbox(
        self,
        *,
        image: str = "",
        workspace: StrPath | None = None,
        mounts: Iterable[MountSpec] = (),
        resources: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        checkpoint: Checkpoint | str | None = None,
        labels: Mapping[str, str] | None = None,
        exclude: Sequence[str] = (),
        egress: WrittenEgress | None = None,
        secrets: Mapping[str, Secret] | None = None,
    ) -> Iterator[Sandbox]:
        """A new sandbox that belongs to no task, and is destroyed when the block ends.

        It is released instead if a pull or the comparison failed, or if `sync` left work in it.
        """
        spec = _spec(image, workspace, mounts, resources, env)
        task_id = f"direct-{token_hex(6)}"
        handle = self.allocate(
            task_id,
            spec,
            checkpoint=checkpoint,
            labels=labels,
            exclude=exclude,
            egress=egress,
            secrets=secrets,
        )
        with self._for_a_block(handle, task_id) as sandbox:
            yield sandbox

    async_sandbox = async_block(sandbox)

    @contextmanager
    def open(
        self,
        name: str,
        *,
        image: str = "",
        workspace: StrPath | None = None,
        mounts: Iterable[MountSpec] = (),
        resources: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        checkpoint: Checkpoint | str | None = None,
        labels: Mapping[str, str] | None = None,
        exclude: Sequence[str] = (),
        egress: WrittenEgress | None = None,
        secrets: Mapping[str, Secret] | None = None,
    ) -> Iterator[Sandbox]:
        """The sandbox of this name, which is made if there is none. The block's end releases it.

        Raises `ConfigError` if it exists, and was not made with an argument that is given here.
        But `secrets` replace those of the same names, so that a token can be rotated.
        """
        spec = _spec(image, workspace, mounts, resources, env)
        opened = self._named.opened(
            name,
            spec,
            _id_of(checkpoint or ""),
            checked_labels(labels),
            _patterns(exclude),
            checked_outbound(egress, secrets),
        )
        with opened as sandbox_id, Sandbox(self._handle(sandbox_id)) as sandbox:
            yield sandbox

    async_open = async_block(open)

    @contextmanager
    def fork(
        self,
        sandbox_id: str,
        checkpoint: Checkpoint | str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> Iterator[Sandbox]:
        """A new sandbox like this one, with its `/workspace` and `$HOME`, or with a checkpoint's.

        It never writes to your folders, and is destroyed when the block ends.
        """
        task_id = forks.new_task()
        handle = forks.fork_from(self, sandbox_id, task_id, _id_of(checkpoint or ""), labels)
        with self._for_a_block(handle, task_id) as sandbox:
            yield sandbox

    async_fork = async_block(fork)

    def pull(self, sandbox_id: str, dry_run: bool = False, *, undo: bool = False) -> Pulled:
        """Brings changes back to the folders that were copied in. Your own edits stay.

        `undo` takes back the latest pull that changed anything, even if the sandbox is gone.
        """
        if undo:
            return self._copies.undo(sandbox_id, dry_run=dry_run)
        self._copies.require_own(sandbox_id)
        return self._copies.pull(sandbox_id, dry_run=dry_run)

    def push(self, sandbox_id: str, *, dry_run: bool = False) -> Pushed:
        """Sends your later edits to the folders that were copied in. The sandbox's own stay."""
        self._copies.require_own(sandbox_id)
        return self._copies.push(sandbox_id, dry_run=dry_run)

    def list(self, *, labels: Mapping[str, str] | None = None) -> builtins.list[SandboxInfo]:
        """Every sandbox that is not destroyed and has all of `labels`, oldest first."""
        return self._backend.list(checked_labels(labels))

    def stop(self, sandbox_id: str) -> None:
        """Ends its processes now, even if it is in use. It wakes at the next call."""
        self._lazy.settle(sandbox_id=sandbox_id)
        self._backend.stop(sandbox_id)

    def destroy(self, sandbox_id: str) -> None:
        """Removes the sandbox now, even if it is in use. Mounted folders and volumes stay."""
        with ignoring(SandboxGone):
            self._endings.discard(sandbox_id, ON_REQUEST)

    def reap(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        """Destroys what has expired and finishes what dead processes began, now."""
        return self._backend.reap(dry_run=dry_run)

    def prune(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        """Removes now the sandboxes and checkpoints that are set aside, as no record names them."""
        return self._backend.prune(dry_run=dry_run)

    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]:
        """What has happened to it, oldest first. It outlives the sandbox by `keep_history`."""
        return self._backend.history(sandbox_id)

    def logs(self, sandbox_id: str, *, lines: int = 200) -> str:
        """The end of the daemon's own log."""
        return self._backend.logs(sandbox_id, lines)

    def inspect(self, sandbox_id: str) -> Inspection:
        """Its state, limits, use, mounts, egress, jobs, ports and checkpoints. It is not woken."""
        return self._backend.inspect(sandbox_id)

    def checkpoint(self, sandbox_id: str, *, label: str = "", home: bool = False) -> Checkpoint:
        """Saves `/workspace`, and with `home` also `$HOME`.

        Commands keep running, so a file being written is saved as it is.
        """
        return self._copies.checkpoint(sandbox_id, label, home=bool(home))

    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]:
        """Oldest first. They outlive their sandbox by `keep_history`."""
        return self._backend.checkpoints(sandbox_id)

    def restore(self, sandbox_id: str, checkpoint: Checkpoint | str) -> Checkpoint:
        """Makes `/workspace` equal to a checkpoint, and returns a new one of what it replaced."""
        return self._backend.restore(sandbox_id, _id_of(checkpoint))

    def diff(
        self,
        sandbox_id: str,
        old: Checkpoint | str,
        new: Checkpoint | str | None = None,
        *,
        patch: bool = False,
        home: bool = False,
        paths: Iterable[StrPath] = (),
    ) -> Diff:
        """What changed from the checkpoint `old` to `new`, or else to the files as they are.

        `patch` adds one for `git apply`, `home` lists `$HOME` too, and `paths` narrows it.
        """
        only = readings.rooted(paths, home=home)
        ids = sandbox_id, _id_of(old), _id_of(new or "")
        return self._backend.diff(*ids, only, home=bool(home), patch=bool(patch))

    def export_checkpoint(self, checkpoint: Checkpoint | str, file: StrPath | IO[bytes]) -> None:
        """Writes a tar of the folders `workspace` and `home`. A path gets all of it, or nothing."""
        pieces = self._backend.export_checkpoint(_id_of(checkpoint))
        with closing(pieces), readings.writing(file) as tar:
            for piece in pieces:
                tar.write(piece)

    def delete_checkpoint(self, checkpoint: Checkpoint | str) -> None:
        """Forgets a checkpoint now, and frees its file unless another has the same content."""
        self._backend.delete_checkpoint(_id_of(checkpoint))

    def close(self) -> None:
        """Frees this process's threads and connections. Sandboxes are left as they are."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _for_a_block(self, handle: SandboxHandle, task_id: str) -> Iterator[Sandbox]:
        try:
            with Sandbox(handle) as sandbox:
                yield sandbox
        finally:
            if not self._is_a_parents(task_id):
                self._endings.leave(handle.sandbox_id, task_id)

    def _handle(self, sandbox_id: str) -> SandboxHandle:
        base_url = f"{self._gateway.start()}/{sandbox_id}"
        way = self._backend.way_to(sandbox_id)
        access = Access(self, self._backend, way, self._lazy, self._gateway.bypass_proxy)
        return SandboxHandle(base_url, sandbox_id, access, wire.WORKSPACE)

    def _note_allocator(self, task_id: str) -> None:
        self._allocators[task_id] = os.getpid()

    def _is_a_parents(self, task_id: str) -> bool:
        """A forked child that exits leaves its parent's blocks, and shuts its `Client` down."""
        if (allocator := self._allocators.get(task_id, os.getpid())) != os.getpid():
            with ignoring(OSError):  # a parent that has left has made the child its heir
                os.kill(allocator, 0)
                return True
        self._allocators.pop(task_id, None)
        return False


def _close(lazy: LazyStarts, gateway: LoopbackGateway, backend: Backend) -> None:
    lazy.settle()
    gateway.close()
    backend.close()


def _write(provider: Provider, exec_env_ref: str, path: str, content: bytes) -> None:
    way = provider._backend.way_to(sandbox_id_of(exec_env_ref))
    Files(way.link, way.max_archive_size).write(path, content)


def _spec(
    image: str,
    workspace: StrPath | None,
    mounts: Iterable[MountSpec],
    resources: Mapping[str, str] | None,
    env: Mapping[str, str] | None,
) -> SandboxSpec:
    if workspace is not None:
        mounts = (*mounts, MountSpec(os.fspath(workspace), wire.WORKSPACE))
    return SandboxSpec(image, tuple(mounts), resources or {}, env or {})


def _patterns(exclude: Sequence[str]) -> tuple[str, ...]:
    try:
        return parse_patterns(exclude)
    except ValueError as error:
        raise ConfigError(f"Bad `exclude`: {error}.") from None


def _id_of(checkpoint: Checkpoint | str) -> str:
    return checkpoint if isinstance(checkpoint, str) else checkpoint.checkpoint_id


def sandbox_id_of(exec_env_ref: str) -> str:
    """A ref's address was some earlier process's gateway. Only its id counts."""
    address, sandbox_id = decode_exec_env_ref(exec_env_ref)
    return sandbox_id or address
