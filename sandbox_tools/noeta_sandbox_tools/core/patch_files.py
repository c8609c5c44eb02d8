"""A patch as the daemon gets it: staged in a file, or on its way. Each `None` is a pause."""

import errno
import io
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import IO

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.accounts import over_all_files
from noeta_sandbox_tools.core.background import Turns
from noeta_sandbox_tools.core.patching import Content, Patching, copy
from noeta_sandbox_tools.core.surveying import is_in_workspace
from noeta_sandbox_tools.core.workspace import mounts_below
from noeta_sandbox_tools.wire import patches

Locate = Callable[[str], str]

# So many characters of paths fit a reply, whatever JSON makes of them.
_MOST_LEFT = 2 * 1024**2


class StagedPatch:
    def __init__(self, file: IO[bytes], token: str, locate: Locate) -> None:
        self._file = file
        self._start = 0
        self._locate = locate
        self._roots = _Roots(self._copy, token, locate)

    def check(self) -> Iterator[None]:
        yield from self._read()
        for root in self._roots.values():
            yield from root.check()

    def apply(self) -> Iterator[None]:
        yield from self._read()
        for root in self._roots.values():
            yield from root.apply()

    def left(self) -> Iterator[str]:
        room = _MOST_LEFT
        for name, root in self._roots.items():
            for path in root.left:
                if (room := room - len(path) - len(name)) > 0:
                    yield f"{name}/{path}"

    def _read(self) -> Iterator[None]:
        plan, steps = patches.read_head(self._file)
        for name in plan.roots:  # even one with no steps may be locked, or gone
            if name == wire.WORKSPACE or not is_in_workspace(self._locate(name)):
                self._roots.include(name)
        yield from self._roots.add(steps)
        self._start = self._file.tell()
        if os.fstat(self._file.fileno()).st_size != self._start + plan.size:
            raise _cut_short()

    def _copy(self, start: int, file: int, length: int) -> Iterator[None]:
        return copy(self._file.fileno(), self._start + start, file, length)


class Filling:
    """A new sandbox has nothing to lose, so its files are written as they arrive."""

    def __init__(self, chunks: AsyncIterator[bytes], locate: Locate) -> None:
        self._chunks = chunks
        self._locate = locate
        self._held = memoryview(b"")
        #: Where in the content `_held` begins.
        self._position = 0
        self._is_waiting = False

    async def run(self) -> None:
        turns = Turns()
        for _ in over_all_files(self._steps(await self._head())):
            if self._is_waiting:
                self._held, self._is_waiting = memoryview(await self._next()), False
            await turns.share()

    def _steps(self, head: IO[bytes]) -> Iterator[None]:
        plan, steps = patches.read_head(head)
        roots = _Roots(self._copy, "", self._locate)
        yield from roots.add(steps)
        head.close()
        mounts = [f"{os.path.realpath(mount)}/" for mount in plan.mounts]
        for name in plan.roots:
            if not f"{os.path.realpath(self._locate(name))}/".startswith(tuple(mounts)):
                yield from roots[name].remove_all_else(is_home=name != wire.WORKSPACE)
                yield from roots[name].apply()

    async def _head(self) -> IO[bytes]:
        head, searched = bytearray(), 0
        while (end := head.find(b"\n\n", searched)) < 0:
            searched = max(len(head) - 1, 0)
            head += await self._next()
        self._held = memoryview(head[end + 2 :])
        return io.BytesIO(head)

    async def _next(self) -> bytes:
        if (chunk := await anext(self._chunks, None)) is None:
            raise _cut_short()
        return chunk

    def _copy(self, start: int, file: int, length: int) -> Iterator[None]:
        if start < self._position:
            raise ValueError("a patch that fills has each file's content in its turn")
        while self._position < start + length:
            if not self._held:
                self._is_waiting = True
                yield None
                continue
            if self._position < start:  # of files that were there already
                count = min(len(self._held), start - self._position)
            else:
                count = os.write(file, self._held[: start + length - self._position])
            self._held, self._position = self._held[count:], self._position + count


class _Roots(dict[str, Patching]):
    def __init__(self, content: Content, token: str, locate: Locate) -> None:
        self._content = content
        self._token = token
        self._locate = locate

    def __missing__(self, name: str) -> Patching:
        self.include(name)
        return self[name]

    def include(self, name: str) -> None:
        path = self._locate(name)
        self[name] = Patching(path, mounts_below(path), self._content, self._token)

    def add(self, steps: Iterable[patches.Step]) -> Iterator[None]:
        for step in steps:
            self[step.root].add(step)
            yield None


def _cut_short() -> OSError:
    return OSError(errno.EBADMSG, "The patch changed on its way")
