"""A worker in a process of its own, which is killed in the middle of a Bash call."""

import contextlib
import sqlite3
import uuid
from pathlib import Path

from noeta.sdk import (
    AgentDefinition,
    HostConfig,
    LLMResponse,
    TextBlock,
    ToolResultBlock,
    ToolUseBlock,
)

from noeta_sandbox import Sandbox, sandboxed_client
from tests.support.processes import hear, in_process, say
from tests.support.providers import Site, eventually
from tests.support.sessions import options, sandbox_of

#: The end of a command in which the worker dies.
HANG = "; sleep 7000; touch late"


class Batches:
    """Plays, for each goal, its batches of calls. It keeps no place, so any process can go on."""

    def __init__(self, by_goal):
        self.by_goal, self.told = by_goal, []

    def complete(self, request):
        blocks = [block for message in request.messages for block in message.content]
        results = [block for block in blocks if isinstance(block, ToolResultBlock)]
        self.told += [block.error for block in results if block.error]
        self.told += [block.text for block in blocks if isinstance(block, TextBlock)]
        batches = next(each for goal, each in self.by_goal.items() if TextBlock(goal) in blocks)
        done = sum(message.role == "assistant" for message in request.messages)
        uses = [ToolUseBlock(uuid.uuid4().hex, *call) for b in batches[done:][:1] for call in b]
        return LLMResponse("tool_use" if uses else "end_turn", uses or [TextBlock("done")])


def _client(provider, model, folder, permission_mode="bypassPermissions", **keywords):
    agents = {"helper": AgentDefinition("Helps.", "You help.")}
    return sandboxed_client(
        options(agents=agents, permission_mode=permission_mode),
        sandbox=provider,
        provider=model,
        host_config=HostConfig(write_mode="apply", storage_path=f"{folder}/noeta.db"),
        **{"checkpoint_calls": True} | keywords,
    )


def doomed_worker(site, folder, by_goal, keywords):
    client = _client(Site(*site).provider(), Batches(by_goal), Path(folder), **keywords)
    if "permission_mode" in keywords:
        waiting = client.start(goal="Work.")
        call_id = waiting.wake_handle.removeprefix("approval-")
        turn = client.seed_approve(waiting.task_id, call_id=call_id)
    else:
        turn = client.seed_start(goal="Work.")
    say(turn.task_id)
    client.drive_seeded(turn)


def hanging(box):
    """The state of each command's `sleep`: S, or T while it is paused."""
    states = box.run("for p in $(pgrep -fx 'sleep 7000'); do cut -d' ' -f3 /proc/$p/stat; done")
    return states.stdout.decode().split()


class Crash:
    def __init__(self, site, provider, folder, *batches, subagents=None, **keywords):
        self.site, self.provider, self.folder, self.keywords = site, provider, folder, keywords
        self.model = Batches({"Work.": batches, **(subagents or {})})

    @contextlib.contextmanager
    def first_worker(self, commands=1):
        """Yields it once so many commands have come to `HANG`, and then kills it."""
        arguments = self.site, self.folder, self.model.by_goal, self.keywords
        with in_process(doomed_worker, *arguments) as worker:
            self.task = hear(worker)
            self.box = Sandbox(self.provider.attach(sandbox_of(self.provider, self.task)))
            eventually(lambda: len(hanging(self.box)) == commands, 60)
            yield worker

    def kill_first_worker(self, commands=1):
        with self.first_worker(commands):
            pass
        eventually(lambda: hanging(self.box) == ["T"] * commands)

    @contextlib.contextmanager
    def next_worker(self):
        """Yields its client once the turn has come to rest."""
        with contextlib.closing(sqlite3.connect(self.folder / "noeta.db")) as store, store:
            # A lease lasts ten minutes, and no setting shortens a subagent's.
            store.execute(
                "UPDATE dispatcher_tasks SET lease_expires_at = 0 WHERE status = 'leased'"
            )
        with _client(self.provider, self.model, self.folder, **self.keywords) as client:
            client.start_workers(2, stale_sweep_interval=0.1)
            eventually(lambda: client.task_status(self.task).wake_handle, 90)
            client.stop_workers()
            yield client

    def recover(self):
        with self.next_worker():
            assert hanging(self.box) == []

    def out(self, command):
        return self.box.run(command).stdout.decode().split()

    @property
    def told(self):
        return " ".join(dict.fromkeys(self.model.told))

    @property
    def checkpoints(self):
        return self.provider.checkpoints(self.box.id)
