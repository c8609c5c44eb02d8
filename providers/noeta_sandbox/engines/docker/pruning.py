"""Freeing the images and runtime volumes that other releases, or earlier builds, have left.

Nothing is forced, so the engine itself refuses what a container has taken since we looked.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

import docker
import docker.errors

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.units import format_duration
from noeta_sandbox.engines.docker import injection
from noeta_sandbox.engines.docker.api import translated, unless_absent
from noeta_sandbox.engines.docker.containers import CONFLICT
from noeta_sandbox.engines.docker.image.names import find
from noeta_sandbox.engines.docker.image.provenance import is_outdated, names_of, own_steps
from noeta_sandbox.engines.image_context import default_tag
from noeta_sandbox.records.models import Blueprint
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.views import Reaped


class Pruning:
    def __init__(
        self,
        api: docker.APIClient,
        settings: DockerSettings,
        blueprints: Callable[[], Iterable[Blueprint]],
        *,
        older_than: float,
        dry_run: bool,
    ) -> None:
        """`blueprints` gives those from which a container may yet be made."""
        self._api: Any = api
        self._settings = settings
        self._blueprints = blueprints
        self._older_than = older_than
        self._dry_run = dry_run

    def run(self) -> list[Reaped]:
        with translated("free old images"):
            return [*self._images(), *self._volumes()]

    def _images(self) -> Iterator[Reaped]:
        """From the leaves down, since an image stays while another is built on it."""
        # The engine's order varies, and ours decides for which image a shared step is counted.
        images = sorted(self._api.images(all=True), key=lambda image: image["Id"])
        self._parents = {image["Id"]: image.get("ParentId") or "" for image in images}
        self._children = Counter(self._parents.values())
        self._leaves = [
            image["Id"]
            for image in images
            if not self._children[image["Id"]] and all(map(is_outdated, names_of(image)))
        ]
        while self._leaves:
            image_id = self._leaves.pop(0)
            try:
                with unless_absent():  # another prune was first
                    if reaped := self._image(image_id):
                        yield reaped
            except docker.errors.APIError as error:
                yield Reaped(image_id, "failed", f"the engine says: {error.explanation}")

    def _image(self, image_id: str) -> Reaped | None:
        image = self._api.inspect_image(image_id)
        names, history = names_of(image), self._api.history(image_id)
        sizes = [step["Size"] for step in history[: own_steps(history, named=bool(names))]]
        # Asked anew for each image, since a sandbox may have been made meanwhile.
        if not (sizes and all(map(is_outdated, names))) or image_id in (needed := self._needed()):
            return None
        # A sandbox of any ledger that has this image's daemon runs its proxy from the image too.
        if injection.volume_of(image_id) in self._mounted():
            return None
        tags = [name for name in names if "@" not in name]
        subject = ", ".join(tags) or image_id.removeprefix("sha256:")[:12]
        if self._is_young(image["Created"], (image.get("Metadata") or {}).get("LastTagTime")):
            return self._kept(subject)
        # By our names, so that one which the user gives it meanwhile keeps it.
        if not all(map(self._remove_image, tags or [image_id])):
            return None
        reason = "an image of another release" if tags else "an image that a build left"
        return Reaped(subject, "freed", reason, self._steps_below(image_id, sizes, needed))

    def _steps_below(self, removed: str, sizes: list[int], needed: set[str]) -> int:
        """Removes the images of the build's other steps, and returns the size of all that went.

        Left to itself, the engine would go on into any base with no name: a user's, or a record's.
        """
        for count in range(1, len(sizes) + 1):
            if not (parent := self._parents.get(removed)):
                break  # it was loaded, and so came as one image
            self._children[parent] -= 1
            if self._children[parent] or parent in needed:
                return sum(sizes[:count])
            if count == len(sizes):
                self._leaves.append(parent)
            elif names_of(self._api.inspect_image(parent)) or not self._remove_image(parent):
                return sum(sizes[:count])
            removed = parent
        return sum(sizes)

    def _volumes(self) -> Iterator[Reaped]:
        volumes = self._api.volumes({"label": injection.RUNTIME_LABEL})["Volumes"] or []
        current = self._api.images(default_tag().partition(":")[0])
        wanted = self._needed() | {
            image["Id"] for image in current if not all(map(is_outdated, names_of(image)))
        }
        spared = set(map(injection.volume_of, wanted)) | self._mounted()
        sizes = None
        for volume in volumes:
            if (name := volume["Name"]) in spared or not injection.is_volume(name):
                continue
            if self._is_young(volume["CreatedAt"]):
                yield self._kept(name)
                continue
            sizes = self._volume_sizes() if sizes is None else sizes
            try:
                if self._remove(self._api.remove_volume, name):
                    yield Reaped(name, "freed", "the daemon of an old image", sizes.get(name, 0))
            except docker.errors.APIError as error:
                yield Reaped(name, "failed", f"the engine says: {error.explanation}")

    def _volume_sizes(self) -> dict[str, int]:
        """Slow, since the engine measures all that it has."""
        with ignoring(docker.errors.APIError):  # as when it is measuring for someone else
            volumes = self._api.df()["Volumes"] or []
            return {each["Name"]: max(0, each["UsageData"]["Size"]) for each in volumes}
        return {}

    def _needed(self) -> set[str]:
        named = filter(None, (self._settings.image, self._settings.base_image))
        needed = {find(self._api, name) for name in named}
        needed |= {container["ImageID"] for container in self._api.containers(all=True)}
        for blueprint in self._blueprints():
            needed |= {blueprint.image_id, blueprint.daemon_image, blueprint.proxy_image}
        return set(filter(None, needed))

    def _mounted(self) -> set[str]:
        containers = self._api.containers(all=True)
        return {mount.get("Name") for each in containers for mount in each.get("Mounts") or ()}

    def _is_young(self, *moments: str | None) -> bool:
        latest = max(datetime.fromisoformat(moment) for moment in moments if moment)
        return bool(self._older_than) and time.time() - latest.timestamp() < self._older_than

    def _kept(self, subject: str) -> Reaped:
        return Reaped(subject, "kept", f"it is less than {format_duration(self._older_than)} old")

    def _remove_image(self, name: str) -> bool:
        return self._remove(self._api.remove_image, name, noprune=True)

    def _remove(self, call: Callable[..., object], name: str, **options: bool) -> bool:
        """False if it has come into use, or is gone already."""
        try:
            with unless_absent():
                if not self._dry_run:
                    call(name, **options)
                return True
        except docker.errors.APIError as error:
            if error.status_code != CONFLICT:
                raise
        return False
