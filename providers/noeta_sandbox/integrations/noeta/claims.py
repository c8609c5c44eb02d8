"""What the tasks that share a sandbox still need of it, by the SDK's store."""

import enum
import math
import time

from noeta.sdk import Client, TaskStreamSummary

from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.integrations.noeta.background import delaying_forks
from noeta_sandbox.integrations.noeta.bindings import Bindings
from noeta_sandbox.views import SandboxInfo

ENDINGS = ("TaskCompleted", "TaskFailed", "TaskCancelled")
# The clocks of the hosts that write to one store may differ.
CLOCK_SLACK = 3600
_CREATION_SECONDS = 5


class Claim(enum.IntEnum):
    #: It has completed.
    NOTHING = 0
    #: It was cancelled or has failed, so its work is unfinished.
    FILES = 1
    #: It may take another turn, or the store does not say that it will not.
    EVERYTHING = 2


class Claims:
    """Asks the store each time, since any process on it may have forked or rewound a task."""

    def __init__(self, client: Client, bindings: Bindings) -> None:
        self._client = client
        self._bindings = bindings

    def strongest(self, sandbox: SandboxInfo, ended: str | None) -> Claim:
        """`ended` is known to use the sandbox, so it counts even if the store fails to list it."""
        with delaying_forks():
            streams = self._client.task_streams()
            first = self._client.events(sandbox.task_id)[:1]
        # No fork is older than the task that the sandbox was made for.
        since = first[0].occurred_at - CLOCK_SLACK if first else -math.inf
        recent = [stream for stream in streams if stream.last_event_time >= since]
        users = {s.task_id for s in recent if self._sandbox_of(s) == sandbox.sandbox_id}
        users.update([ended] if ended else [])
        return max((claim_of(self._client, user) for user in users), default=Claim.NOTHING)

    def _sandbox_of(self, stream: TaskStreamSummary) -> str | None:
        age = max(0, time.time() - stream.last_event_time)
        wait = Wait(f"read task {stream.task_id!a}", _CREATION_SECONDS - age, longest=0.05)
        while True:
            with delaying_forks():
                is_known = self._bindings.is_known(stream.task_id)
            if is_known or not wait.again("it may be a fork in the making"):
                with delaying_forks():
                    return self._bindings.own(stream.task_id)


def claim_of(client: Client, task_id: str) -> Claim:
    with delaying_forks():
        status, events = client.task_status(task_id), client.events(task_id)
    if not status or status.status != "terminal":
        return Claim.EVERYTHING
    rewound = max((event.seq for event in events if event.type == "TaskRewound"), default=-1)
    endings = {event.type for event in events if event.seq > rewound and event.type in ENDINGS}
    return Claim.NOTHING if endings == {"TaskCompleted"} else Claim.FILES
