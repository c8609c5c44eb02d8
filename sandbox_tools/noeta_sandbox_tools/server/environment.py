"""The environment that commands get: the container's, made fit for whoever they run as."""

import binascii
import os
import sys
import time

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.processes import find_bash, find_program
from noeta_sandbox_tools.wire.debug import ignoring

_INJECTED = sys.executable.startswith(wire.RUNTIME)
# The SDK's adapters call these.
_COREUTILS = ("base64", "cat", "dd", "env", "head", "mkdir", "mktemp", "rm", "tail")
# The descriptor on which the runtime's entry script passes the environment.
_FROM_ENTRY = 9
_FOLDERS_SECONDS = 30
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def original() -> dict[str, str]:
    """Python adds LC_CTYPE to its own, which commands should not inherit."""
    with open(_FROM_ENTRY if _INJECTED else "/proc/self/environ", "rb") as file:
        data = binascii.a2b_base64(file.read()) if _INJECTED else file.read()
    entries = os.fsdecode(data).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])


def for_commands(container: dict[str, str], *, may_chown: bool) -> dict[str, str]:
    env = dict(container)
    if _INJECTED:
        env["PATH"] = f"{env.get('PATH') or _USUAL_PATH}:{wire.RUNTIME}/bin"
        _refuse_unfit_image(env)
        _await_folders()
    env["HOME"] = _home(env.get("HOME", wire.HOME))
    if os.getuid() == 0 and not may_chown:  # tar assumes that root may
        env.setdefault("TAR_OPTIONS", "--no-same-owner")
    if not _known_name():
        _add_user(env["HOME"])
    name = user_name()
    # Without SHELL, each bash would look the user up.
    return {"USER": name, "LOGNAME": name, "SHELL": find_bash(env) or "/bin/sh"} | env


def _await_folders() -> None:
    """At the first start on Docker, the host makes them while we load."""
    give_up = time.monotonic() + _FOLDERS_SECONDS
    while not os.access(wire.STATE_DIR, os.W_OK) and time.monotonic() < give_up:
        time.sleep(0.002)


def _home(given: str) -> str:
    with ignoring(OSError):
        os.makedirs(given, exist_ok=True)
    # An image's HOME is for the user that it was built for.
    usable = given != "/" and os.access(given, os.W_OK | os.X_OK)
    return given if usable or not _INJECTED else wire.HOME


def _refuse_unfit_image(env: dict[str, str]) -> None:
    lacking = [] if find_bash(env) else ["bash"]
    if tools := [name for name in _COREUTILS if not find_program(name, os.get_exec_path(env))]:
        lacking.append(f"coreutils ({', '.join(tools)})")
    if lacking:
        print(f"It has no {' and no '.join(lacking)} on its PATH.", file=sys.stderr)
        sys.exit(wire.UNFIT_IMAGE)


def user_name() -> str:
    return _known_name() or f"agent{os.getuid()}"


def _known_name() -> str | None:
    # Not `pwd`, which may load the image's name service modules into our own libc.
    with ignoring(OSError), open("/etc/passwd", errors="replace") as passwd:
        for fields in (line.split(":") for line in passwd):
            if fields[2:3] == [str(os.getuid())]:
                return fields[0]
    return None


def _add_user(home: str) -> None:
    """The uid is the workspace owner's, so the image cannot know it; git and ssh want a name."""
    name, uid, gid = user_name(), os.getuid(), os.getgid()
    with ignoring(OSError):
        with open("/etc/passwd", "a") as passwd:
            passwd.write(f"{name}:x:{uid}:{gid}::{home}:/bin/bash\n")
        with open("/etc/group", "a") as group:
            group.write(f"{name}:x:{gid}:\n")
