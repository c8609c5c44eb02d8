"""Builds the tests' images while ours is being built. A test that finds none builds its own."""

import os
import sys
import tempfile
from pathlib import Path

from noeta_sandbox.engines.docker.api import connect
from tests.support.cluster import load_into_cluster
from tests.support.images import RECIPES, provisioner_image, users_image
from tests.support.processes import run
from tests.support.release import install_release, is_in_history

if __name__ == "__main__":
    with connect() as api:
        for name in RECIPES:
            load_into_cluster(users_image(api, name))
    if os.environ.get("NOETA_TEST_CLUSTER_LOAD"):
        load_into_cluster(provisioner_image())
    if is_in_history():
        with tempfile.TemporaryDirectory() as folder:
            env = os.environ | {"PYTHONPATH": install_release(Path(folder))}
            run(sys.executable, "-m", "noeta_sandbox", "build", env=env)
