"""All that a new sandbox needs for git, from the mounts to ask for to the files to write."""

import dataclasses
import hashlib
import os
import posixpath
import tempfile
from pathlib import Path, PurePosixPath

from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox.backends.base import Backend, introduce
from noeta_sandbox.backends.local.blueprint import checked_mounts
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.system import relative
from noeta_sandbox.calls.files import Files
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.records.models import REPOSITORIES, Introduction
from noeta_sandbox.workspaces.git.checkouts import Checkout, cut_off, named_by, stage
from noeta_sandbox.workspaces.git.identity import Identity
from noeta_sandbox.workspaces.git.running import GitFailed, git_program
from noeta_sandbox.workspaces.model import Repository
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire.system import fs

_BORROWED = "/mnt/noeta-git"


class Outfit:
    def __init__(self, spec: SandboxSpec, backend: Backend, state_dir: Path) -> None:
        self._backend = backend
        self._pointers = state_dir / "git"
        spec = dataclasses.replace(spec, mounts=tuple(spec.mounts))
        self._mounts = checked_mounts(spec)
        self._local = {m.target: m for m in self._mounts if m.kind == "local-path"}
        workspace = self._local.get(wire.WORKSPACE)
        self._identity = Identity(workspace.source if workspace else None)
        #: By the place of the sandbox's own repository: its checkout, and any borrowed objects.
        self._wanted: dict[str, tuple[Checkout, str | None]] = {}
        #: The checkouts that are bound, and whose commits must be pulled all the same.
        self.bound: list[Repository] = []
        added: list[MountSpec] = []
        for mount in self._local.values():
            for checkout in cut_off(Path(mount.source)):
                target = str(PurePosixPath(mount.target, relative(checkout.folder, mount.source)))
                if self._is_provided(checkout, target, mount.target) or not git_program():
                    continue
                if backend.shares_files(mount.source):
                    added += self._bind(checkout, target, mount.read_only)
                else:
                    self._wanted[f"{target}/.git"] = checkout, None
        self.spec = dataclasses.replace(spec, mounts=(*spec.mounts, *added))

    @property
    def has_repositories(self) -> bool:
        """Whether `apply` has files to put in."""
        return bool(self._wanted)

    def introduction(self) -> Introduction:
        return self._identity.introduction(self._local)

    def apply(self, sandbox_id: str, *, is_fork: bool = False) -> None:
        """Once the copies are in. A fork gets only a repository that its source could not give."""
        way = self._backend.way_to(sandbox_id)
        introduce(way.link(), self.introduction())
        files = Files(way.link, way.max_archive_size)
        for place, (checkout, borrowed) in self._wanted.items():
            if is_fork and _exists(files, place):
                continue
            try:
                _furnish(files, place, checkout, borrowed)
            except (GitFailed, OSError) as error:
                raise ConfigError(
                    f"Could not give the sandbox the repository of {checkout.folder}: {error}. "
                    "Check that `git status` works there, or mount a clone."
                ) from error

    def _is_provided(self, checkout: Checkout, target: str, outer: str) -> bool:
        """Whether the user's own mounts decide what the checkout's `.git` leads to."""
        named = posixpath.normpath(posixpath.join(target, named_by(checkout.folder) or ""))
        return any(
            path.is_relative_to(mount.target)
            for mount in self._mounts
            if not PurePosixPath(outer).is_relative_to(mount.target)
            for path in (PurePosixPath(named), PurePosixPath(target, ".git"))
        )

    def _bind(self, checkout: Checkout, target: str, read_only: bool) -> list[MountSpec]:
        """A file of ours covers the `.git`, which the sandbox then cannot point elsewhere."""
        name = hashlib.sha256(os.fsencode(target)).hexdigest()[:12]
        place, objects = f"{REPOSITORIES}/{name}", str(checkout.common / "objects")
        pointer = self._pointer(name, place)
        if not self._backend.shares_files(pointer):
            raise ConfigError(
                f"{checkout.folder} is a git worktree or submodule. To bind it, the engine must "
                f"also see {self._pointers}. Move state_dir, or set share_files=False."
            )
        added = [MountSpec(pointer, f"{target}/.git", "ro")]
        borrowed = f"{_BORROWED}/{name}" if self._backend.shares_files(objects) else None
        self._wanted[place] = checkout, borrowed
        if not read_only:
            self.bound.append(Repository(str(checkout.folder), str(checkout.git_dir), place))
        return [*added, MountSpec(objects, borrowed, "ro")] if borrowed else added

    def _pointer(self, name: str, place: str) -> str:
        """One serves every sandbox with a checkout at that target, so none is ever removed."""
        path, text = self._pointers / name, f"gitdir: {place}\n".encode()
        try:
            self._pointers.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._pointers.mkdir(exist_ok=True)
            # In place, since running sandboxes have this very file.
            with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb") as file:
                fs.fchmod(file.fileno(), 0o644)
                file.write(text)
        except OSError as error:
            raise ConfigError(
                f"Cannot write {path}: {error.strerror}. Set state_dir to a folder of yours."
            ) from error
        return str(path.resolve())


def _exists(files: Files, path: str) -> bool:
    with ignoring(FileNotFoundError):
        files.stat(path, follow_symlinks=False)
        return True
    return False


def _furnish(files: Files, place: str, checkout: Checkout, borrowed: str | None) -> None:
    with tempfile.TemporaryDirectory() as staged:
        stage(checkout, Path(staged))
        if borrowed:
            Path(staged, "objects/info/alternates").write_bytes(f"{borrowed}\n".encode())
        if place.endswith("/.git"):
            with ignoring(FileNotFoundError):
                files.remove(place)
        files.upload(staged, place)
    if not borrowed:
        files.upload(checkout.common / "objects", f"{place}/objects")
