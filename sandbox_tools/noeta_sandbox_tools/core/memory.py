"""The kernel's count of the processes that it killed for want of memory, in our cgroup."""

import functools
import os

from noeta_sandbox_tools.wire.debug import ignoring

# For cgroup v1 and v2: the controller, the file with the count, and the file with the limit.
_LAYOUTS = (
    ("memory", "memory.oom_control", "memory.limit_in_bytes"),
    ("", "memory.events", "memory.max"),
)
# cgroup v1 has no word for "no limit", only a number near 2**63.
_UNLIMITED = 2**62


class Memory:
    def __init__(self, root: str = "/sys/fs/cgroup", groups: str = "/proc/self/cgroup") -> None:
        self._root, self._groups = root, groups

    def kills(self) -> int:
        """One system call. Always 0 where the kernel does not say."""
        if self._files:
            with ignoring(OSError, IndexError):
                return int(os.pread(self._files[0], 512, 0).partition(b"oom_kill ")[2].split()[0])
        return 0

    def notice(self) -> str:
        cause = "The machine, or a limit around the sandbox, had no more"
        if self._files:
            with ignoring(OSError, ValueError), open(self._files[1], "rb") as file:
                if (limit := int(file.read())) < _UNLIMITED:
                    cause = f"All the sandbox's processes share a limit of {limit >> 20} MiB"
        return (
            f"[Out of memory: the kernel killed a process while this command ran. {cause}. "
            "Use less at once, or ask for a sandbox with more `memory`.]"
        )

    @functools.cached_property
    def _files(self) -> tuple[int, str] | None:
        """The count's descriptor, and the limit's path."""
        own: dict[str, str] = {}
        with ignoring(OSError, ValueError), open(self._groups, "rb") as file:
            own = dict(os.fsdecode(line).rstrip().split(":", 2)[1:] for line in file)
        for controller, count, limit in _LAYOUTS:
            # Most engines mount our own group in the place of the whole tree.
            for group in (own.get(controller, ""), ""):
                folder = f"{self._root}/{controller}/{group}"
                with ignoring(OSError):
                    return os.open(f"{folder}/{count}", os.O_RDONLY), f"{folder}/{limit}"
        return None
