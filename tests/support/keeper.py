"""Keeps one daemon of the process engine: `keeper.py FOLDER LISTENER`, run by `unshare`.

Its one child is PID 1 of the new PID namespace. That makes FOLDER/root its `/`, with this
machine's programs mounted read-only, drops every capability and becomes the daemon. The keeper
stays outside, to pass on signals and to hand out connections into the network namespace.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys

RDONLY, REMOUNT, BIND, REC = 1, 32, 4096, 16384
# A user namespace may not clear these flags of a mount. `statvfs` numbers them as `mount` does.
LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
CAPBSET_DROP, NO_NEW_PRIVS, CAP_AMBIENT, CLEAR_ALL = 24, 38, 47, 4
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind="", flags=0, options=""):
    if _libc.mount(*map(os.fsencode, (source, target, kind)), flags, options.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)


def bind(source, target, read_only):
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT))
    mount(source, target, flags=BIND | REC)
    if read_only:
        mount("", target, flags=REMOUNT | BIND | RDONLY | os.statvfs(target).f_flag & LOCKED)


def enter(root, binds):
    for source, target, read_only in binds:
        bind(source, root + target, read_only)
    os.chmod(f"{root}/usr", 0o555)
    for name in DEVICES:
        bind(f"/dev/{name}", f"{root}/dev/{name}", False)
    mount("devpts", f"{root}/dev/pts", "devpts", options="ptmxmode=666")
    mount("proc", f"{root}/proc", "proc")
    # If the tests run as root, these would obey the sandbox's user.
    for name in ("sys", "sysrq-trigger"):
        if os.path.exists(path := f"{root}/proc/{name}"):
            bind(path, path, True)
    socket.sethostname("sandbox")
    os.chroot(root)
    os.chdir("/")


def become_daemon(folder, plan):
    if os.getpid() != 1:
        sys.exit("The daemon kills every process that it sees, so it needs its own PID namespace.")
    enter(f"{folder}/root", plan["binds"])
    for capability in range(64):
        _libc.prctl(CAPBSET_DROP, capability, 0, 0, 0)
    _libc.prctl(CAP_AMBIENT, CLEAR_ALL, 0, 0, 0)
    _libc.prctl(NO_NEW_PRIVS, 1, 0, 0, 0)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):  # a background job ignores them
        signal.signal(number, signal.SIG_DFL)
    os.execve(plan["argv"][0], plan["argv"], plan["env"])


def obey(caller, daemon, port):
    """A request is one byte: a signal's number, or 0 for a connection."""
    _, uid, _ = struct.unpack("3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid != os.getuid() or not (request := caller.recv(1)):
        return
    if request[0]:
        signal.pidfd_send_signal(daemon, request[0])
        return
    with socket.socket() as connection:
        connection.settimeout(1)
        connection.connect(("127.0.0.1", port))
        socket.send_fds(caller, [b"."], [connection.fileno()])


def main(folder, descriptor):
    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    with open(f"{folder}/plan") as file:
        plan = json.load(file)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    if not (child := os.fork()):
        become_daemon(folder, plan)
    daemon = os.pidfd_open(child)
    while daemon not in select.select([daemon, listener], [], [])[0]:
        with contextlib.suppress(OSError), listener.accept()[0] as caller:
            obey(caller, daemon, plan["port"])
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open(f"{folder}/exit", "w") as file:
        file.write(str(code if code >= 0 else 128 - code))


if __name__ == "__main__":
    main(*sys.argv[1:])
