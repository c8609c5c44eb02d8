"""Two manifests as a `Diff`. Times and hard links alone make no difference."""

import stat
import time
from collections.abc import Iterator, Sequence

from noeta_sandbox.errors import CheckpointError
from noeta_sandbox.store import manifest, tars
from noeta_sandbox.store.diffs import git_format
from noeta_sandbox.store.diffs.git_format import Blob
from noeta_sandbox.store.manifest import Change, Entry, Manifest
from noeta_sandbox.store.objects import Objects
from noeta_sandbox.views import Diff, Difference

_MIB = 1024**2
_MAX_CHANGES, _MAX_NAMES = 250_000, 32 * _MIB
_MAX_FILE, _MAX_PATCH = 8 * _MIB, 32 * _MIB
_SECONDS, _CAREFUL_SECONDS = 120, 20
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFIFO: "fifo"}
_NARROW = "Name the paths to compare, or export the checkpoints."


def compare(
    objects: Objects, old: Manifest, new: Manifest, paths: Sequence[str], *, patch: bool
) -> Diff:
    """Of the roots that both have. A patch is of the workspace alone.

    Each of `paths` begins with `.` for the workspace, or `~`.
    """
    listed: list[Difference] = []
    wanted = tuple(f"{path}/" for path in paths)
    writer, names = _Writer(objects), 0
    for root in sorted(old.roots.keys() & new.roots.keys(), reverse=True):
        for change in manifest.changes(objects, old.roots[root], new.roots[root]):
            path = f"{'~' if root == 'home' else '.'}/{change.path}"
            if paths and not f"{path}/".startswith(wanted):
                continue
            writer.check_time()
            is_rewritten = not _hold_the_same(objects, change.old, change.new)
            if (
                not is_rewritten
                and change.old
                and change.new
                and change.old.mode == change.new.mode
            ):
                continue
            omitted = ""
            if patch:
                omitted = (
                    writer.add(change, is_rewritten) if root == "workspace" else "it is in $HOME"
                )
            listed.append(one := _difference(path, change, omitted))
            names += len(one.path) + len(one.target)
            if len(listed) > _MAX_CHANGES or names > _MAX_NAMES:
                raise CheckpointError(
                    f"A diff lists at most {_MAX_CHANGES} paths, and {_MAX_NAMES // _MIB} MiB of "
                    f"names. {_NARROW}"
                )
    return Diff(tuple(listed), "".join(writer.pieces))


def _hold_the_same(objects: Objects, old: Entry | None, new: Entry | None) -> bool:
    if not (old and new) or (stat.S_IFMT(old.mode), old.size) != (stat.S_IFMT(new.mode), new.size):
        return False
    if old.holes == new.holes:
        return old.content == new.content
    # One has zeros where the other has holes, as a tar's checkpoint always does.
    return new.size <= _MAX_FILE and _read(objects, old) == _read(objects, new)


def _read(objects: Objects, entry: Entry) -> bytes:
    if entry.is_file:
        return b"".join(tars.content_of(objects, entry))
    return entry.content.encode(errors="surrogateescape")


def _difference(path: str, change: Change, omitted: str) -> Difference:
    old, new = change.old, change.new
    entry = new or old
    assert entry is not None
    return Difference(
        path=path if f"{path}/".startswith("./~/") else path.removeprefix("./"),
        action="modified" if old and new else "added" if new else "deleted",
        kind=_KINDS[stat.S_IFMT(entry.mode)],
        size=entry.size if entry.is_file else 0,
        old_mode=old.mode if old else 0,
        new_mode=new.mode if new else 0,
        target=entry.content if stat.S_ISLNK(entry.mode) else "",
        omitted=omitted,
    )


class _Writer:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._began = time.monotonic()
        self._size = 0
        self.pieces: list[str] = []

    def check_time(self) -> None:
        if time.monotonic() - self._began > _SECONDS:
            raise CheckpointError(f"The diff took more than {_SECONDS} seconds. {_NARROW}")

    def add(self, change: Change, is_rewritten: bool) -> str:
        """Says why the change is left out, if it is. Folders come and go with their files."""
        sides = change.old, change.new
        modes = [git_format.mode_of(side.mode) if side else None for side in sides]
        if git_format.refuses(change.path, is_link=stat.S_IFLNK in modes):
            return "git refuses the path"
        if modes[0] == modes[1] and not is_rewritten:
            return "git keeps only whether a file is executable"
        if not any(modes):
            return "" if all(side.is_folder for side in sides if side) else "git keeps no FIFO"
        if is_rewritten and any(side.size > _MAX_FILE for side in sides if side):
            return f"the file is larger than {_MAX_FILE // _MIB} MiB"
        old, new = (
            Blob(mode, _read(self._objects, side) if is_rewritten else b"")
            if side and mode
            else None
            for side, mode in zip(sides, modes, strict=True)
        )
        self._write(git_format.section(change.path, old, new, self._began + _CAREFUL_SECONDS))
        return ""

    def _write(self, section: Iterator[str]) -> None:
        self.pieces.append(text := "".join(section))
        self._size += len(text)
        if self._size > _MAX_PATCH:
            raise CheckpointError(f"A patch has at most {_MAX_PATCH // _MIB} MiB. {_NARROW}")
