"""Running the engine's builder."""

import io
import re
import tarfile
from collections.abc import Iterable, Iterator

import docker
import docker.errors

from noeta_sandbox.basics.text import printable
from noeta_sandbox.engines.docker.api import translated
from noeta_sandbox.engines.docker.image.build_log import BuildLog
from noeta_sandbox.engines.docker.image.names import id_of
from noeta_sandbox.engines.docker.image.platforms import (
    is_foreign,
    keeps_platforms_together,
    pulled_tag,
)
from noeta_sandbox.engines.docker.image.progress import BuildProgress, Meter, say
from noeta_sandbox.errors import ImageError
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox_tools.wire.packing import small_tar


def run_build(
    api: docker.APIClient,
    archive: bytes,
    tag: str,
    arguments: dict[str, str],
    settings: DockerSettings,
    *,
    offline: bool = False,
    cache: bool = True,
    note: str = "",
) -> str:
    """The new image's id. The engine must have every image that the Dockerfile starts from."""
    # The library would ask every credential helper for every login, and fail if one of them does.
    vars(api)["_set_auth_headers"] = lambda headers: None
    say(f"building the image {tag}. {note}".rstrip())
    progress = BuildProgress()
    with (
        BuildLog(settings.state_dir) as log,
        Meter(lambda: f"building: {progress.summary}") as meter,
        translated(f"build {tag}"),
    ):
        try:
            events = api.build(
                fileobj=io.BytesIO(archive),
                custom_context=True,
                tag=tag,
                buildargs=arguments,
                network_mode="none" if offline else settings.build_network,
                platform=settings.platform,
                nocache=not cache,
                rm=True,
                forcerm=True,
                decode=True,
            )
            for line in _lines(events):
                log.add(line)
                progress.update(line)
        except docker.errors.APIError as error:
            raise _failure(error.explanation, log, settings.platform) from error
        except docker.errors.DockerException as error:  # a step, or the library's check of the tag
            raise _failure(error, log, settings.platform) from error
        image_id = id_of(api, tag)
    say(f"built in {meter.elapsed}." + (f" Log: {log.path}" if log.path else ""))
    return image_id


def _failure(cause: object, log: BuildLog, platform: str | None) -> ImageError:
    reason = printable(str(cause).strip())
    said = "\n  | ".join([reason, *log.last_lines])
    log.add(reason)
    if log.path:
        said += f"\nThe whole output is in {log.path}"
    if "exec format error" in said.lower():
        said += (
            f"\nThis engine cannot run programs for {platform or 'that processor'}. Give it an "
            "emulator, such as the package qemu-user-static, or change the `platform` setting."
        )
    return ImageError(said)


def as_base(api: docker.APIClient, image_id: str, settings: DockerSettings) -> str:
    """The id for a FROM. Of an id with several platforms, the builder would run the engine's own.

    Only a COPY heeds the platform, so one that copies nothing gives an image of that one alone.
    """
    platform = settings.platform
    if not (platform and is_foreign(api, platform) and keeps_platforms_together(api)):
        return image_id
    nothing = tarfile.TarInfo("nothing")
    nothing.type, nothing.mode = tarfile.DIRTYPE, 0o755
    archive = small_tar({"Dockerfile": f"FROM {image_id}\nCOPY nothing /".encode()}, [nothing])
    tag = pulled_tag(image_id, platform)
    return run_build(api, archive, tag, {}, settings, offline=True)


def _lines(events: Iterable[dict[str, str]]) -> Iterator[str]:
    """An event may end in the middle of a line. Raises for one that tells of a failed step."""
    begun, error = "", None
    for event in events:  # to the end, or the connection would stay open
        error = error or event.get("error")
        # The builder colours what a step writes to stderr.
        text = event.get("stream", "").replace("\x1b[91m", "").replace("\x1b[0m", "")
        *whole, begun = re.split("[\r\n]", begun + text)
        yield from map(printable, filter(str.strip, whole))
    yield from map(printable, filter(str.strip, [begun]))
    if error:
        raise docker.errors.DockerException(error)
