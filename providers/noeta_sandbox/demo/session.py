"""The demo's session: a real `Client`, whose tools run in a real sandbox."""

import contextlib
import re
from collections.abc import Callable
from tempfile import TemporaryDirectory

from noeta.sdk import DEFAULT_PLUGINS, Client, HostConfig, Options

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.api.sandbox import Sandbox
from noeta_sandbox.basics.text import printable
from noeta_sandbox.demo import script
from noeta_sandbox.demo.model import ScriptedModel
from noeta_sandbox.demo.script import DemoFailed
from noeta_sandbox.integrations.noeta.client import sandboxed_client

_OPTIONS = Options(
    system_prompt="You build and test web sites.",
    permission_mode="bypassPermissions",
    plugins=(*DEFAULT_PLUGINS, "browser"),
)


def run(provider: Provider, report: Callable[[str], None]) -> bytes:
    """Play the session, telling `report` of each step, and return its last screenshot."""
    model = ScriptedModel(script.sign_the_guest_book(), lambda call: report(f"  {call}"))
    with contextlib.ExitStack() as stack:
        # The SDK would otherwise take the current folder for the user's project.
        with contextlib.chdir(stack.enter_context(TemporaryDirectory())):
            client = sandboxed_client(
                _OPTIONS,
                sandbox=provider,
                provider=model,
                host_config=HostConfig(write_mode="apply"),
                checkpoint_turns=True,
            )
        stack.enter_context(client)
        turn = client.seed_start(goal=script.BUILD)
        task_id = turn.task_id
        (sandbox_id,) = (info.sandbox_id for info in provider.list() if info.task_id == task_id)
        stack.callback(_throw_away, provider, sandbox_id)
        report(f"You:   {script.BUILD}")  # only now, so that a first build is not in the story
        client.drive_seeded(turn)
        session = _Session(client, task_id, model, Sandbox(provider.attach(sandbox_id)), report)
        session.hear_answer()
        if provider.checkpoints(sandbox_id):
            session.wreck_and_rewind()
        else:
            report("No checkpoint could be taken here, so the demo ends without its rewind.")
        return session.screenshot()


class _Session:
    def __init__(
        self,
        client: Client,
        task_id: str,
        model: ScriptedModel,
        box: Sandbox,
        report: Callable[[str], None],
    ) -> None:
        self._client, self._task_id, self._model = client, task_id, model
        self._box, self._report = box, report

    def wreck_and_rewind(self) -> None:
        whole = self._look()
        message_seq = self._ask(script.TIDY, script.wreck_the_site())
        if self._look() == whole:
            raise DemoFailed("The second turn left the site as it was.")
        self._report(f"Undo that turn: client.rewind(task, message_seq={message_seq})")
        self._client.rewind(self._task_id, message_seq=message_seq)
        if self._look() != whole:
            raise DemoFailed("The rewind did not bring the site back.")
        self._ask(script.CHECK, script.check_the_site())

    def hear_answer(self) -> None:
        if self._model.answer is None:
            raise self._model.failure or DemoFailed(
                f"The session ended early, with {self._client.messages(self._task_id)[-1]}."
            )
        self._report(f"Agent: {self._model.answer}")

    def screenshot(self) -> bytes:
        events = self._client.events(self._task_id)
        results = [event.payload for event in events if event.type == "ToolResultRecorded"]
        png = self._client.get_content(results[-1].artifacts[0].hash)
        if not png or not png.startswith(b"\x89PNG"):
            raise DemoFailed("The screenshot is not a PNG image.")
        return png

    def _ask(self, goal: str, calls: script.Script) -> int:
        """Plays a turn, and returns the seq of its message."""
        self._report(f"\nYou:   {goal}")
        self._model.play(calls)
        seen = self._client.events(self._task_id)[-1].seq
        self._client.send_goal(self._task_id, goal=goal)
        self.hear_answer()
        events = self._client.events_after(self._task_id, seen)
        return next(event.seq for event in events if event.type == "MessagesAppended")

    def _look(self) -> tuple[list[str], str]:
        """The files, and the page as the agent's server sends it."""
        names = sorted(info.name for info in self._box.files.list())
        page = self._box.run(["curl", "-sS", script.URL], timeout=30).stdout.decode()
        shown = " | ".join(re.findall(r"<(?:h1|li)>([^<]*)", page))
        self._report(printable(f"Site:  {shown or 'nothing'}\nFiles: {' '.join(names)}"))
        return names, page


def _throw_away(provider: Provider, sandbox_id: str) -> None:
    """`retain=0` would not do: a provisioner has its own."""
    provider.destroy(sandbox_id)
    for checkpoint in provider.checkpoints(sandbox_id):
        provider.delete_checkpoint(checkpoint)
