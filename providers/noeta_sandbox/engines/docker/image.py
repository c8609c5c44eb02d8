"""The image that a sandbox runs: ours, built on first use, or one that the user names."""

import fcntl
import hashlib
import importlib.util
import io
import sys
import tarfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import docker
import docker.errors

from noeta_sandbox.engines.docker.api import translated
from noeta_sandbox.errors import ConfigError, ImageError
from noeta_sandbox.settings import DockerSettings

_PACKAGES = ("noeta_sandbox_tools", "noeta_sandbox_browser")
# Enough of a failed build's output to hold apt's or pip's own explanation.
_LINES_IN_ERROR = 15


def default_tag() -> str:
    """Follows the build context's content, so that an upgrade never runs a stale daemon."""
    return _context()[0]


def build(
    api: docker.APIClient, *, base: str, network: str | None, progress: Callable[[str], None]
) -> str:
    """Build our image as `default_tag()` and return its id. `progress` gets each line."""
    tag, archive = _context()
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


@cache
def _context() -> tuple[str, bytes]:
    """The tag and the tar, from one reading of the files so that they cannot disagree."""
    files = {f"lib/{path}": data for package in _PACKAGES for path, data in _files_of(package)}
    files["Dockerfile"] = files.pop("lib/noeta_sandbox_tools/Dockerfile")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, data in sorted(files.items()):
            # A bare TarInfo has a fixed owner, mode and time, so only names and content count.
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    digest = hashlib.sha256(archive.getvalue()).hexdigest()
    return f"noeta-sandbox:{digest[:16]}", archive.getvalue()


def _files_of(package: str) -> Iterator[tuple[str, bytes]]:
    # Located, not imported: this is the container's code, and the host lacks its libraries.
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ImageError(f"The package {package} is missing. Reinstall noeta-sandbox.")
    root = Path(spec.origin).parent
    for path in root.rglob("*"):
        relative = path.relative_to(root.parent)
        if path.is_file() and not any(p == "__pycache__" or p[0] == "." for p in relative.parts):
            yield relative.as_posix(), path.read_bytes()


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
