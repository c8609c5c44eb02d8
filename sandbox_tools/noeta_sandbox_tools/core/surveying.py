"""Listing a folder for a checkpoint, with a stamp for each entry. No file is opened."""

import contextlib
import errno
import os
import stat
from collections.abc import Container, Generator, Iterator

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.workspace import mounts_below
from noeta_sandbox_tools.wire import survey, tree
from noeta_sandbox_tools.wire.debug import ignored
from noeta_sandbox_tools.wire.survey import Part

# A socket or a device means nothing elsewhere.
_KINDS = frozenset({stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO})


def pages(root: str, known: Container[bytes], *, is_home: bool) -> Iterator[bytes]:
    """An empty chunk is a pause in long work."""
    held: list[str] = []
    with contextlib.closing(listing(root, is_home=is_home)) as entries:
        for path, entry in entries:
            if not path:
                yield b""
                continue
            held.append(entry)
            if survey.ends_page(path, len(held)):
                yield _page(held, known)
                held.clear()
    if held:
        yield _page(held, known)


def listing(root: str, *, is_home: bool) -> Generator[tuple[str, str], None, None]:
    """Each path that belongs in a checkpoint, and its entry. An empty path is a pause."""
    if is_home and _below(wire.WORKSPACE, root) is not None:
        return  # the workspace has it all
    skip: set[str | None] = {*mounts_below(root), _below(root, wire.STATE_DIR)}
    if is_home:
        skip.add(_below(root, wire.WORKSPACE))
    with tree.opened(root) as top:
        yield from _walk(top, root, skip, is_home)


def _page(entries: list[str], known: Container[bytes]) -> bytes:
    page = os.fsencode("".join(entries))
    if (digest := survey.digest(page)) in known:
        return survey.part(Part.KNOWN_PAGE, digest)
    return survey.part(Part.PAGE, page)


def _below(folder: str, path: str) -> str | None:
    folder, path = (os.path.realpath(each).rstrip("/") + "/" for each in (folder, path))
    return path[len(folder) : -1] if path.startswith(folder) else None


def _walk(
    top: int, root: str, skip: Container[str | None], is_home: bool
) -> Generator[tuple[str, str], None, None]:
    """Each path and its entry. Leaner than `tree.entries`, as it runs at every turn."""
    inside = [(top, "", tree.names(top))]
    path = ""
    try:
        while inside:
            parent, prefix, names = inside[-1]
            for base in names:
                if base is None or (path := prefix + base) in skip:
                    yield "", ""
                    continue
                if len(path) > survey.LONGEST_PATH:
                    raise OSError(errno.ENAMETOOLONG, "The folders are nested too deeply")
                if not (found := _look(parent, base, is_home)):
                    continue
                status, target, folder = found
                if folder is not None:
                    inside.append((folder, f"{path}/", tree.names(folder)))
                yield path, f"{survey.stamp(status)}\0{path}\0{target}\0"
                if folder is not None:
                    break
            else:
                if inside.pop()[0] != top:
                    os.close(parent)
    except OSError as error:
        error.filename = f"{root}/{path}"
        raise
    finally:
        for folder, _, _ in inside[1:]:
            os.close(folder)


def _look(parent: int, base: str, is_home: bool) -> tuple[os.stat_result, str, int | None] | None:
    """Its status, a link's target and an open folder. Nothing if it differs at each look."""
    for _ in range(tree.ATTEMPTS):
        try:
            status = os.lstat(base, dir_fd=parent)
        except FileNotFoundError:
            return None
        kind = stat.S_IFMT(status.st_mode)
        try:
            if kind == stat.S_IFLNK:
                return status, os.readlink(base, dir_fd=parent), None
            if kind not in _KINDS or (is_home and _is_private_to_another(parent, base, status)):
                return None
            folder = os.open(base, tree.FOLDER, dir_fd=parent) if kind == stat.S_IFDIR else None
        except OSError as error:
            if error.errno not in tree.CHANGED and error.errno != errno.EINVAL:  # no longer a link
                raise
            ignored()
        else:
            return status, "", folder
    return None


def _is_private_to_another(parent: int, base: str, status: os.stat_result) -> bool:
    """An image may leave such files in a home folder, and no command can have changed them."""
    if status.st_uid == os.getuid():
        return False
    needed = os.R_OK | os.X_OK if stat.S_ISDIR(status.st_mode) else os.R_OK
    return not os.access(base, needed, dir_fd=parent, effective_ids=True)
