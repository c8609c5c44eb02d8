"""Giving the daemon to an image that has none, on a read-only volume that its sandboxes share."""

from typing import Any

import docker
import docker.types

from noeta_sandbox.errors import ImageError
from noeta_sandbox.ledger.record import Blueprint
from noeta_sandbox.text import printable
from noeta_sandbox_tools import wire

RUNTIME_LABEL = "noeta-sandbox.runtime"
_FILLED_AT = "/runtime"


def has_daemon(config: dict[str, Any]) -> bool:
    """Whether this is the configuration of our image, or of one that was built on it."""
    return config.get("Entrypoint") == wire.LAUNCH


def mounts(blueprint: Blueprint) -> list[Any]:
    return [_mount(blueprint, wire.RUNTIME, read_only=True)] if blueprint.daemon_image else []


def fill(api: docker.APIClient, blueprint: Blueprint) -> None:
    """For a volume that Docker has just made, empty. Several processes may do this at once."""
    host_config = api.create_host_config(
        mounts=[_mount(blueprint, _FILLED_AT, read_only=False)],
        network_mode="none",
        cap_drop=["ALL"],
        log_config=docker.types.LogConfig(type="json-file"),
    )
    container = api.create_container(
        blueprint.daemon_image,
        entrypoint=[*wire.INJECT, _FILLED_AT, "durably"],
        user="0:0",
        labels={RUNTIME_LABEL: ""},
        host_config=host_config,
        use_config_proxy=False,
    )
    try:
        api.start(container)
        if api.wait(container)["StatusCode"]:
            log = printable(api.logs(container, tail=5).decode(errors="replace"))
            raise ImageError(f"Could not copy the daemon to a volume. Check Docker's disk.\n{log}")
    finally:
        api.remove_container(container, force=True)


def _mount(blueprint: Blueprint, target: str, *, read_only: bool) -> Any:
    return docker.types.Mount(
        target,
        f"noeta-runtime-{blueprint.daemon_image.removeprefix('sha256:')[:16]}",
        type="volume",
        read_only=read_only,
        no_copy=True,  # or the first image to mount it would choose every sandbox's daemon
        labels={RUNTIME_LABEL: ""},
    )
