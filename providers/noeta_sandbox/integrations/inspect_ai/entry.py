"""The entry point, which Inspect loads also for those who never use the type.

So it takes only names that old versions of Inspect have too, and loads the rest at first use.
"""

import os
from typing import TYPE_CHECKING, Any

from inspect_ai.util import SandboxEnvironment, sandboxenv

from noeta_sandbox.integrations.extras import needing

if TYPE_CHECKING:
    from pydantic import BaseModel

    from noeta_sandbox.integrations.inspect_ai.fleet import Fleet

CONFIG_FILE = "noeta.yaml"
# Claimed in order to refuse them. Inspect would else drop them, and the eval would run in
# another image, and on another network, than its author chose.
_DOCKER_FILES = (
    *("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"),
    "Dockerfile",
)


def _fleet() -> "Fleet":
    with needing("inspect"):
        from noeta_sandbox.integrations.inspect_ai.fleet import FLEET
    return FLEET


class NoetaType(SandboxEnvironment):
    """What Inspect calls on the class. `NoetaEnvironment` adds what it calls on a sandbox."""

    @classmethod
    def config_files(cls) -> list[str]:
        return [CONFIG_FILE, *_DOCKER_FILES]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> "BaseModel":
        from noeta_sandbox.integrations.inspect_ai.config import NoetaConfig

        return NoetaConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int | None:
        return 2 * (os.cpu_count() or 1)  # as for Inspect's own Docker sandboxes

    @classmethod
    async def task_init(cls, task_name: str, config: "BaseModel | str | None") -> None:
        await _fleet().begin(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: "BaseModel | str | None", metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sample = str(metadata.get("__sample_id__", ""))
        return {"default": await _fleet().start(config, task_name, sample)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: "BaseModel | str | None",
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        await _fleet().destroy(environments.values())

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: "BaseModel | str | None", cleanup: bool
    ) -> None:
        await _fleet().end(cleanup=cleanup)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        _fleet().clear(id)


sandboxenv(name="noeta")(NoetaType)
