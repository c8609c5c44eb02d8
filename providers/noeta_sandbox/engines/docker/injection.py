"""Giving the daemon to an image that has none, on a read-only volume that its sandboxes share."""

import re
from typing import Any

import docker
import docker.errors
import docker.types

from noeta_sandbox.basics.text import printable
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.accounts import declared_user
from noeta_sandbox.errors import ImageError
from noeta_sandbox.records.models import Blueprint
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox_tools import wire

RUNTIME_LABEL = "noeta-sandbox.runtime"
_FILLED_AT = "/runtime"


def pins(
    api: docker.APIClient, blueprint: Blueprint, image_id: str, settings: DockerSettings
) -> dict[str, Any]:
    """What a blueprint must add for this image: nothing, if it has a daemon of its own."""
    config = api.inspect_image(image_id)["Config"] or {}  # type: ignore[no-untyped-call]
    may_use_its_own = not blueprint.allowed_hosts  # an earlier release's knows no proxy
    if may_use_its_own and config.get("Entrypoint") == wire.LAUNCH:
        return {}
    ours = image.find(api, image.our_tag(api, settings))
    # A build takes minutes and a network, so first see if the image only hides its daemon.
    if may_use_its_own and ours is None and _holds_daemon(api, image_id):
        return {}
    path = next((entry for entry in config.get("Env") or [] if entry.startswith("PATH=")), "")
    return {
        "daemon_image": ours or image.resolve(api, "", settings),
        "placement": {
            "user": declared_user(config),
            "tools_in_root": bool(re.search("[=:]/root/", path)),
        },
    }


def mounts(blueprint: Blueprint) -> list[Any]:
    return [_mount(blueprint, wire.RUNTIME, read_only=True)] if blueprint.daemon_image else []


def volume_of(image_id: str) -> str:
    return f"noeta-runtime-{image_id.removeprefix('sha256:')[:16]}"


def is_volume(name: str) -> bool:
    return bool(re.fullmatch("noeta-runtime-[0-9a-f]{16}", name))


def fill_if_empty(api: docker.APIClient, blueprint: Blueprint, container: str) -> None:
    try:
        api.get_archive(container, wire.INJECTED_LAUNCH[0])[0].close()
    except docker.errors.NotFound:
        fill(api, blueprint)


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
        platform=blueprint.platform,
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


def _holds_daemon(api: docker.APIClient, image_id: str) -> bool:
    container = api.create_container(
        image_id, entrypoint=["true"], labels={RUNTIME_LABEL: ""}, use_config_proxy=False
    )
    try:
        api.get_archive(container, wire.LAUNCH[-1])[0].close()
    except docker.errors.NotFound:
        return False
    finally:
        api.remove_container(container, True, force=True)
    return True


def _mount(blueprint: Blueprint, target: str, *, read_only: bool) -> Any:
    return docker.types.Mount(
        target,
        volume_of(blueprint.daemon_image),
        type="volume",
        read_only=read_only,
        no_copy=True,  # or the first image to mount it would choose every sandbox's daemon
        labels={RUNTIME_LABEL: ""},
    )
