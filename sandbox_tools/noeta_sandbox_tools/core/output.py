"""A stream's latest bytes, in bounded memory and disk."""

import io
import os

# Up to here, output never touches the disk.
_IN_MEMORY = 32 * 1024


def scratch_file(folder: str) -> io.FileIO:
    """A file without a name, freed when its last reference goes."""
    os.makedirs(folder, exist_ok=True)  # the agent may have removed it
    path = f"{folder}/{os.urandom(8).hex()}"
    file = io.FileIO(path, "x+")
    os.unlink(path)
    return file


class Output:
    """A ring addressed by position in the whole stream. It holds `start` up to `end`."""

    def __init__(self, limit: int, scratch: str) -> None:
        self.limit = limit
        self.start = 0
        self.end = 0
        #: Why less than `limit` could be kept, if so.
        self.fault: str | None = None
        self._scratch = scratch
        self._memory = b""
        self._file: io.FileIO | None = None

    @property
    def memory_used(self) -> int:
        return len(self._memory)

    @property
    def disk_used(self) -> int:
        return self.end - self.start if self._file else 0

    def append(self, data: bytes) -> None:
        self.end += len(data)
        if self._file is None:
            data = self._memory = self._memory + data
            if len(data) <= _IN_MEMORY:
                self._keep_in_memory(data)
                return
        try:
            self._write(data[-self.limit :])
        except OSError as error:
            # The disk is full. The end of the output usually says so, so keep that much.
            self._file, self.fault = None, error.strerror
            self._keep_in_memory(data[-_IN_MEMORY:])
        else:
            self._memory = b""
            self.start = max(self.start, self.end - self.limit)

    def read(self, position: int, size: int) -> bytes:
        """Up to `size` bytes from `position`, which must not be before `start`."""
        size = min(size, self.end - position)
        if self._file is None:
            return self._memory[position - self.start :][:size]
        offset = position % self.limit
        first = os.pread(self._file.fileno(), min(size, self.limit - offset), offset)
        return first + os.pread(self._file.fileno(), size - len(first), 0)

    def _keep_in_memory(self, data: bytes) -> None:
        self._memory = data[-self.limit :]
        self.start = self.end - len(self._memory)

    def _write(self, data: bytes) -> None:
        self._file = self._file or scratch_file(self._scratch)
        rest = memoryview(data)
        while rest:
            offset = (self.end - len(rest)) % self.limit
            rest = rest[os.pwrite(self._file.fileno(), rest[: self.limit - offset], offset) :]
