"""A patch in a file, and the roots that it is for. Each `None` is a pause."""

import errno
import os
from collections.abc import Callable, Iterator
from typing import IO

from noeta_sandbox_tools.core.patching import Patching
from noeta_sandbox_tools.core.workspace import mounts_below
from noeta_sandbox_tools.wire import patches

# So many characters of paths fit a reply, whatever JSON makes of them.
_MOST_LEFT = 2 * 1024**2


class StagedPatch:
    def __init__(self, file: IO[bytes], token: str, locate: Callable[[str], str]) -> None:
        self._file = file
        self._token = token
        self._locate = locate
        self._roots: dict[str, Patching] = {}
        self._filled: tuple[str, ...] = ()

    def check(self) -> Iterator[None]:
        yield from self._read()
        for name, root in self._roots.items():
            if name not in self._filled:
                yield from root.check()

    def apply(self) -> Iterator[None]:
        yield from self._read()
        for name, root in self._roots.items():
            if name in self._filled:
                yield from root.remove_all_else()
            yield from root.apply()

    def left(self) -> Iterator[str]:
        room = _MOST_LEFT
        for name, root in self._roots.items():
            for path in root.left:
                if (room := room - len(path) - len(name)) > 0:
                    yield f"{name}/{path}"

    def _read(self) -> Iterator[None]:
        plan, reading = patches.read_head(self._file)
        self._filled = plan.filled
        steps: dict[str, list[patches.Step]] = {name: [] for name in plan.filled}
        for step in reading:
            steps.setdefault(step.root, []).append(step)
            yield None
        source, start = self._file.fileno(), self._file.tell()
        if os.fstat(source).st_size != start + plan.size:
            raise OSError(errno.EBADMSG, "The patch changed on its way")
        for name, each in steps.items():
            path = self._locate(name)
            real = os.path.realpath(path)
            if any(_is_within(real, os.path.realpath(mount)) for mount in plan.mounts):
                continue
            self._roots[name] = Patching(path, mounts_below(path), (source, start), self._token)
            for step in each:
                self._roots[name].add(step)
                yield None


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
