"""The demo's session: a real `Client`, whose tools run in a real sandbox."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from noeta.sdk import DEFAULT_PLUGINS, Client, HostConfig, Options, SandboxHandle, SandboxSpec

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.demo.model import ScriptedModel
from noeta_sandbox.demo.script import GOAL, DemoFailed, sign_the_guest_book

_OPTIONS = Options(
    system_prompt="You build and test web sites.",
    permission_mode="bypassPermissions",
    plugins=(*DEFAULT_PLUGINS, "browser"),
)


class _ThrowAway:
    """Its sandboxes end with `stack`. `retain=0` would not do: a provisioner has its own."""

    def __init__(self, provider: Provider, stack: ExitStack) -> None:
        self._provider = provider
        self._stack = stack

    def allocate(self, root_task_id: str, spec: SandboxSpec) -> SandboxHandle:
        handle = self._provider.allocate(root_task_id, spec)
        self._stack.callback(self._provider.destroy, handle.sandbox_id)
        return handle

    def attach(self, exec_env_ref: str) -> SandboxHandle:
        return self._provider.attach(exec_env_ref)

    def release(self, root_task_id: str) -> None:
        pass


def run(provider: Provider, report: Callable[[str], None]) -> bytes:
    """Play the session, telling `report` of each step, and return its screenshot."""
    model = ScriptedModel(sign_the_guest_book(), report)
    with (
        # The SDK would otherwise take the current folder for the user's project.
        TemporaryDirectory() as no_project,
        ExitStack() as stack,
        Client(
            _OPTIONS,
            provider=model,
            workspace_dir=Path(no_project),
            host_config=HostConfig(
                sandbox_provider=_ThrowAway(provider, stack), write_mode="apply"
            ),
        ) as client,
    ):
        report(f"Goal: {GOAL}")
        task_id = client.start(goal=GOAL).task_id
        if model.answer is None:
            raise model.failure or DemoFailed(
                f"The session ended early, with {client.messages(task_id)[-1]}."
            )
        report(f"Answer: {model.answer}")
        return _screenshot(client, task_id)


def _screenshot(client: Client, task_id: str) -> bytes:
    results = [e.payload for e in client.events(task_id) if e.type == "ToolResultRecorded"]
    png = client.get_content(results[-1].artifacts[0].hash)
    if not png or not png.startswith(b"\x89PNG"):
        raise DemoFailed("The screenshot is not a PNG image.")
    return png
