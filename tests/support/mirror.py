"""A mirror of pip, npm and apt on a sandbox's own loopback, which any engine lets it reach."""

import fcntl
import hashlib
import json
import tempfile
from pathlib import Path

from noeta_sandbox.engines.docker.image import default_tag
from noeta_sandbox.settings import DockerSettings
from tests.support import fill_mirror
from tests.support.images import derived_image

_PORT = 8099
_URL = f"http://127.0.0.1:{_PORT}"
_SERVE = f"""
    tar -xf /tmp/mirror.tar -C /tmp
    pip config set global.index-url {_URL}/pip
    printf 'registry={_URL}/npm\\naudit=false\\nupdate-notifier=false\\n' >~/.npmrc
    nohup python3 -m http.server {_PORT} --bind 127.0.0.1 --directory /tmp/mirror &>/dev/null &
    curl -fsS -o /dev/null --retry 30 --retry-delay 1 --retry-connrefused {_URL}
"""
_POINT_APT = f"""
    rm -rf /etc/apt/sources.list.d/*
    echo 'deb [trusted=yes] {_URL}/apt ./' >/etc/apt/sources.list
"""


def fetched(api):
    """A tar of the packages, kept for as long as they and the image's Debian packages stay."""
    program = Path(fill_mirror.__file__).read_text()
    debian = api.inspect_image(default_tag())["RootFS"]["Layers"][:2]
    key = hashlib.sha256(f"{program} {_URL} {debian}".encode()).hexdigest()[:12]
    tar = Path(tempfile.gettempdir(), f"noeta-test-mirror-{key}.tar")
    with tar.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tar.exists():
            fill = f"RUN {json.dumps(['python3', '-c', program, _URL])}"
            with derived_image(api, fill, network=DockerSettings.load().build_network) as tag:
                chunks, _ = api.get_archive(api.create_container(tag), "/mirror")
                tar.with_suffix(".part").write_bytes(b"".join(chunks))
            tar.with_suffix(".part").rename(tar)
    return tar


def serve(box, tar, *, apt):
    """Points pip and npm at it, and apt if asked, which needs a sandbox with `sudo`."""
    box.files.upload(tar, "/tmp/mirror.tar")
    done = box.run(["bash", "-ec", _SERVE])
    assert done.exit_code == 0, done.stderr
    if apt:
        done = box.run(["bash", "-ec", _POINT_APT], user="root")
        assert done.exit_code == 0, done.stderr
