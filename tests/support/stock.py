from pathlib import Path

import httpx
from noeta.builtins.sandbox.impl import AioBrowserBackend, AioSandboxExecEnv
from noeta.sdk import MountSpec, SandboxSpec, encode_exec_env_ref

WORKSPACE = Path("/workspace")
RESTARTED = "The sandbox restarted"


def spec(workspace=None, mounts=(), image="", **rest):
    if workspace:
        mounts = (*mounts, MountSpec(str(workspace), "/workspace"))
    return SandboxSpec(image=image, mounts=tuple(mounts), **rest)


class Stock:
    """A sandbox as the SDK's own adapters see it."""

    def __init__(self, handle):
        self.handle = handle
        self.id = handle.sandbox_id
        self.ref = encode_exec_env_ref(handle.base_url, handle.sandbox_id)
        self.key = handle.auth.connect_headers()["X-AIO-API-Key"]
        address = {"base_url": handle.base_url, "auth_headers": handle.auth.connect_headers}
        self.env = AioSandboxExecEnv(**address)
        self.browser = AioBrowserBackend(**address)

    def run(self, command, timeout=60, cap=256 * 1024, **rest):
        return self.env.run_argv(
            ["bash", "-c", command], cwd=WORKSPACE, timeout_s=timeout, output_cap=cap, **rest
        )

    def out(self, command):
        done = self.run(command)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    def post(self, path, body, key=None):
        return httpx.post(
            self.handle.base_url + path,
            json=body,
            headers={"X-AIO-API-Key": self.key if key is None else key},
            trust_env=False,
            verify=False,  # plain HTTP, and loading certificates takes longer than the call
            timeout=60,
        )

    def count(self, argv):
        """How many processes have exactly this command line."""
        return int(
            self.out(
                "for p in /proc/[0-9]*; do tr '\\0' ' ' <$p/cmdline; echo; done 2>/dev/null"
                f" | grep -cx '{argv} ' || true"
            ).splitlines()[-1]
        )


def allocate(provider, task="task", **of_spec):
    return Stock(provider.allocate(task, spec(**of_spec)))
