"""The SDK's own Bash, BashOutput and KillShell, with their background jobs in the sandbox.

The tools keep their names, which is what approval and `allowed_tools` go by. Only the runner that
they hand a job to is ours.
"""

import dataclasses
import threading
import time
from pathlib import Path
from typing import Any

from noeta.sdk import Tool, ToolContext, ToolResult

from noeta_sandbox.api import sdk
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.integrations.noeta.adapters import NativeExecEnv

_NAMES = ("Bash", "BashOutput", "KillShell")
# As much as the SDK keeps of a command's output.
_OUTPUT_LIMIT = 256 * 1024
# How soon a wait notices an interrupt.
_WAIT_SLICE = 0.5
_NO_NOTIFICATION = (
    "Nothing tells you when it ends: use BashOutput to read its output, with `block` to wait for "
    "it, and KillShell to stop it."
)


def build_pack(context: sdk.SessionBuildContext) -> sdk.PackContribution:
    if not isinstance(env := context.exec_env, NativeExecEnv):
        return sdk.PackContribution()
    allowing: Any = sdk.Proxy(env, supports_background=True)
    tools = sdk.build_fs_session_pack(dataclasses.replace(context, exec_env=allowing)).tools
    return sdk.PackContribution(
        tools={name: _JobTool(tools[name], env) for name in _NAMES if name in tools}
    )


class _JobTool(sdk.Proxy):
    def __init__(self, tool: Tool, env: NativeExecEnv) -> None:
        super().__init__(tool)
        self._tool, self._env = tool, env
        self.name, self.risk_level = tool.name, tool.risk_level
        self.input_schema = tool.input_schema
        self.description = _without_promises(tool) if tool.name == "Bash" else tool.description

    def invoke(self, arguments: dict[str, Any], ctx: ToolContext) -> ToolResult:
        runner = _Runner(ctx.background_runner, self._env)
        try:
            result = self._tool.invoke(
                arguments, dataclasses.replace(ctx, background_runner=runner)
            )
        except (OSError, SandboxError) as error:
            return ToolResult(success=False, summary=f"{self.name}: {error}")
        return dataclasses.replace(result, output=runner.started) if runner.started else result


def _without_promises(bash: Tool) -> str:
    """The SDK's text promises notifications, and a Monitor tool that no sandbox has."""
    lines = [line for line in bash.description.splitlines() if "notif" not in line]
    return "\n".join([*lines, f"- `run_in_background` starts a job. {_NO_NOTIFICATION}"])


class _Runner(sdk.Proxy):
    """The host's runner still keeps the table through which an interrupt reaches a command."""

    def __init__(self, host_runner: object, env: NativeExecEnv) -> None:
        super().__init__(host_runner)
        self._env = env
        self.started = ""

    def spawn(
        self, *, argv: list[str], cwd: Path, env: dict[str, str], command: str, **rest: Any
    ) -> dict[str, Any]:
        # The SDK adds the host's PATH, HOME and so on, which mean nothing in the sandbox.
        added = dict(env.items() - sdk.scrub_env().items())
        job, notice = self._env._start_job(argv, added, cwd, command)
        self.started = f"Command running in background with ID: {job.id}. {_NO_NOTIFICATION}"
        if notice:
            self.started = f"{notice}\n{self.started}"
        return {"job_id": job.id}

    def poll(self, job_id: str) -> dict[str, Any]:
        output = self._env._jobs.read(job_id, limit=_OUTPUT_LIMIT)
        return {
            "status": output.job.status,
            "exit_code": output.job.exit_code,
            "new_output": output.data.decode(errors="replace"),
            "new_output_dropped": output.dropped,
        }

    def wait(self, job_id: str, *, timeout_s: float, spawned_by_task_id: str) -> str:
        interrupted, give_up = threading.Event(), time.monotonic() + timeout_s
        entry = self.register_foreground(
            kill=interrupted.set, spawned_by_task_id=spawned_by_task_id
        )
        try:
            while not interrupted.is_set():
                left = give_up - time.monotonic()
                if self._env._jobs.wait(job_id, min(left, _WAIT_SLICE)).status != "running":
                    return "done"
                if left <= 0:
                    return "timeout"
            return "interrupted"
        finally:
            self.unregister_foreground(entry)

    def kill(self, job_id: str) -> dict[str, Any]:
        return {"job_id": job_id, "status": self._env._jobs.kill(job_id).status}
