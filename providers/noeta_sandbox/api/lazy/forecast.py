"""What a sandbox that is still starting will say of its files, where this machine can tell.

The SDK asks these things before its first request to the model. Whatever raises `Unforeseen` is
put to the sandbox itself, which is slower but always right.
"""

import errno
import os
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from noeta_sandbox.api.lazy import git_facts
from noeta_sandbox.api.lazy.folders import Folder
from noeta_sandbox.gateway.openings import Unforeseen
from noeta_sandbox.records.models import Mount
from noeta_sandbox_tools import wire

_GIT = f"{wire.WORKSPACE}/.git"
_READ_AT_OPENING = {
    f"{wire.WORKSPACE}/{name}"
    for name in ("NOETA.md", "AGENTS.md", "CLAUDE.md", ".noeta/shell-allowlist.json")
}
_LONGEST_TEXT = 1024**2
_MOST_FILES = 5000
_LARGEST_SNAPSHOT = 8 * 1024**2


class Forecast:
    def __init__(self, mounts: Iterable[Mount], *, starts_empty: bool) -> None:
        self._mounts = {PurePosixPath(mount.target): mount for mount in mounts}
        self._starts_empty = starts_empty
        #: The SDK asks three times in a row.
        self._git: dict[tuple[str, ...], str] | None = None

    def exists(self, path: str) -> bool:
        if path != _GIT:
            raise Unforeseen
        folder, inner = self._locate(path)
        return bool(folder and folder.has(inner))

    def read(self, path: str) -> bytes:
        """Raises `FileNotFoundError` as the sandbox would."""
        if path not in _READ_AT_OPENING:
            raise Unforeseen
        folder, inner = self._locate(path)
        if not folder or (content := folder.read(inner, _LONGEST_TEXT)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return content

    def snapshot(self, roots: Sequence[str], name: str) -> dict[str, bytes | None]:
        """Each file below `roots`, with the content of those that have this name."""
        found: dict[str, bytes | None] = {}
        room = _LARGEST_SNAPSHOT
        for root in roots:
            folder, inner = self._locate(root)
            if folder is None:
                continue
            for path in folder.files_below(inner, _MOST_FILES):
                content = None
                if path.name == name:
                    content = folder.read(inner / path, min(room, _LONGEST_TEXT))
                    room -= len(content or b"")
                found[f"{root}/{path}"] = content
        return found

    def output(self, argv: Sequence[str], cwd: str) -> str:
        """Of a command that would succeed."""
        if cwd != wire.WORKSPACE or tuple(argv) not in git_facts.QUESTIONS:
            raise Unforeseen
        if self._git is None:
            self._git = {}  # so that a refusal is not worked out again either
            folder, _ = self._locate(wire.WORKSPACE)
            self._git = git_facts.answers(folder) if folder else {}
        if (answer := self._git.get(tuple(argv))) is None:
            raise Unforeseen
        return answer

    def _locate(self, text: str) -> tuple[Folder | None, PurePosixPath]:
        """The folder of ours that holds the path, and the path in it. None if nothing is there."""
        path = PurePosixPath(text)
        if ".." in path.parts or any(path in target.parents for target in self._mounts):
            raise Unforeseen
        for target in (path, *path.parents):
            if mount := self._mounts.get(target):
                if mount.kind != "local-path":
                    raise Unforeseen
                return Folder(mount.source), path.relative_to(target)
        if self._starts_empty and path.is_relative_to(wire.WORKSPACE):
            return None, path
        raise Unforeseen
