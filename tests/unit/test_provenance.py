"""Histories as the classic builder records them. `docker/test_pruning.py` has real ones."""

import re
from importlib.resources import files

from noeta_sandbox.engines.docker.image.provenance import own_steps

SITE = "/opt/noeta-sandbox/runtime/site"
_TEXT = files("noeta_sandbox_tools").joinpath("Dockerfile").read_text().replace("\\\n", "")
OURS = re.findall(r"^(?!ARG |FROM )[A-Z]+ .*", _TEXT, re.MULTILINE)


def own(*steps):
    history = [{"CreatedBy": step} for step in reversed(("ADD base", *steps))]
    return own_steps(history, named=False)


def test_our_build_is_known_whatever_its_last_command():
    *first, last_run, user = OURS
    assert own(*OURS) == own(*first, f"{last_run} && more", user) == len(OURS)


def test_a_users_build_that_adds_to_our_folder_is_not_ours():
    assert own(*OURS, "USER root", f"RUN pip install x --target {SITE}", "USER 1000:1000") == 0
