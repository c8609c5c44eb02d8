"""Pulling an image from its registry."""

import re

import docker
import docker.auth
import docker.errors

from noeta_sandbox.basics.text import printable
from noeta_sandbox.engines.docker.api import translated, unless_absent
from noeta_sandbox.engines.docker.image.credentials import login_for
from noeta_sandbox.engines.docker.image.names import add_tag, find, id_of
from noeta_sandbox.engines.docker.image.platforms import (
    is_foreign,
    keeps_platforms_together,
    other_platform,
    own_platform,
    pulled_tag,
)
from noeta_sandbox.engines.docker.image.progress import Meter, PullProgress, say
from noeta_sandbox.errors import ConfigError, ImageError

# The engine passes on a registry's refusal as text, under any status.
_REFUSAL = re.compile(r"unauthorized|denied|forbidden|authentication required|basic auth", re.I)
# As Docker's two image stores and Podman say it.
_NO_BUILD = re.compile(
    r"no matching manifest|no match for platform|(match|provide) the specified platform"
    r"|no image found in (manifest list|image index)"
)


def pull_if_absent(api: docker.APIClient, name: str, platform: str | None) -> str:
    return _present(api, name, platform) or _pull_aside(api, name, platform)


def pull_again(api: docker.APIClient, name: str, platform: str | None) -> str:
    """The id of the registry's current `name`, or of the engine's own where that fails."""
    if not (present := _present(api, name, platform)):
        return _pull_aside(api, name, platform)
    if _was_made_here(api, name):
        say(f"{name} came from no registry, so it is used as it is.")
        return present
    try:
        return _pull_aside(api, name, platform)
    except ImageError as error:
        say(f"{error}\nUsing the {name} that the engine has.")
        return present


def _present(api: docker.APIClient, name: str, platform: str | None) -> str | None:
    named = find(api, name)
    other = named and platform and other_platform(api, named, platform)
    if not platform or (named and not other):
        return named
    if other and _was_made_here(api, name):
        raise ImageError(
            f"The image {name} was built here for {other}, but {platform} is wanted. Build it for "
            "that, or change the `platform` setting or DOCKER_DEFAULT_PLATFORM."
        )
    return find(api, pulled_tag(name, platform))


def _was_made_here(api: docker.APIClient, name: str) -> bool:
    """Pulling the name of such an image could replace it with a stranger's."""
    with translated(f"inspect the image {name}"):
        found = find(api, name)
        return bool(found and not api.inspect_image(found).get("RepoDigests"))  # type: ignore[no-untyped-call]


def _pull_aside(api: docker.APIClient, name: str, platform: str | None) -> str:
    """A pull moves the name, which the user's own `docker run` would follow. So that is undone."""
    if not platform:
        return _pull(api, name, None)
    before = find(api, name)
    aside = bool(other_platform(api, before, platform) if before else is_foreign(api, platform))
    try:
        pulled = _pull(api, name, platform)
        # An image that lists no platforms is pulled whichever is asked for.
        if not keeps_platforms_together(api) and (other := other_platform(api, pulled, platform)):
            raise ImageError(f"The image {name} is for {other}. {_no_build_for(platform)}")
    except ImageError:
        _put_back(api, name, before)
        raise
    if aside:
        add_tag(api, pulled, pulled_tag(name, platform))
        _put_back(api, name, before)
    return pulled


def _put_back(api: docker.APIClient, name: str, before: str | None) -> None:
    if "@" in name or find(api, name) == before:
        return
    if before:
        add_tag(api, before, name)
    else:
        with translated(f"take the name {name} off"), unless_absent():
            api.remove_image(name, noprune=True)


def _no_build_for(platform: str) -> str:
    example = "linux/arm64" if platform == "linux/amd64" else "linux/amd64"
    return (
        f"It has no build for {platform}. Set `platform` or DOCKER_DEFAULT_PLATFORM to one that it "
        f"has, such as {example}, or use another image."
    )


def _pull(api: docker.APIClient, name: str, platform: str | None) -> str:
    try:
        registry, _ = docker.auth.resolve_repository_name(name)
    except docker.errors.InvalidRepository as error:
        raise ImageError(
            f"{name!r} is not an image name: {error}. Write it as name:tag."
        ) from error
    try:
        login, login_fault = login_for(registry), ""
    except ConfigError as error:
        # A public image needs no login.
        login, login_fault = {}, f"{error} "

    def failed(cause: object) -> ImageError:
        if _NO_BUILD.search(str(cause)):
            remedy = _no_build_for(platform or own_platform(api))
        elif not _REFUSAL.search(str(cause)):
            remedy = "Check its name and the network, and run `docker login` if it is private."
        elif login:
            remedy = f"{registry} refused your login. Check the name, or `docker login {registry}`."
        else:
            remedy = f"Check the name. If the image is private, run `docker login {registry}`."
        return ImageError(
            printable(f"Could not pull the image {name}: {cause}. {login_fault}{remedy}")
        )

    say(f"pulling the image {name}.")
    progress = PullProgress()
    with Meter(lambda: f"pulling: {progress.summary}"), translated(f"pull the image {name}"):
        try:
            # Given no tag, the library asks for `latest`, where the engine would pull them all.
            for event in api.pull(
                name, auth_config=login, platform=platform, stream=True, decode=True
            ):
                if "error" in event:
                    raise failed(event["error"])
                progress.update(event)
        except docker.errors.APIError as error:
            raise failed(error.explanation) from error
        image_id = id_of(api, name)
    say(f"pulled {name}: {progress.summary}")
    return image_id
