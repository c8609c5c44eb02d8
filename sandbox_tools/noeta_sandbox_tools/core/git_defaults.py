"""Defaults for git: who commits, and that any repository in the sandbox is trusted.

They go first in the global config that ranks lowest, so that all other config outranks them. As
variables they would outrank a repository's own. Git itself is not run: that would slow each start.
"""

import os
import re
from collections.abc import Mapping

from noeta_sandbox_tools.core import accounts
from noeta_sandbox_tools.wire.debug import ignoring


def write(env: Mapping[str, str], name: str, email: str, spared: list[str]) -> None:
    """For the sandbox's user, and for root if there is one. Nothing in `spared` is written."""
    # These two are all that ranks lower still.
    system = _read(env.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"))
    who = {"name": name} if env.get("EMAIL") else {"name": name, "email": email}
    lines = [
        f"[user] {key} = {_quoted(value)}\n"
        for key, value in who.items()
        if not re.search(rf"(?i)\[user\][^[]*\b{key}\s*=".encode(), system)
    ]
    text = "".join([*lines, "[safe] directory = *\n"]).encode()
    _put_first(text, env, spared)
    if accounts.has_root():
        with accounts.ROOT.assumed():
            _put_first(text, {**env, **accounts.ROOT.variables}, spared)


def _put_first(text: bytes, env: Mapping[str, str], spared: list[str]) -> None:
    folder = env.get("XDG_CONFIG_HOME") or f"{env['HOME']}/.config"
    path = os.path.realpath(f"{folder}/git/config")
    if any(f"{path}/".startswith(f"{place}/") for place in spared):
        return
    with ignoring(OSError):  # a sandbox whose home cannot be written is still of use
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a+b") as file:
            file.seek(0)
            if text not in (present := file.read()):
                file.truncate(0)
                file.write(text + present)


def _read(path: str) -> bytes:
    with ignoring(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'
