"""Ending the commands and jobs of tool calls that are being undone."""

from collections.abc import Mapping

from noeta_sandbox.calls.replies import ask
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes

#: All that a task has started, and all that it may yet try to.
EVERYTHING = range(wire.LAST_TICKET)


def end_work(link: Link, events: Mapping[str, range]) -> None:
    """Ends what each task started at those of its events, and returns when that is gone.

    From then on the sandbox refuses the task's calls from before the end of its range.
    With no task this changes nothing, and still raises `IncompatibleSandbox` for an old daemon.
    """
    ask(link, routes.end_work(spans={task: (seq.start, seq.stop) for task, seq in events.items()}))


def since_pause(link: Link, task_id: str, seq: int) -> routes.Others:
    """What others have written since the command of that event lost its host."""
    return ask(link, routes.since_pause(task=task_id, number=seq))
