"""Which heavy libraries a fresh process loads for each way of using the package."""

import json
import os
import subprocess
import sys
import tempfile
from typing import NamedTuple

HEAVY = {"docker", "kubernetes", "playwright", "fastapi"}


class Use(NamedTuple):
    code: str
    needs: frozenset[str] = frozenset()


USES = {
    "import noeta_sandbox": Use("import noeta_sandbox"),
    "noeta-sandbox --help": Use(
        "from noeta_sandbox.cli import main; sys.argv[1:] = ['--help']; main()"
    ),
    "DockerProvider()": Use(
        "from noeta_sandbox import DockerProvider; DockerProvider().close()", frozenset({"docker"})
    ),
    "KubernetesProvider()": Use(
        "from noeta_sandbox import KubernetesProvider; KubernetesProvider().close()",
        frozenset({"kubernetes"}),
    ),
    "RemoteProvider()": Use(
        "from noeta_sandbox import RemoteProvider;"
        "RemoteProvider('https://provisioner.invalid', token='t' * 32).close()"
    ),
}


def heavy_libraries_loaded_by(code):
    """No engine is reached, since a provider connects only at its first use."""
    report = "import atexit, json, sys; atexit.register(lambda: print(json.dumps([*sys.modules])))"
    with tempfile.TemporaryDirectory() as state:
        nowhere = {"KUBECONFIG": os.devnull, "DOCKER_HOST": f"unix://{state}/absent.sock"}
        output = subprocess.check_output(
            [sys.executable, "-c", f"{report}\n{code}"],
            env=os.environ | nowhere | {"NOETA_SANDBOX_STATE_DIR": state},
        )
    return HEAVY.intersection(json.loads(output.splitlines()[-1]))
