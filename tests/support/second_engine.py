"""A Docker engine that no other test uses, which a test may restart or prune."""

import contextlib
import os
import shutil
import subprocess
import tempfile

import pytest

from noeta_sandbox.engines.docker.image import default_tag
from tests.support.processes import ROOT

SMALL = "small:1"
LEFT_OUT = [
    "proc",
    "sys",
    "dev",
    "usr/share",
    "usr/include",
    "usr/lib/gcc",
    "usr/libexec/gcc",
    "usr/local/bin/uv",
    "usr/lib/*/libLLVM*",
    "usr/lib/*/libnode*",
    "usr/lib/*/*.a",
    "usr/lib/chromium",
    "opt/noeta-sandbox/lib/playwright",
]


class SecondEngine:
    def __init__(self, folder):
        self.folder = folder
        self.host = f"unix://{folder}/docker.sock"

    def start(self):
        self._script("start", self.folder, "--isolated")

    def stop(self):
        self._script("stop", self.folder)

    def _script(self, *arguments):
        subprocess.run([ROOT / "scripts/private-engine", *arguments], check=True)


@contextlib.contextmanager
def started():
    """It has one image, SMALL: ours less its browser, compilers and Node.js."""
    if os.getuid() or not shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("NOT TESTED ON A SECOND ENGINE: that needs root and a local dockerd")
    engine = SecondEngine(tempfile.mkdtemp(prefix="engine-", dir="/var/tmp"))
    engine.start()
    try:
        excludes = " ".join(f"--exclude='./{path}'" for path in LEFT_OUT)
        subprocess.run(
            f"docker run --rm -u0 --log-driver none --entrypoint tar {default_tag()} -cC / "
            f"{excludes} . | docker -H {engine.host} import - {SMALL}",
            shell=True,
            check=True,
        )
        yield engine
    finally:
        engine.stop()
        subprocess.run(["umount", "--quiet", f"{engine.folder}/run/netns/default"], check=False)
        shutil.rmtree(engine.folder)
