"""Deriving, from a user's image, one that has the browser."""

from collections.abc import Callable

import docker

from noeta_sandbox.engines.docker.api import translated
from noeta_sandbox.engines.docker.image.builder import run_build
from noeta_sandbox.engines.docker.image.building import build, build_if_absent
from noeta_sandbox.engines.docker.image.pulling import pull_if_absent
from noeta_sandbox.engines.image_context import default_tag, derived_context, derived_tag
from noeta_sandbox.errors import ImageError
from noeta_sandbox.settings import DockerSettings


def derive(
    api: docker.APIClient,
    base: str,
    settings: DockerSettings,
    *,
    tag: str | None = None,
    progress: Callable[[str], None],
) -> str:
    """Add the browser to `base` as one more layer, and return the new image's tag."""
    if tag and tag.removeprefix("docker.io/").removeprefix("library/") == default_tag():
        raise ImageError(f"{tag} is the tag of the default image. Choose another.")
    base_id = pull_if_absent(api, base)
    _refuse_triggers(api, base, base_id)
    tag = tag or derived_tag(base, base_id)
    # Ids, so that no text of the user's reaches the Dockerfile.
    arguments = {"OURS": _ours(api, base, settings, progress), "BASE": base_id}
    try:
        run_build(api, derived_context(), tag, arguments, "none", progress)
    except ImageError as error:
        raise ImageError(
            f"Could not build {tag!r} from {base}: {error}\n"
            "The build needs a tag of the form name:tag, and 1 GB free on the engine's disk."
        ) from error
    return tag


def _refuse_triggers(api: docker.APIClient, base: str, base_id: str) -> None:
    with translated(f"inspect the image {base}"):
        config = api.inspect_image(base_id)["Config"]  # type: ignore[no-untyped-call]
    if config and config.get("OnBuild"):
        raise ImageError(
            f"The image {base} has ONBUILD instructions, which would run and change it. "
            "Build your own image from it first, and give that one as the base."
        )


def _ours(
    api: docker.APIClient, base: str, settings: DockerSettings, progress: Callable[[str], None]
) -> str:
    try:
        return build_if_absent(api, settings)
    except ImageError as error:
        # Where only a mirror answers, the given base may be the one Debian image in reach.
        progress(f"{error}\nBuilding {default_tag()} from {base} instead.")
        return build(api, base=base, network=settings.build_network, progress=progress)
