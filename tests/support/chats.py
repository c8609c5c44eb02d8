"""A conversation that a test carries on through several clients and sandboxes."""

import re

from noeta.sdk import HostConfig, TextBlock

from noeta_sandbox import Sandbox, sandboxed_client
from tests.support.sessions import Model, bash, goals, options, sandbox_of


class Chat:
    """One store, and as many clients on it as a test opens."""

    checkpoint_turns = False

    def __init__(self, provider, folder):
        self.provider, self.folder, self.model = provider, folder, Model()

    def client(self, workspace=None, on_gone="replace", agent=None, **config):
        checkpoint_turns = config.pop("checkpoint_turns", self.checkpoint_turns)
        store = str(self.folder / "noeta.db")
        return sandboxed_client(
            agent or options(),
            sandbox=self.provider,
            provider=self.model,
            workspace_dir=workspace,
            host_config=HostConfig(write_mode="apply", storage_path=store, **config),
            checkpoint_turns=checkpoint_turns,
            **{"on_gone": on_gone} if on_gone else {},
        )

    def start(self, client, command="true", **rest):
        self.model.steps = [bash(command)]
        self.task = client.start(goal="Begin.", **rest).task_id

    def turn(self, client, command, task=None):
        self.model.steps, self.model.results = [bash(command)], []
        client.send_goal(task or self.task, goal="Go on.")
        assert self.model.results[0].success, self.model.texts
        return re.sub(r"(stderr:\s)?\[The sandbox .*?\]", "", self.model.texts[0]).split()

    @property
    def box(self):
        return sandbox_of(self.provider, self.task)

    @property
    def boxes(self):
        return [info.sandbox_id for info in self.provider.list() if info.task_id == self.task]

    @property
    def notices(self):
        blocks = [b for message in self.model.last_request.messages for b in message.content]
        return [b.text for b in blocks if isinstance(b, TextBlock) and " is gone" in b.text]

    def checkpoint(self):
        return self.provider.checkpoint(self.box)

    def destroy(self):
        self.provider.destroy(self.box)


class UndoChat(Chat):
    """Turns are counted from 0, dead ones too."""

    checkpoint_turns = True

    def rewind(self, client, turn, task=None):
        task = task or self.task
        return client.rewind(task, message_seq=goals(client, task)[turn])

    def fork(self, client, turn, task=None):
        task = task or self.task
        return client.fork(task, message_seq=goals(client, task)[turn]).task_id

    def run(self, command):
        return Sandbox(self.provider.attach(self.box)).run(command).stdout.decode()
