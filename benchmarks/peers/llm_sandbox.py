"""llm-sandbox's Docker session, without the virtual environment that it would set up."""

import contextlib
import shlex
import time

import docker

from benchmarks.peers import common


class LlmSandbox:
    def __init__(self):
        self.name = f"llm-sandbox {common.load('llm-sandbox')}"
        from llm_sandbox.docker import SandboxDockerSession

        self._session = SandboxDockerSession
        self._client, self._image = docker.from_env(), common.image()

    @contextlib.contextmanager
    def started(self):
        session = self._session(self._client, image=self._image, skip_environment_setup=True)

        def execute(argv):
            began = time.perf_counter()
            done = session.execute_command(shlex.join(argv))
            return done.exit_code, done.stdout.encode(), time.perf_counter() - began

        try:
            session.open()
            yield execute
        finally:
            if session.container:
                common.remove(session.container.id)
