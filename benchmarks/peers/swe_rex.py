"""SWE-ReX's `DockerDeployment`, with its server preinstalled."""

import asyncio
import contextlib
import os
import time

from benchmarks.peers import common


class SweRex:
    def __init__(self):
        self.name = f"SWE-ReX {common.load('swe-rex')}"
        os.environ["SWE_REX_LOG_STREAM_LEVEL"] = "ERROR"
        from swerex.deployment.docker import DockerDeployment
        from swerex.runtime.abstract import Command

        self._deployment, self._command = DockerDeployment, Command
        self._image = common.image()

    @contextlib.contextmanager
    def started(self):
        deployment = self._deployment(image=self._image, pull="never")

        async def execute(argv):
            began = time.perf_counter()  # in here, so that entering the loop is not charged
            done = await deployment.runtime.execute(self._command(command=argv))
            return done.exit_code, done.stdout.encode(), time.perf_counter() - began

        with asyncio.Runner() as loop:
            try:
                loop.run(deployment.start())
                yield lambda argv: loop.run(execute(argv))
            finally:
                name = deployment.container_name
                with contextlib.suppress(OSError):  # Ctrl-C has stopped its server already
                    loop.run(deployment.stop())
                if name:
                    common.remove(name)
