"""The peers' libraries, their one image, and removing their containers."""

import hashlib
import importlib.metadata
import subprocess
import sys
import time

from benchmarks.report import DOWNLOADS
from noeta_sandbox.settings import DockerSettings

_INSTALLED = DOWNLOADS / "peers"


def load(distribution):
    """Makes the peers importable, and returns this one's version."""
    if str(_INSTALLED) not in sys.path:
        sys.path.append(str(_INSTALLED))  # last, so that our code runs on the packages of .venv
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        raise SystemExit("The peers are not installed. Run `make bench-peers`.") from None


def image():
    """The base and Python of our image, with SWE-ReX's server. It is kept for later runs."""
    settings = DockerSettings.load()
    pins = " ".join(f"{name}=={load(name)}" for name in ("swe-rex", "aiohttp"))
    recipe = f"""
        FROM {settings.base_image}
        RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-venv
        RUN python3 -m venv /opt/rex && /opt/rex/bin/pip install --no-cache-dir {pins}
        RUN python3 -m compileall -q /usr/lib/python3.*
        ENV PATH=/opt/rex/bin:$PATH
        CMD ["bash"]
    """
    tag = f"noeta-bench-peers:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if _docker("image", "inspect", tag).returncode:
        network = ["--network", settings.build_network] if settings.build_network else []
        built = _docker("build", "--force-rm", "--tag", tag, *network, "-", input=recipe)
        if built.returncode:
            raise RuntimeError(f"The peers' image did not build:\n{built.stdout}{built.stderr}")
    return tag


def remove(container):
    """At once and to the end, so that no clean-up works on into the next contender's turn."""
    for _ in range(200):
        _docker("rm", "--force", container)
        if _docker("container", "inspect", container).returncode:
            return
        time.sleep(0.05)
    raise TimeoutError(f"The container {container} could not be removed.")


def _docker(*arguments, **options):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, **options)
