"""Pulling an image from its registry."""

import re
from collections.abc import Callable

import docker
import docker.auth
import docker.errors

from noeta_sandbox.basics.text import printable
from noeta_sandbox.engines.docker.api import translated
from noeta_sandbox.engines.docker.image.credentials import login_for
from noeta_sandbox.engines.docker.image.names import find, id_of
from noeta_sandbox.engines.docker.image.progress import PullProgress, say
from noeta_sandbox.errors import ConfigError, ImageError

# The engine passes on a registry's refusal as text, under any status.
_REFUSAL = re.compile(r"unauthorized|denied|forbidden|authentication required|basic auth", re.I)


def pull_if_absent(api: docker.APIClient, name: str) -> str:
    return find(api, name) or _pull(api, name)


def pull_again(api: docker.APIClient, name: str, progress: Callable[[str], None]) -> str:
    """The id of the registry's current `name`, or of the engine's own where that fails."""
    if not (present := find(api, name)):
        return _pull(api, name)
    with translated(f"inspect the image {name}"):
        digests = api.inspect_image(present).get("RepoDigests")  # type: ignore[no-untyped-call]
    # Pulling the name of an image that was made here could replace it with a stranger's.
    if not digests:
        progress(f"{name} came from no registry, so it is used as it is.")
        return present
    try:
        return _pull(api, name)
    except ImageError as error:
        progress(f"{error}\nUsing the {name} that the engine has.")
        return present


def _pull(api: docker.APIClient, name: str) -> str:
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
        if not _REFUSAL.search(str(cause)):
            remedy = "Check its name and the network, and run `docker login` if it is private."
        elif login:
            remedy = f"{registry} refused your login. Check the name, or `docker login {registry}`."
        else:
            remedy = f"Check the name. If the image is private, run `docker login {registry}`."
        return ImageError(
            printable(f"Could not pull the image {name}: {cause}. {login_fault}{remedy}")
        )

    say(f"pulling the image {name}.")
    progress = PullProgress(name)
    with translated(f"pull the image {name}"):
        try:
            # Given no tag, the library asks for `latest`, where the engine would pull them all.
            for event in api.pull(name, auth_config=login, stream=True, decode=True):
                if "error" in event:
                    raise failed(event["error"])
                progress.update(event)
        except docker.errors.APIError as error:
            raise failed(error.explanation) from error
        progress.finish()
        return id_of(api, name)
