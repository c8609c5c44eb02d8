"""The daemon's core: all that a face may use."""

import os
from collections.abc import Mapping

from noeta_sandbox_tools.core.browser import Browser
from noeta_sandbox_tools.core.fences import Fences
from noeta_sandbox_tools.core.jobs import Jobs
from noeta_sandbox_tools.core.journal import Journal
from noeta_sandbox_tools.core.operations import Operations
from noeta_sandbox_tools.core.pipes import Inputs
from noeta_sandbox_tools.core.presence import Presence
from noeta_sandbox_tools.core.processes import Processes, find_bash
from noeta_sandbox_tools.core.workspace import Workspace
from noeta_sandbox_tools.wire import drafts
from noeta_sandbox_tools.wire.debug import ignoring

_RESTART_NOTICE = (
    "[The sandbox restarted. Files in /workspace and $HOME are intact, but processes that were "
    "running, and open browser pages, are gone.]"
)


class Core:
    def __init__(self, state_dir: str, env: Mapping[str, str], idle_timeout: float | None) -> None:
        self.env = env
        self.bash = find_bash(env) or "bash"
        self.scratch = f"{state_dir}/scratch"
        with ignoring(OSError):  # on a full disk; whoever needs it tries again
            os.makedirs(self.scratch, exist_ok=True)
            drafts.sweep(self.scratch)
        journal = f"{state_dir}/journal"
        self.restarted = os.path.exists(journal)
        with open("/proc/sys/kernel/random/boot_id", "rb") as boot_id:
            self.operations = Operations(Journal(journal, boot_id.read()))
        self.processes = Processes()
        self.presence = Presence(idle_timeout)
        self.fences = Fences(f"{state_dir}/fences")
        self.inputs = Inputs()
        self.jobs = Jobs()
        self.workspace = Workspace(state_dir, self.scratch, self.presence.is_connected)
        self.browser = Browser(self.processes, env, f"{state_dir}/browser")

    def take_restart_notice(self) -> str | None:
        """Given once, so call it only for a result that the model will read."""
        notice = _RESTART_NOTICE if self.restarted else None
        self.restarted = False
        return notice
