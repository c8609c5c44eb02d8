"""The latest release, from git."""

import subprocess
import sys

from uv import find_uv_bin

from tests.support.processes import ROOT, run

RELEASE = "0aa8921"


def is_in_history():
    return not subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT).returncode


def install_release(folder):
    """Returns its `PYTHONPATH`. Its libraries are this environment's."""
    archive = folder / "source.tar.gz"
    run("git", "archive", "--prefix=source/", f"--output={archive}", RELEASE)
    install = [find_uv_bin(), "pip", "install", "--no-deps", "--python", sys.executable]
    run(*install, "--compile-bytecode", "--target", folder / "site", archive)
    return str(folder / "site")
