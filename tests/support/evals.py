"""Inspect's self-check, and its command line.

Loading Inspect takes seconds, so only a worker that calls one of these does.
"""

import asyncio
import contextlib
import importlib.util
import os
import re
import sys
from pathlib import Path

from tests.support.processes import ROOT

_SOURCE = Path(importlib.util.find_spec("inspect_ai").origin).parent / "util/_sandbox/self_check.py"
CHECKS = re.findall(r"^async def (test_\w+)", _SOURCE.read_text(), re.MULTILINE)
NEED_ROOT = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")
INSPECT = [sys.executable, "-m", "inspect_ai._cli.main"]


def sandbox_type():
    """As Inspect finds it, which is by the entry point."""
    from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

    return registry_find_sandboxenv("noeta")


@contextlib.contextmanager
def environment(config=None):
    kind = sandbox_type()
    asyncio.run(kind.task_init("startup", config))
    try:
        yield asyncio.run(kind.sample_init("a task", config, {}))["default"]
    finally:
        asyncio.run(kind.task_cleanup("shutdown", config, True))


def self_check(name, environment):
    from inspect_ai.util._sandbox import self_check

    asyncio.run(getattr(self_check, name)(environment))


def eval_command(task, *options):
    """`task` is one of `eval_tasks.py`. Its log goes to ./logs."""
    source = f"{Path(__file__).with_name('eval_tasks.py')}@{task}"
    fixed = ["--model=mockllm/model", "--display=plain", "--log-format=json", "--log-dir=logs"]
    return [*INSPECT, "eval", source, *fixed, *options]


def variables(folder, **more):
    """With Inspect's own files kept in `folder`."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "XDG_DATA_HOME": str(folder)} | more
