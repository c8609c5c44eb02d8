"""The peer SWE-ReX, through its own `DockerDeployment`, with nothing to pull or install."""

import asyncio
import contextlib
import hashlib
import importlib.metadata
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.report import DOWNLOADS
from noeta_sandbox.settings import DockerSettings

_PEERS = DOWNLOADS / "peers"
_LOCK = Path(__file__).with_name("peers.lock")


class SweRex:
    def __init__(self):
        if not (_PEERS / "swerex").is_dir():
            raise SystemExit("The peers are not installed. Run `make bench-peers`.")
        sys.path.append(str(_PEERS))  # last, so that our code runs on the packages of .venv
        os.environ["SWE_REX_LOG_STREAM_LEVEL"] = "ERROR"
        from swerex.deployment.docker import DockerDeployment
        from swerex.runtime.abstract import Command

        self._deployment, self._command = DockerDeployment, Command
        self._image = _image()
        self.name = f"SWE-ReX {importlib.metadata.version('swe-rex')}"

    @contextlib.contextmanager
    def started(self):
        """Yields `execute(argv)`, which gives the exit code, the output and the seconds taken."""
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
                    _remove(name)


def _remove(container):
    """Its `--rm` would go on working into the next contender's turn."""
    for _ in range(200):
        _docker("rm", "--force", container)
        if _docker("container", "inspect", container).returncode:
            return
        time.sleep(0.05)
    raise TimeoutError(f"The container {container} could not be removed.")


def _image():
    """The base and Python of our image. It is kept, so that later runs need not build it."""
    settings = DockerSettings.load()
    pins = [line for line in _LOCK.read_text().splitlines() if not line.startswith("#")]
    recipe = f"""
        FROM {settings.base_image}
        RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-venv
        RUN python3 -m venv /opt/rex && /opt/rex/bin/pip install --no-cache-dir {shlex.join(pins)}
        RUN python3 -m compileall -q /usr/lib/python3.*
        ENV PATH=/opt/rex/bin:$PATH
    """
    tag = f"noeta-bench-swe-rex:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if _docker("image", "inspect", tag).returncode:
        network = ["--network", settings.build_network] if settings.build_network else []
        built = _docker("build", "--force-rm", "--tag", tag, *network, "-", input=recipe)
        if built.returncode:
            raise RuntimeError(f"SWE-ReX's image did not build:\n{built.stdout}{built.stderr}")
    return tag


def _docker(*arguments, **options):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, **options)
