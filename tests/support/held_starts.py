"""Holding an engine's starts back. As a program, it is the command line on a held Docker."""

import contextlib
import os
from pathlib import Path
from unittest import mock

from tests.support.providers import eventually
from tests.support.sessions import Model


class Hold:
    """By files, so that it can be let go from another process."""

    def __init__(self, folder):
        self._reached, self._open = Path(folder, "reached"), Path(folder, "open")

    @contextlib.contextmanager
    def on(self, engine, step="start"):
        """`engine` is one, or its class."""
        real = getattr(engine, step)

        def held(*arguments):
            self._reached.touch()
            eventually(self._open.exists, 60)
            return real(*arguments)

        with mock.patch.object(engine, step, held):
            try:
                yield self
            finally:
                self.let_go()

    def await_start(self):
        eventually(self._reached.exists)

    def let_go(self):
        self._open.touch()


class Freeing(Model):
    """Its first request lets the start go, so a sandbox that must be up before it never is."""

    def __init__(self, hold, *steps):
        super().__init__(*steps)
        self._hold, self.first_request = hold, None

    def complete(self, request):
        if not self.first_request:
            self.first_request = request
            self._hold.await_start()
            self._hold.let_go()
        return super().complete(request)


if __name__ == "__main__":
    from noeta_sandbox.cli import main
    from noeta_sandbox.engines.docker.engine import DockerEngine

    with Hold(os.environ["HELD_IN"]).on(DockerEngine):
        main(prog_name="noeta-sandbox")
