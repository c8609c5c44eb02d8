"""The Docker sandbox of the OpenAI Agents SDK, with no shell of its own around a command."""

import asyncio
import contextlib
import time

import docker

from benchmarks.peers import common


class OpenAiAgents:
    def __init__(self):
        self.name = f"OpenAI Agents SDK {common.load('openai-agents')}"
        import agents
        from agents.sandbox.sandboxes.docker import DockerSandboxClient, DockerSandboxClientOptions

        agents.set_tracing_disabled(True)  # it would send its traces to its maker
        self._client = DockerSandboxClient(docker.from_env())
        self._options = DockerSandboxClientOptions(common.image())

    @contextlib.contextmanager
    def started(self):
        async def execute(argv):
            began = time.perf_counter()
            done = await session.exec(*argv, shell=False)
            return done.exit_code, done.stdout, time.perf_counter() - began

        with asyncio.Runner() as loop:
            session = loop.run(self._client.create(options=self._options))
            try:
                loop.run(session.start())
                yield lambda argv: loop.run(execute(argv))
            finally:
                common.remove(session.state.container_id)
