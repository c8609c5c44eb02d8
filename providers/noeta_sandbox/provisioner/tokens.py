"""The tokens that open the API."""

import hashlib
import logging
from pathlib import Path

from noeta_sandbox.errors import ConfigError

_log = logging.getLogger("noeta_sandbox")


class Tokens:
    """The file is read at each use, so that editing it is all that a rotation takes."""

    def __init__(self, token: str, file: Path | None) -> None:
        self._fixed = [token.strip().encode(errors="surrogateescape")]
        self._file = file
        try:
            found = self._read()
        except OSError as error:
            raise ConfigError(
                f"Cannot read {file}: {error.strerror}. Correct NOETA_SANDBOX_TOKEN_FILE."
            ) from error
        if not found:
            raise ConfigError(
                "The provisioner does not start without a token. Set NOETA_SANDBOX_TOKEN, or "
                "NOETA_SANDBOX_TOKEN_FILE to a file with one a line. `openssl rand -hex 32` "
                "makes one."
            )

    def accept(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        # Hashes are compared, so the time that it takes tells nothing about a token.
        return scheme.lower() == "bearer" and _digest(token.encode("latin-1")) in self.current()

    def current(self) -> set[bytes]:
        try:
            return self._read()
        except OSError as error:
            _log.error("Cannot read %s, so its tokens are refused: %s", self._file, error.strerror)
            return _digests(self._fixed)

    def _read(self) -> set[bytes]:
        return _digests(self._fixed + (self._file.read_bytes().splitlines() if self._file else []))


def _digests(lines: list[bytes]) -> set[bytes]:
    return {_digest(line) for line in lines if line.strip()}


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token.strip()).digest()
