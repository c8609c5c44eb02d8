"""Following a message's advice, as a user would in a new terminal."""

import os
import re
import subprocess


def commands_in(message):
    return re.findall(r"[Rr]un `([^`]+)`", message)


def follow(command, cwd, **variables):
    """The shell has none of this process's settings, and no activated environment."""
    env = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(cwd),
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    return subprocess.run(
        ["sh", "-c", command],
        cwd=cwd,
        env=env | variables,
        input="",
        capture_output=True,
        text=True,
    )
