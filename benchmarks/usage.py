"""What a process holds, read from this machine's /proc."""

import contextlib
import os
import re
import stat
from pathlib import Path

from benchmarks.report import MIB
from noeta_sandbox.engines.docker.containers import container_name

NO_PROC = "needs root on the Linux machine that runs the engine"


class Process:
    def __init__(self, pid="self"):
        self._folder = Path("/proc", str(pid))

    def memory(self):
        """Resident MiB. The page cache of files that it reads or writes is not part of that."""
        return self._status("VmRSS") * 1024 / MIB

    def peak_memory(self):
        return self._status("VmHWM") * 1024 / MIB

    def threads(self):
        return self._status("Threads")

    def descriptors(self):
        return len(os.listdir(self._folder / "fd"))

    def unlinked_bytes(self):
        """Temporary files, which take up disk but are in no folder."""
        total = 0
        for descriptor in (self._folder / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                file = descriptor.stat()
                total += file.st_size if stat.S_ISREG(file.st_mode) and not file.st_nlink else 0
        return total

    def _status(self, field):
        return int(re.search(rf"^{field}:\s+(\d+)", (self._folder / "status").read_text(), re.M)[1])


def daemon_of(api, sandbox_id):
    """None where the engine's pids are another machine's, or are closed to this user."""
    container = api.inspect_container(container_name(sandbox_id))
    pid = container["State"]["Pid"]
    with contextlib.suppress(OSError):
        if container["Id"] in Path(f"/proc/{pid}/cgroup").read_text():
            Process(pid).unlinked_bytes()
            return Process(pid)
    return None
