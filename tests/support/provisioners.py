"""Real `noeta-sandbox serve` processes."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from noeta_sandbox import RemoteProvider
from tests.support.providers import eventually

SERVE = [sys.executable, "-m", "noeta_sandbox", "serve"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def variables(**settings):
    return os.environ | {
        f"NOETA_SANDBOX_{name.upper()}": str(value) for name, value in settings.items()
    }


class Provisioner:
    """It keeps its port and its log across restarts."""

    def __init__(self, folder, serve=SERVE, **settings):
        self.serve = serve
        self.settings = {"token": secrets.token_hex(16)} | settings
        self.token = self.settings["token"]
        self.port = free_port()
        self.url = f"{'https' if 'tls_cert' in settings else 'http'}://127.0.0.1:{self.port}"
        self.log = Path(folder, f"serve-{self.port}.log")

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.serve, "--port", str(self.port)],
                env=variables(**self.settings),
                stdout=log,
                stderr=log,
            )
        eventually(self._listening, 90)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def provider(self, **settings):
        return RemoteProvider(**{"url": self.url, "token": self.token} | settings)

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextlib.contextmanager
def running(client=None, **settings):
    """Afterwards destroys all its sandboxes, by a `RemoteProvider` with the settings `client`."""
    with tempfile.TemporaryDirectory() as folder:
        provisioner = Provisioner(folder, **settings)
        try:
            provisioner.start()
            try:
                yield provisioner
            finally:
                if provisioner.process.poll() is not None:
                    provisioner.start()
                with provisioner.provider(**client or {}) as provider:
                    for sandbox in provider.list():
                        provider.destroy(sandbox.sandbox_id)
                # Its pool may have refilled since, and only a graceful end takes that away.
                provisioner.process.terminate()
                provisioner.process.wait()
        finally:
            provisioner.kill()


@contextlib.contextmanager
def served(**provider_settings):
    """Yields the settings of a `RemoteProvider`."""
    with running(**provider_settings) as provisioner:
        yield {"url": provisioner.url, "token": provisioner.token}
