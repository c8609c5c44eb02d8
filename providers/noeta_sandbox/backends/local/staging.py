"""A restore's requests to the daemon, which keeps a patch or a tar under a token until told."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable
from typing import IO

from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.calls import replies
from noeta_sandbox.calls.replies import TRANSFER_SECONDS, ask
from noeta_sandbox.errors import OutcomeUnknown
from noeta_sandbox_tools.wire import routes

_DISCARD_SECONDS = 10


class Staging:
    def __init__(self, links: Links, sandbox_id: str, token: str) -> None:
        self._links = links
        self.sandbox_id = sandbox_id
        self.token = token

    def look(self) -> routes.Staging:
        request = routes.staging(token=self.token)
        return ask(self._links.get(self.sandbox_id), request, TRANSFER_SECONDS)

    def put_patch(self, patch: Callable[[], Iterable[bytes]]) -> None:
        request = routes.stage_patch(token=self.token)
        ask(self._links.get(self.sandbox_id), request, TRANSFER_SECONDS, patch)

    def fill(self, patch: Callable[[], Iterable[bytes]]) -> None:
        """For a new sandbox: applies the patch as it arrives."""
        ask(self._links.get(self.sandbox_id), routes.fill(), TRANSFER_SECONDS, patch)

    def put_tar(self, pieces: Iterable[bytes]) -> None:
        file: IO[bytes]
        with tempfile.TemporaryFile() as file:
            file.writelines(pieces)
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            request = routes.stage(token=self.token, sha256=sha256)
            link = self._links.get(self.sandbox_id)
            ask(link, request, TRANSFER_SECONDS, lambda: replies.chunks_of(file))

    def apply(self) -> list[str]:
        """Returns the paths that it left alone, as they had changed since their checkpoint."""
        request = routes.apply_staged(token=self.token)
        try:
            applied = ask(self._links.get(self.sandbox_id), request, TRANSFER_SECONDS)
        except OutcomeUnknown:  # its token makes this one safe to repeat
            ignored()
            applied = ask(self._links.get(self.sandbox_id), request, TRANSFER_SECONDS)
        return applied.get("left", [])

    def discard(self) -> None:
        request = routes.discard_staged(token=self.token)
        ask(self._links.get(self.sandbox_id), request, _DISCARD_SECONDS)
