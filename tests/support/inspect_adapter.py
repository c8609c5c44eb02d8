"""A `Sandbox` as Inspect's conformance suite wants it."""

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
)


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
