"""Acting as root or as another user, in a sandbox that was made with `sudo`.

There the daemon starts as root and steps down, but keeps root as its saved user id, which no
program inherits. The C library would change the ids of every thread, so we ask the kernel.
"""

import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_CALLS = {
    "x86_64": {"setgroups": 116, "setresuid": 117, "setresgid": 119, "capset": 126, "capget": 125},
    "aarch64": {"setgroups": 159, "setresuid": 147, "setresgid": 149, "capset": 91, "capget": 90},
}
_CAPABILITIES_V3 = 0x20080522
_CHOWN, _DAC_OVERRIDE, _FOWNER, _KILL = 1 << 0, 1 << 1, 1 << 3, 1 << 5
_libc = ctypes.CDLL(None, use_errno=True)


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}

    @contextlib.contextmanager
    def assumed(self) -> Iterator[None]:
        """For this thread alone, so nothing may be awaited inside."""
        own = os.getuid(), os.getgid(), tuple(os.getgroups())
        if own[0] == self.uid and not has_root():
            yield
            return
        try:
            become(self.uid, self.gid, self.groups)
            yield
        finally:
            become(*own)


ROOT = Account("root", 0, 0, (0,), "/root")


def has_root() -> bool:
    return os.getresuid()[2] == 0 and bool(_capabilities()[1] & _KILL)


def over_all_files(steps: Iterator[T]) -> Iterator[T]:
    """Each step may read, take and remove any user's files, and what it makes is still ours."""
    return _overriding(steps) if os.getuid() and has_root() else steps


def _overriding(steps: Iterator[T]) -> Iterator[T]:
    while True:
        _use_capabilities(_KILL | _CHOWN | _DAC_OVERRIDE | _FOWNER)
        try:
            step = next(steps)
        except StopIteration:
            return
        finally:
            _use_capabilities(_KILL)
        yield step


def find(user: str) -> Account:
    """By name or by uid. Not with `pwd`, which may load the image's modules into our own libc."""
    for name, _, uid, gid, _, home, *_ in rows("/etc/passwd", 6):
        if user in (name, uid):
            groups = [row[2] for row in rows("/etc/group", 4) if name in row[3].split(",")]
            account = Account(name, int(uid), int(gid), tuple(map(int, [gid, *groups])), home)
            if account.uid != os.getuid() and not has_root():
                raise PermissionError(
                    errno.EPERM,
                    f"Commands can run as {name} only in a sandbox that was made with sudo=True",
                )
            return account
    raise OSError(errno.EINVAL, f"The sandbox has no user {user!r}. Add it with `sudo useradd`")


def rows(path: str, fields: int) -> list[list[str]]:
    with open(path, errors="replace") as file:
        return [row for line in file if len(row := line.rstrip("\n").split(":")) >= fields]


def become(uid: int, gid: int, groups: tuple[int, ...]) -> None:
    _call("setresuid", 0, 0, 0)
    _use_capabilities(~0)
    _call("setgroups", len(groups), (ctypes.c_uint32 * len(groups))(*groups))
    _call("setresgid", gid, gid, gid)
    if uid:
        _call("setresuid", uid, uid, 0)
        _use_capabilities(_KILL)  # a timeout ends root's processes too


def _capabilities() -> "ctypes.Array[ctypes.c_uint32]":
    """The effective, permitted and inheritable sets: their low words, then their high ones."""
    sets = (ctypes.c_uint32 * 6)()
    _call("capget", _header(), sets)
    return sets


def _use_capabilities(wanted: int) -> None:
    sets = _capabilities()
    sets[0] = sets[1] & wanted
    _call("capset", _header(), sets)


def _header() -> "ctypes.Array[ctypes.c_uint32]":
    return (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0)


def _call(name: str, *arguments: object) -> None:
    if (numbers := _CALLS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, "Users can be switched only on x86-64 and ARM64")
    longs = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    if _libc.syscall(ctypes.c_long(numbers[name]), *longs):
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
