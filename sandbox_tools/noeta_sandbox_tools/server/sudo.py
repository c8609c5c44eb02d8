"""Sets a container up so that its user can become root.

At every start, since a pod begins with its image's files again.
"""

import ctypes
import os
import shutil
from pathlib import Path

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import accounts
from noeta_sandbox_tools.core.processes import find_program

_PR_SET_DUMPABLE = 4
_SUDOERS = Path("/etc/sudoers.d/noeta-sandbox")
# The sandbox's variables name its proxy and its package mirrors, which root needs too.
# `sudo -i` drops all but those of `env_keep`.
_RULES = """\
Defaults !env_reset, always_set_home, !fqdn, !use_pty, !requiretty
Defaults env_keep += "http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY"
#{uid} ALL=(ALL:ALL) NOPASSWD: ALL
"""
_SU_RULES = Path("/etc/pam.d/su")
_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")
# What `image/sudo.sh` calls.
_SETPRIV = "/usr/libexec/noeta-setpriv"


def step_down(user: str) -> None:
    uid, gid = map(int, user.split(":"))
    accounts.become(uid, gid, tuple({*os.getgroups()} - {0} | {gid}))
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)  # the start reads /proc/self


def set_up(name: str, home: str) -> bool:
    """Returns whether the container was new, so that nothing installed earlier is in it."""
    uid, gid = os.getuid(), os.getgid()
    with accounts.ROOT.assumed():
        if _SUDOERS.exists():
            return False
        _add_row("/etc/passwd", 2, f"{name}:x:{uid}:{gid}::{home}:/bin/bash")
        _add_row("/etc/group", 2, f"{name}:x:{gid}:")
        _add_row("/etc/shadow", 0, f"{name}:*:::::::")
        for path in ("/etc/passwd", "/etc/group"):
            os.chmod(path, 0o644)
        # Our image has no setuid program until now.
        for program in filter(None, (find_program(one, _FOLDERS) for one in ("sudo", "su"))):
            os.chmod(program, 0o4755)
        if not find_program("sudo", _FOLDERS):
            _install_stand_in(gid)
        if _SU_RULES.exists():
            rule = f"auth sufficient pam_succeed_if.so quiet use_uid uid eq {uid}\n"
            _SU_RULES.write_bytes(rule.encode() + _SU_RULES.read_bytes())
        _SUDOERS.parent.mkdir(exist_ok=True)
        (draft := _SUDOERS.with_suffix(".draft")).write_text(_RULES.format(uid=uid))
        draft.chmod(0o440)
        draft.rename(_SUDOERS)
    return True


def _add_row(path: str, key: int, row: str) -> None:
    if not os.path.exists(path):
        return
    if all(known[key] != row.split(":")[key] for known in accounts.rows(path, key + 1)):
        lines = Path(path).read_bytes().splitlines()
        Path(path).write_bytes(b"\n".join([*lines, row.encode(), b""]))


def _install_stand_in(gid: int) -> None:
    os.makedirs(os.path.dirname(_SETPRIV), exist_ok=True)
    shutil.copyfile(f"{wire.RUNTIME}/programs/setpriv", _SETPRIV)
    os.chown(_SETPRIV, 0, gid)
    os.chmod(_SETPRIV, 0o4750)
    shutil.copyfile(Path(__file__).parents[1] / "image/sudo.sh", "/usr/bin/sudo")
    os.chmod("/usr/bin/sudo", 0o755)
