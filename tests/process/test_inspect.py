"""Inspect's conformance suite for sandboxes, run against `Sandbox`."""

import asyncio

import pytest
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox import self_check

from noeta_sandbox import Sandbox

NEED_A_SECOND_USER = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")
ONE_USER = pytest.mark.xfail(
    reason="It adds an account as root and switches to it. A sandbox has one user.",
    raises=SandboxUserUnsupportedError,
    strict=True,
)
MARKS = dict.fromkeys(NEED_A_SECOND_USER, ONE_USER) | {
    name: pytest.mark.slow for name in self_check.__all__ if "timeout_kills" in name
}


class Adapter(SandboxEnvironment):
    def __init__(self, sandbox):
        super().__init__()
        self._sandbox = sandbox

    async def exec(self, cmd, input=None, cwd=None, env=None, user=None, timeout=None, **hints):
        refuse(user)
        done = self._sandbox.run(cmd, stdin=input, cwd=cwd, env=env, timeout=timeout)
        if done.timed_out:
            raise TimeoutError
        return ExecResult(
            done.exit_code == 0, done.exit_code, done.stdout.decode(), done.stderr.decode()
        )

    async def write_file(self, file, contents, *, user=None):
        refuse(user)
        self._sandbox.files.write(file, contents)

    async def read_file(self, file, text=True, *, user=None):
        refuse(user)
        limits = SandboxEnvironmentLimits
        content = self._sandbox.files.read(file, length=limits.MAX_READ_FILE_SIZE + 1)
        if len(content) > limits.MAX_READ_FILE_SIZE:
            raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    @classmethod
    async def sample_cleanup(cls, task_name, config, environments, interrupted):
        """The `box` fixture owns the sandbox."""


def refuse(user):
    if user is not None:
        raise SandboxUserUnsupportedError(f"A sandbox cannot switch to the user {user}.")


def test_no_check_has_gone_missing():
    assert len(self_check.__all__) == 50
    assert set(NEED_A_SECOND_USER) < set(self_check.__all__)


@pytest.mark.parametrize(
    "check", [pytest.param(name, marks=MARKS.get(name, ())) for name in self_check.__all__]
)
def test_self_check(box, check):
    with Sandbox(box.handle) as sandbox:
        asyncio.run(getattr(self_check, check)(Adapter(sandbox)))
