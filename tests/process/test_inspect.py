"""Inspect's conformance suite for sandboxes, run against `Sandbox`.

Loading Inspect takes seconds, so only the worker that runs this file does.
"""

import asyncio
import importlib.util
import re
from pathlib import Path

import pytest

from noeta_sandbox import Sandbox

SOURCE = Path(importlib.util.find_spec("inspect_ai").origin).parent / "util/_sandbox/self_check.py"
CHECKS = re.findall(r"^async def (test_\w+)", SOURCE.read_text(), re.MULTILINE)
NEED_A_SECOND_USER = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")
SLOW = (
    "test_read_and_write_large_file_binary",
    "test_exec_timeout",
    "test_exec_timeout_kills_process",
    "test_exec_timeout_kills_child_processes",
)


def test_no_check_has_gone_missing():
    from inspect_ai.util._sandbox import self_check

    assert len(self_check.__all__) == 50
    assert sorted(self_check.__all__) == sorted(CHECKS)
    assert set(NEED_A_SECOND_USER) < set(self_check.__all__)


@pytest.mark.parametrize(
    "check", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CHECKS]
)
def test_self_check(box, check, request):
    from inspect_ai.util import SandboxUserUnsupportedError
    from inspect_ai.util._sandbox import self_check

    from tests.support.inspect_adapter import Adapter

    if check in NEED_A_SECOND_USER:
        reason = "It adds an account as root and switches to it. A sandbox has one user."
        request.applymarker(
            pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError, strict=True)
        )
    with Sandbox(box.handle) as sandbox:
        asyncio.run(getattr(self_check, check)(Adapter(sandbox)))
