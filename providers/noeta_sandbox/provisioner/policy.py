"""What the holder of a token may ask for."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox.backends.local.blueprint import draw
from noeta_sandbox.engines.image_context import default_tag
from noeta_sandbox.errors import AccessDenied, QuotaExceeded, VersionConflict
from noeta_sandbox.provisioner.settings import ProvisionerSettings
from noeta_sandbox.records.models import Blueprint, Record
from noeta_sandbox.settings import Settings


class Policy:
    def __init__(self, allowed: ProvisionerSettings, defaults: Settings) -> None:
        self._allowed = allowed
        self._defaults = defaults

    def check(self, spec: SandboxSpec) -> None:
        own = spec.image in ("", self._defaults.image)
        if not own and not _matches(spec.image, self._allowed.allowed_images):
            raise AccessDenied(
                f"The provisioner does not allow the image {spec.image!r}. Leave the image empty, "
                "or ask its operator to add it to NOETA_SANDBOX_ALLOWED_IMAGES."
            )
        # Before `draw`, whose errors would tell which of this machine's paths exist.
        for mount in spec.mounts:
            self._check_mount(mount)
        blueprint = draw(spec, self._defaults)
        if blueprint.sudo and not (self._allowed.allow_sudo or self._defaults.sudo):
            raise AccessDenied(
                "The provisioner does not allow `sudo`. Leave it off, or ask its operator to set "
                "NOETA_SANDBOX_ALLOW_SUDO=1."
            )
        for name in ("memory", "cpus", "pids", "shm_size"):
            most = max(getattr(self._allowed, f"max_{name}") or 0, getattr(self._defaults, name))
            if (asked := getattr(blueprint, name)) > most:
                raise AccessDenied(
                    f"The provisioner allows {name} up to {most}, not {asked}. Ask for less, or "
                    f"ask its operator to raise NOETA_SANDBOX_MAX_{name.upper()}."
                )

    def check_fork(self, shape: Blueprint) -> None:
        """The source may be from before the policy, or have been made past the provisioner."""
        is_ours = shape.image.rpartition(":")[0] == default_tag().rpartition(":")[0]
        mounts = tuple(MountSpec(m.source, m.target, "ro", m.kind) for m in shape.mounts)
        limits = shape.model_dump(include={"memory", "cpus", "pids", "shm_size", "sudo"})
        self.check(SandboxSpec("" if is_ours else shape.image, mounts, limits))

    def _check_mount(self, mount: MountSpec) -> None:
        if mount.kind == "local-path":
            raise AccessDenied(
                f"The provisioner mounts none of its own paths, as asked for {mount.target!r}. "
                "Use RemoteProvider, which copies folders in."
            )
        name = f"{mount.kind}:{mount.source}"
        # No pattern opens another sandbox's own claim.
        allowed = _matches(name, self._allowed.allowed_mounts) and not mount.source.startswith(
            "noeta-sb-"
        )
        if mount.kind != "copy" and not allowed:
            raise AccessDenied(
                f"The provisioner does not allow the mount {name!r}. Ask its operator to add it "
                "to NOETA_SANDBOX_ALLOWED_MOUNTS."
            )


class Quota:
    """Replicas share only the ledger, so allocations that race on two can overshoot a little."""

    def __init__(self, limit: int, live: Callable[[], list[Record]]) -> None:
        self._limit = limit
        self._live = live
        self._lock = threading.Lock()
        self._pending: dict[object, tuple[str, float]] = {}

    @contextlib.contextmanager
    def room(self, task_id: str, *, only_one: bool = False) -> Iterator[None]:
        """`only_one` is for a name: callers who race for it need one place between them."""
        with self._lock:
            records = [record for record in self._live() if not (record.ended or record.pooled)]
            tasks = [one.task_id for one in records] + [task for task, _ in self._pending.values()]
            if only_one and task_id in tasks:
                raise VersionConflict("Another sandbox has this name. Look it up again.")
            # An allocation has no record at first, and then one that it made or claimed.
            uncounted, unrecorded = list(records), 0
            for task, began in self._pending.values():
                own = [one for one in uncounted if one.task_id == task and one.created_at >= began]
                if own:
                    uncounted.remove(own[0])
                else:
                    unrecorded += 1
            if len(records) + unrecorded >= self._limit:
                raise QuotaExceeded(
                    f"The provisioner keeps at most {self._limit} sandboxes, running or stopped. "
                    "Destroy one, or ask its operator to raise NOETA_SANDBOX_MAX_SANDBOXES."
                )
            self._pending[place := object()] = task_id, time.time()
        try:
            yield
        finally:
            with self._lock:
                del self._pending[place]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    """`..` would lead out of the folder or repository that a pattern names."""
    return ".." not in name.split("/") and any(fnmatchcase(name, each) for each in patterns)
