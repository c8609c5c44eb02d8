"""The image that a sandbox runs: ours, built on first use, or one that the user names."""

import fcntl
import io
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import docker
import docker.errors

from noeta_sandbox.engines.docker.api import translated
from noeta_sandbox.engines.image_context import context
from noeta_sandbox.engines.image_context import default_tag as default_tag
from noeta_sandbox.errors import ConfigError, ImageError
from noeta_sandbox.settings import DockerSettings

# Enough of a failed build's output to hold apt's or pip's own explanation.
_LINES_IN_ERROR = 15


def build(
    api: docker.APIClient, *, base: str, network: str | None, progress: Callable[[str], None]
) -> str:
    """Build our image as `default_tag()` and return its id. `progress` gets each line."""
    tag, archive = context()
    recent: deque[str] = deque(maxlen=_LINES_IN_ERROR)

    def failed(cause: object) -> ImageError:
        return ImageError(
            f"Could not build {tag} from {base}: {cause}\n"
            + "".join(f"  | {line}\n" for line in recent)
            + "The build needs a Debian base image, Debian's packages and PyPI. To use a mirror or "
            "the host's network, run `noeta-sandbox build --base IMAGE --network host`."
        )

    with translated(f"build {tag}"):
        try:
            for event in api.build(
                fileobj=io.BytesIO(archive),
                custom_context=True,
                tag=tag,
                buildargs={"BASE_IMAGE": base},
                network_mode=network,
                rm=True,
                forcerm=True,
                decode=True,
            ):
                if "error" in event:
                    raise failed(event["error"])
                for line in _lines(event):
                    recent.append(line)
                    progress(line)
        except docker.errors.APIError as error:
            raise failed(error.explanation) from error
        return _id_of(api, tag)


def find(api: docker.APIClient, name: str) -> str | None:
    """The id of an image that the engine already has."""
    with translated(f"look up the image {name}"):
        try:
            return _id_of(api, name)
        except docker.errors.NotFound:
            return None
        except docker.errors.APIError as error:
            if not error.is_client_error():
                raise
            raise ImageError(
                f"{name!r} is not an image name: {error.explanation}. Write it as name:tag."
            ) from error


def resolve(api: docker.APIClient, name: str, settings: DockerSettings) -> str:
    """The id of the image `name`, pulled if absent. The empty name is ours, built if absent."""
    if name:
        return find(api, name) or _pull(api, name)
    tag = default_tag()
    if image_id := find(api, tag):
        return image_id
    with _build_lock(settings.state_dir):
        if image_id := find(api, tag):
            return image_id
        _say(f"building the image {tag}. This happens once, and can take a few minutes.")
        return build(api, base=settings.base_image, network=settings.build_network, progress=_say)


def _pull(api: docker.APIClient, name: str) -> str:
    def failed(cause: object) -> ImageError:
        return ImageError(
            f"Could not pull the image {name}: {cause}. Check its name and the network, and run "
            "`docker login` if its registry is private."
        )

    _say(f"pulling the image {name}.")
    with translated(f"pull the image {name}"):
        try:
            for event in api.pull(name, stream=True, decode=True):
                if "error" in event:
                    raise failed(event["error"])
        except docker.errors.APIError as error:
            raise failed(error.explanation) from error
        except docker.errors.InvalidRepository as error:
            raise failed(error) from error
        return _id_of(api, name)


def _id_of(api: docker.APIClient, name: str) -> str:
    return str(api.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]


@contextmanager
def _build_lock(state_dir: Path) -> Iterator[None]:
    """Excludes threads too, since each opens the file anew, and dies with its holder."""
    with ExitStack() as stack:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context((state_dir / "build.lock").open("a"))
        except OSError as error:
            raise ConfigError(
                f"Cannot write to the state folder {state_dir}: {error.strerror}. "
                "Set NOETA_SANDBOX_STATE_DIR to a folder of yours."
            ) from error
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _lines(event: dict[str, str]) -> list[str]:
    # Events with a progress bar repeat many times a second while the base image is pulled.
    text = "" if "progress" in event else event.get("stream") or event.get("status", "")
    return [line for line in text.splitlines() if line.strip()]


def _say(message: str) -> None:
    print(f"noeta-sandbox: {message}", file=sys.stderr, flush=True)
