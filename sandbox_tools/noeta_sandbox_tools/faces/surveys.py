"""Native routes for taking a checkpoint. The daemon remembers nothing between them."""

import collections
import contextlib
import os
import time
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import mappings, sending, surveying
from noeta_sandbox_tools.core.accounts import over_all_files
from noeta_sandbox_tools.core.background import cooperatively
from noeta_sandbox_tools.faces.face import Face, serves
from noeta_sandbox_tools.server.http import Request, Response
from noeta_sandbox_tools.wire import routes, survey

# A frame goes out when it has this many bytes or has taken this long. Then others get a turn.
_FRAME_BYTES, _FRAME_SECONDS = 512 * 1024, 0.01
# So many names fit the last frame of a reply, however long they are.
_NAMED, _NAME_LENGTH = 10, 300


class SurveysFace(Face):
    @serves(routes.survey)
    async def _survey(self, request: Request, *, root: routes.Root) -> Response:
        body, size = await request.read(), survey.DIGEST_SIZE
        known = {body[at : at + size] for at in range(0, len(body), size)}
        private: collections.deque[str] = collections.deque(maxlen=_NAMED)
        parts = surveying.pages(self._folder(root), known, private.append, is_home=root == "home")
        return Response(self._frames(parts, private))

    @serves(routes.send_files)
    async def _send_files(self, request: Request, *, root: routes.Root) -> Response:
        paths = os.fsdecode(await request.read()).split("\0")[:-1]
        # Whoever maps a file after this moment changes its ctime with the first write.
        began, mapped = time.time_ns(), set[int]()
        await cooperatively(mappings.find(mapped))
        return Response(self._frames(sending.files(self._folder(root), paths, began, mapped)))

    def _folder(self, root: routes.Root) -> str:
        return self.core.locate("~") if root == "home" else wire.WORKSPACE

    async def _frames(
        self, parts: Generator[bytes, None, None], private: Iterable[str] = ()
    ) -> AsyncGenerator[bytes, None]:
        try:
            async with self.core.workspace.whole:
                with contextlib.closing(parts):  # which locks again what it has unlocked
                    for frame in over_all_files(_framed(parts)):
                        yield frame
        except OSError as error:
            yield wire.end_frame(wire.os_failure(error))
        else:
            yield wire.end_frame(routes.Sent(private=[path[-_NAME_LENGTH:] for path in private]))


def _framed(parts: Iterator[bytes]) -> Iterator[bytes]:
    while True:
        held: list[bytes] = []
        size, due = 0, time.monotonic() + _FRAME_SECONDS
        for part in parts:
            held.append(part)
            if (size := size + len(part)) >= _FRAME_BYTES or time.monotonic() > due:
                break
        if not held:
            return
        yield b"".join([wire.FRAME_HEADER.pack(wire.DATA, size), *held])
