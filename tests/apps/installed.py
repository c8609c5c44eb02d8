"""Installs the pinned apps while an image is built, and keeps them in the temporary folder."""

import fcntl
import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from noeta_sandbox.engines.docker.image import default_tag
from noeta_sandbox.settings import DockerSettings
from tests.support.images import derived_image

FOLDER = "/opt/apps"
_PINS = Path(__file__).with_name("pins")
_INSTALL = f"""
    python3 -m venv {FOLDER}/venv
    {FOLDER}/venv/bin/pip install --no-cache-dir --no-deps --no-compile -r requirements.lock
    {FOLDER}/venv/bin/python -m compileall -qq -j0 venv/lib || true
    npm ci --ignore-scripts --no-audit --no-fund
"""


def _recipe():
    steps = [f"WORKDIR {FOLDER}"]
    for name in ("requirements.lock", "package.json", "package-lock.json"):
        text = (_PINS / name).read_text()
        # A line of a Dockerfile holds 64 KB.
        for start in range(0, len(text), 30_000):
            append = ["sh", "-c", f'printf %s "$0" >>{name}', text[start : start + 30_000]]
            steps.append(f"RUN {json.dumps(append)}")
    return [*steps, f"RUN {json.dumps(['sh', '-ec', _INSTALL])}"]


def installed(api):
    """The folder to mount at FOLDER. It lasts as long as the pins and the image's Python do."""
    recipe = _recipe()
    debian = api.inspect_image(default_tag())["RootFS"]["Layers"][:2]
    key = hashlib.sha256(f"{recipe} {debian}".encode()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"noeta-test-apps-{key}")
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            part = folder.with_suffix(".part")
            shutil.rmtree(part, ignore_errors=True)
            part.mkdir()
            with derived_image(api, *recipe, network=DockerSettings.load().build_network) as tag:
                chunks, _ = api.get_archive(api.create_container(tag), FOLDER)
                unpack = ["tar", "-x", "--strip-components=1", "-C", part]
                with subprocess.Popen(unpack, stdin=subprocess.PIPE) as tar:
                    tar.stdin.writelines(chunks)
                assert tar.returncode == 0
            part.rename(folder)
    return folder
