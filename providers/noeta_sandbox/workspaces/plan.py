"""Which mounts of a spec must be copied, and what the engine is asked for in their place."""

import dataclasses
import logging
import os
from collections.abc import Callable, Sequence

from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox.backends.local.blueprint import checked_mounts
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.workspaces.model import Copy

_log = logging.getLogger("noeta_sandbox")


def plan(
    spec: SandboxSpec, shares_files: Callable[[str], bool], exclude: Sequence[str] = ()
) -> tuple[SandboxSpec, list[Copy]]:
    """The copies come outermost first."""
    mounts = checked_mounts(spec)
    copies = {
        mount.target: Copy(
            mount.source,
            mount.target,
            is_file=not os.path.isdir(mount.source),
            read_only=mount.read_only,
            covered=[
                other.target.removeprefix(f"{mount.target}/")
                for other in mounts
                if other.target.startswith(f"{mount.target}/")
            ],
            exclude=list(exclude) if os.path.isdir(mount.source) else [],
        )
        for mount in mounts
        if mount.kind == "local-path" and not shares_files(mount.source)
    }
    bound = [m.source for m in mounts if m.kind == "local-path" and m.target not in copies]
    if exclude and (folders := list(filter(os.path.isdir, bound))):
        _log.warning(
            "`exclude` hides nothing in %s: a folder that is bound is seen whole. To have it "
            "copied instead, set share_files=False.",
            ", ".join(map(repr, folders)),
        )
    if not copies:
        return spec, []
    asked = []
    for mount in mounts:
        source, kind = mount.source, mount.kind
        if copy := copies.get(mount.target):
            source, kind = "file" if copy.is_file else "folder", "copy"
            if copy.is_file:
                around = [m.target for m in mounts if mount.target.startswith(f"{m.target}/")]
                _check_file(copy, max(around, key=len, default=None), copies)
        mode = "ro" if mount.read_only else "rw"
        asked.append(MountSpec(source, mount.target, mode, kind))
    return dataclasses.replace(spec, mounts=tuple(asked)), [copies[key] for key in sorted(copies)]


def _check_file(copy: Copy, outer: str | None, copies: dict[str, Copy]) -> None:
    if not os.path.isfile(copy.source):
        raise ConfigError(
            f"{copy.source} is no file or folder, so it cannot be copied to {copy.target}, and "
            "this engine does not see this machine's files. Leave the mount out."
        )
    if copy.covered:
        raise ConfigError(f"{copy.target} is a file, so nothing can be mounted below it.")
    if outer is not None and outer not in copies:
        raise ConfigError(
            f"Copying {copy.source} to {copy.target} would write into what is mounted at {outer}. "
            "Choose a target outside it, or mount the file's folder."
        )
