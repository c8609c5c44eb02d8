"""Applying a patch to a folder that others may be changing. Each `None` is a pause.

A path is replaced only while it holds its step's old or new content, which are both in
checkpoints. So a later write is never lost, and a patch that was cut short can be applied again.
"""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Callable, Collection, Generator, Iterable, Iterator

from noeta_sandbox_tools.core import surveying, unlocking
from noeta_sandbox_tools.core.accounts import has_root
from noeta_sandbox_tools.core.found import Changed, Found, dress, look
from noeta_sandbox_tools.core.unlocking import READING, Folder
from noeta_sandbox_tools.wire import drafts, patches, tree
from noeta_sandbox_tools.wire.debug import ignored, ignoring
from noeta_sandbox_tools.wire.patches import State, Step

_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_NOT_OURS = (
    "This folder has changed, and belongs to another user. Let the sandbox's user write in it, "
    "or make it unreadable to that user, which has it left alone"
)

#: Given a place in the patch's content, an open file and a length, writes that to the file.
Content = Callable[[int, int, int], Iterator[None]]
_Action = Callable[[Step, int, str], Iterable[None]]


class Patching:
    def __init__(self, root: str, mounts: Collection[str], content: Content, token: str) -> None:
        self._root = root
        self._mounts = mounts
        self._content = content
        # The same at each attempt, so that the next one finds what a killed one left.
        self._temporary = drafts.PREFIX + token[: patches.TOKEN_LENGTH]
        self._is_filling = False
        self._steps: list[Step] = []
        #: The paths that were left alone, as someone has changed them.
        self.left: set[str] = set()

    def add(self, step: Step) -> None:
        if not any(f"{step.path}/".startswith(f"{mount}/") for mount in self._mounts):
            self._steps.append(step)

    def remove_all_else(self, *, is_home: bool) -> Iterator[None]:
        """For a new sandbox, which has only its image's files. What checkpoints skip stays."""
        self._is_filling = True
        steps = {step.path: step for step in self._steps}
        with contextlib.closing(_Cursor(self._root)) as cursor:
            for path, _ in surveying.listing(self._root, is_home=is_home):
                parent, _, name = path.rpartition("/")
                if path and (found := look(cursor.at(parent), name)):
                    old = State(found.status.st_mode, found.status.st_mtime_ns)
                    steps[path] = (steps.get(path) or Step("", path, None, None))._replace(old=old)
                yield None
        self._steps = sorted(steps.values(), key=lambda step: step.path.replace("/", "\0"))

    def check(self) -> Iterator[None]:
        """Refuses now what would otherwise stop the work halfway."""
        steps = [
            step for step in self._steps if not (_is_folder(step.old) and _is_folder(step.new))
        ]
        os.makedirs(self._root, exist_ok=True)
        disk = os.statvfs(self._root)
        if self._steps and disk.f_flag & os.ST_RDONLY:
            raise PermissionError(errno.EROFS, "This folder is read-only", self._root)
        if disk.f_blocks and _room_for(steps, disk.f_frsize) > disk.f_bavail:
            raise OSError(errno.ENOSPC, "The disk has no room for the files", self._root)
        with contextlib.closing(_Cursor(self._root)) as cursor:
            for path in dict.fromkeys(step.path.rpartition("/")[0] for step in steps):
                yield None
                with self._unless_changed(path):
                    folder = cursor.at(path)
                    if os.access(".", os.W_OK, dir_fd=folder, effective_ids=True):
                        continue
                    if os.fstat(folder).st_uid != os.getuid():
                        raise PermissionError(errno.EACCES, _NOT_OURS)

    def apply(self) -> Iterator[None]:
        folders = [step for step in self._steps if _is_folder(step.old) or _is_folder(step.new)]
        # No checkpoint has the root's own mode, and a locked one is of no use.
        os.makedirs(self._root, exist_ok=True)
        if not os.statvfs(self._root).f_flag & os.ST_RDONLY:
            unlocking.open_up(None, self._root)
        with Folder(self._root) as top:
            self._remove_temporary(top)
        try:
            yield from self._each(self._open_up, folders, needed=False)
            yield from self._each(self._remove, filter(_goes, reversed(self._steps)))
            yield from self._each(self._place, (step for step in self._steps if step.new))
        except OSError:
            yield from self._each(self._close_up, reversed(folders), needed=False)
            raise
        # Last and deepest first, as a folder may be read-only, and each new entry touches it.
        yield from self._each(self._close_up, reversed(folders), needed=False)

    def _each(self, act: _Action, steps: Iterable[Step], needed: bool = True) -> Iterator[None]:
        with contextlib.closing(_Cursor(self._root)) as cursor:
            for step in steps:
                parent, _, name = step.path.rpartition("/")
                with self._unless_changed(step.path, step if needed else None):
                    try:
                        folder = cursor.at(parent)
                    except OSError as error:
                        if act == self._remove and error.errno in tree.CHANGED:
                            continue  # it went with its folder
                        raise
                    yield from act(step, folder, name)
                yield None

    @contextlib.contextmanager
    def _unless_changed(self, path: str, step: Step | None = None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in tree.CHANGED:
                error.filename = f"{self._root}/{path}".rstrip("/")
                raise
            ignored()
            if step:
                self.left.add(path)

    def _open_up(self, step: Step, parent: int, name: str) -> Iterable[None]:
        unlocking.open_up(parent, name)
        with Folder(name, parent) as folder:
            self._remove_temporary(folder)
        return ()

    def _close_up(self, step: Step, parent: int, name: str) -> Iterable[None]:
        state = step.new if _is_folder(step.new) else step.old
        assert state is not None
        unlocking.open_up(parent, name)  # so that no loan ends after the new mode is set
        with Folder(name, parent) as folder:
            if os.fstat(folder).st_uid != os.getuid() and has_root():
                with ignoring(OSError):  # not every file system has owners
                    os.fchown(folder, os.getuid(), os.getgid())
            with ignoring(PermissionError):  # another user's, in which we may only write
                dress(folder, state)
        return ()

    def _remove(self, step: Step, parent: int, name: str) -> Iterator[None]:
        if (found := look(parent, name)) is None:
            return
        if step.new and found.is_folder == step.new.is_folder:
            return  # an earlier attempt got further
        if not found.is_folder:
            yield from self._require_saved(step, found)
            found.require_same()
            os.unlink(name, dir_fd=parent)
        elif not _is_folder(step.old):
            raise Changed
        elif not any(mount.startswith(f"{step.path}/") for mount in self._mounts):
            with Folder(name, parent) as folder:
                for other in os.listdir(folder):  # no checkpoint has a socket, which holds nothing
                    if stat.S_ISSOCK(os.lstat(other, dir_fd=folder).st_mode):
                        os.unlink(other, dir_fd=folder)
            os.rmdir(name, dir_fd=parent)

    def _place(self, step: Step, parent: int, name: str) -> Iterator[None]:
        new, found = step.new, look(parent, name)
        assert new is not None
        if found and stat.S_ISSOCK(found.status.st_mode):
            os.unlink(name, dir_fd=parent)
            found = None
        if new.is_folder:
            if not (found and found.is_folder):
                os.mkdir(name, 0o700, dir_fd=parent)
            return
        if found:
            yield from self._require_saved(step, found)
            if (yield from self._is_mended_in_place(step, new, found)):
                return
        try:
            if not (new.first and self._link(new, parent)):
                yield from self._draft(step, new, parent, found)
            if found:
                found.require_same()
            elif look(parent, name):
                raise Changed
            os.rename(self._temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            self._remove_temporary(parent)
            raise

    def _is_mended_in_place(
        self, step: Step, new: State, found: Found
    ) -> Generator[None, None, bool]:
        status = found.status
        if new.first:
            with self._first_name(new) as first:
                return first is not None and os.path.samestat(first.status, status)
        if self._is_filling:
            return found.looks_like(new) and (yield from found.holds(new))
        # A file's other names may be anywhere, and would get its new mode and time too.
        is_ours_alone = status.st_nlink == 1 and status.st_uid == os.getuid()
        if not (step.offset is None and stat.S_ISREG(new.mode) and is_ours_alone):
            return False
        with found.opened() as file:
            dress(file, new)
        return True

    def _draft(self, step: Step, new: State, parent: int, found: Found | None) -> Iterator[None]:
        draft = self._temporary
        if stat.S_ISLNK(new.mode):
            os.symlink(new.content, draft, dir_fd=parent)
            os.utime(draft, ns=(new.mtime_ns,) * 2, dir_fd=parent, follow_symlinks=False)
        elif stat.S_ISFIFO(new.mode):
            os.mkfifo(draft, 0o600, dir_fd=parent)
            with tree.opened(draft, READING, parent) as fifo:
                dress(fifo, new)
        else:
            file = os.open(draft, _CREATING, 0o600, dir_fd=parent)
            try:
                yield from self._write(file, step, new, found)
                dress(file, new)
            finally:
                os.close(file)

    def _write(self, file: int, step: Step, new: State, found: Found | None) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if (position := step.offset) is None:
                if self._is_filling and new.first:
                    found = stack.enter_context(self._first_name(new))
                if found is None:
                    raise Changed
                alike = stack.enter_context(found.opened())
            for offset, length in new.stretches():
                if offset:
                    os.lseek(file, offset, os.SEEK_SET)
                if position is None:
                    yield from copy(alike, offset, file, length)
                else:
                    yield from self._content(position, file, length)
                    position += length
        if new.holes:
            os.ftruncate(file, new.size)

    def _link(self, new: State, parent: int) -> bool:
        """Not if the first name has changed, or cannot be linked. This one then gets a copy."""
        with ignoring(OSError), self._first_name(new) as first:
            if first:
                link = functools.partial(os.link, src_dir_fd=first.parent, dst_dir_fd=parent)
                link(first.name, self._temporary, follow_symlinks=False)
                return True
        return False

    @contextlib.contextmanager
    def _first_name(self, new: State) -> Iterator[Found | None]:
        folder, _, name = new.first.rpartition("/")
        with contextlib.closing(_Cursor(self._root)) as cursor:
            first = None
            with ignoring(OSError):
                first = look(cursor.at(folder), name)
            yield first if first and first.looks_like(new) and new.first not in self.left else None

    def _require_saved(self, step: Step, found: Found) -> Iterator[None]:
        if self._is_filling:
            return
        for state in filter(None, (step.old, step.new)):
            if (yield from found.holds(state)):
                return
        raise Changed

    def _remove_temporary(self, folder: int) -> None:
        if look(folder, self._temporary):
            os.unlink(self._temporary, dir_fd=folder)


class _Cursor:
    """The open folders down to a path, none of them reached through a symlink."""

    def __init__(self, root: str) -> None:
        self._folders = [Folder(root)]
        self._parts: list[str] = []

    def at(self, path: str) -> int:
        parts = path.split("/") if path else []
        while self._parts != parts[: len(self._parts)]:
            self._parts.pop()
            self._folders.pop().close()
        for part in parts[len(self._parts) :]:
            self._folders.append(Folder(part, self._folders[-1].descriptor))
            self._parts.append(part)
        return self._folders[-1].descriptor

    def close(self) -> None:
        while self._folders:
            self._folders.pop().close()


def _is_folder(state: State | None) -> bool:
    return state is not None and state.is_folder


def _goes(step: Step) -> bool:
    """Whether the old one must be removed, as no rename can put the new one in its place."""
    return step.old is not None and (step.new is None or step.old.is_folder != step.new.is_folder)


def _room_for(steps: list[Step], block: int) -> int:
    """In blocks, at the fullest moment: a new file is whole before the old one goes."""

    def blocks(state: State | None) -> int:
        return -(-state.stored_size // block) if state and not state.first else 0

    used = most = -sum(blocks(step.old) for step in steps if _goes(step))
    for step in steps:
        if step.offset is not None:
            used += blocks(step.new)
            most = max(most, used)
            used -= 0 if _goes(step) else blocks(step.old)
    return most


def copy(source: int, start: int, file: int, length: int) -> Iterator[None]:
    done = 0
    while done < length:
        if not (sent := os.sendfile(file, source, start + done, min(length - done, drafts.CHUNK))):
            raise Changed
        if (done := done + sent) < length:
            yield None
