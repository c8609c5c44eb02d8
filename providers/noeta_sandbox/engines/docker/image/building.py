"""Building our own image."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import docker

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.command_line import on_docker
from noeta_sandbox.engines.docker.image.builder import as_base, run_build
from noeta_sandbox.engines.docker.image.names import find
from noeta_sandbox.engines.docker.image.platforms import own_platform, tag_for
from noeta_sandbox.engines.docker.image.pulling import pull_again, pull_if_absent
from noeta_sandbox.engines.image_context import context, default_tag
from noeta_sandbox.errors import ConfigError, ImageError
from noeta_sandbox.settings import DockerSettings


def build(
    api: docker.APIClient, settings: DockerSettings, *, refresh: bool = False, note: str = ""
) -> str:
    """Build our image as `our_tag()` and return its id. `note` is said at the start."""
    tag, archive = context()
    tag, base = tag_for(api, tag, settings.platform), settings.base_image
    # Never left open: the base's name may be on an image that was pulled for another processor.
    wanted = settings.platform or own_platform(api)
    try:
        base_id = (pull_again if refresh else pull_if_absent)(api, base, wanted)
        arguments = {"BASE_IMAGE": as_base(api, base_id, settings)}
        return run_build(api, archive, tag, arguments, settings, cache=not refresh, note=note)
    except ImageError as error:
        raise ImageError(
            f"Could not build {tag} from {base}: {error}\n"
            "The build needs a Debian base image, Debian's packages and PyPI. For a mirror's base, "
            "set NOETA_SANDBOX_BASE_IMAGE. For the host's network, run "
            f"{on_docker('build', '--network', 'host')}."
        ) from error


def build_if_absent(api: docker.APIClient, settings: DockerSettings) -> str:
    tag = tag_for(api, default_tag(), settings.platform)
    if image_id := find(api, tag):
        return image_id
    with _build_lock(settings.state_dir):
        if image_id := find(api, tag):
            return image_id
        return build(api, settings, note="This happens once, and can take a few minutes.")


@contextmanager
def _build_lock(state_dir: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(forking.file_lock(state_dir / "build.lock"))
        except OSError as error:
            raise ConfigError(
                f"Cannot write to the state folder {state_dir}: {error.strerror}. "
                "Set NOETA_SANDBOX_STATE_DIR to a folder of yours."
            ) from error
        yield
