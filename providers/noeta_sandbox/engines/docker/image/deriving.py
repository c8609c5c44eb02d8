"""Deriving images: ours with more packages, and a user's with the browser."""

from typing import Any

import docker

from noeta_sandbox.engines.docker.api import translated
from noeta_sandbox.engines.docker.image.builder import as_base, run_build
from noeta_sandbox.engines.docker.image.building import build, build_if_absent
from noeta_sandbox.engines.docker.image.packages import Packages
from noeta_sandbox.engines.docker.image.platforms import tag_for
from noeta_sandbox.engines.docker.image.progress import say
from noeta_sandbox.engines.docker.image.pulling import pull_again, pull_if_absent
from noeta_sandbox.engines.image_context import (
    default_tag,
    derived_context,
    derived_tag,
    extended_context,
    extended_tag,
)
from noeta_sandbox.errors import ImageError
from noeta_sandbox.settings import DockerSettings

_NO_PACKAGES = Packages()
_ROOM = "The build needs a tag of the form name:tag, and 1 GB free on the engine's disk."


def extend(
    api: docker.APIClient,
    packages: Packages,
    settings: DockerSettings,
    *,
    tag: str | None = None,
) -> str:
    """Add `packages` to our image, and return the new image's tag."""
    _refuse_default(api, tag, settings)
    steps, platform = packages.steps(), settings.platform
    tag = tag or tag_for(api, extended_tag(steps), platform)
    ours = build_if_absent(api, settings)
    arguments = {"BASE": ours, "OWN_USER": _config(api, ours)["User"]}
    try:
        run_build(api, extended_context(steps), tag, arguments, settings)
    except ImageError as error:
        raise ImageError(f"Could not build {tag!r}: {error}\n{packages.remedy()}") from error
    return tag


def derive(
    api: docker.APIClient,
    base: str,
    settings: DockerSettings,
    *,
    tag: str | None = None,
    packages: Packages = _NO_PACKAGES,
    refresh: bool = False,
) -> str:
    """Add the browser to `base` as one more layer, then `packages`. Returns the new image's tag."""
    _refuse_default(api, tag, settings)
    platform = settings.platform
    base_id = (pull_again if refresh else pull_if_absent)(api, base, platform)
    config = _config(api, base_id)
    if config.get("OnBuild"):
        raise ImageError(
            f"The image {base} has ONBUILD instructions, which would run and change it. "
            "Build your own image from it first, and give that one as the base."
        )
    steps = packages.steps()
    tag = tag or tag_for(api, derived_tag(base, base_id + steps), platform)
    # Ids, so that no name of the user's reaches the Dockerfile.
    arguments = {
        "OURS": _ours(api, base, settings),
        "BASE": as_base(api, base_id, settings),
    }
    if packages:
        arguments["OWN_USER"] = config.get("User") or "0"
    archive = derived_context(steps)
    try:
        run_build(api, archive, tag, arguments, settings, offline=not packages, cache=not refresh)
    except ImageError as error:
        remedy = f"{packages.remedy()} {_ROOM}" if packages else _ROOM
        raise ImageError(f"Could not build {tag!r} from {base}: {error}\n{remedy}") from error
    return tag


def _refuse_default(api: docker.APIClient, tag: str | None, settings: DockerSettings) -> None:
    ours = default_tag(), tag_for(api, default_tag(), settings.platform)
    if tag and tag.removeprefix("docker.io/").removeprefix("library/") in ours:
        raise ImageError(f"{tag} is the tag of the default image. Choose another.")


def _config(api: docker.APIClient, image_id: str) -> dict[str, Any]:
    with translated(f"inspect the image {image_id}"):
        return api.inspect_image(image_id)["Config"] or {}  # type: ignore[no-untyped-call]


def _ours(api: docker.APIClient, base: str, settings: DockerSettings) -> str:
    try:
        return build_if_absent(api, settings)
    except ImageError as error:
        # Where only a mirror answers, the given base may be the one Debian image in reach.
        say(f"{error}\nBuilding {default_tag()} from {base} instead.")
        return build(api, settings.model_copy(update={"base_image": base}))
