"""What a fork takes from its source, besides the files of a checkpoint.

Only read-only mounts are shared. Every other mount becomes a copy that is the fork's own.
"""

import logging
import os
import tempfile

from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls import replies
from noeta_sandbox.calls.files import Files
from noeta_sandbox.errors import CheckpointError, ProtocolError, SandboxGone
from noeta_sandbox.records.models import REPOSITORIES, Blueprint, Mount, Record
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes

_log = logging.getLogger("noeta_sandbox")


def blueprint_of(source: Record) -> Blueprint:
    """With the very image that the source runs, wherever its tag points by now."""
    mounts = filter(None, map(_in_a_fork, source.blueprint.mounts))
    return source.blueprint.model_copy(update={"mounts": tuple(mounts)})


def _in_a_fork(mount: Mount) -> Mount | None:
    if mount.target == wire.WORKSPACE:
        return None
    if mount.kind == "copy" or (mount.read_only and mount.target != wire.HOME):
        return mount
    shape = "folder"
    if mount.kind == "local-path" and os.path.exists(mount.source):
        if os.path.isfile(mount.source):
            shape = "file"
        elif not os.path.isdir(mount.source):
            return None  # a socket or a device cannot be copied
    return Mount(kind="copy", source=shape, target=mount.target, read_only=False)


def carry_over(links: Links, source: Record, fork: Record, limit: int, *, has_home: bool) -> None:
    """Copies what no checkpoint holds, as the source has it now."""
    mounts = fork.blueprint.mounts
    paths = [
        m.target for m in mounts if m.kind == "copy" and (m.target != wire.HOME or not has_home)
    ]
    if any(mount.kind == "local-path" and mount.target.endswith("/.git") for mount in mounts):
        paths.append(REPOSITORIES)
    for path in sorted(paths):
        try:
            _copy(links, source.id, fork.id, path, limit)
        except SandboxGone as gone:
            if gone.sandbox_id != source.id:
                raise
            _log.warning("Sandbox %s lacks what its source had in %s. %s", fork.id, path, gone)
        except TimeoutError:
            raise
        except (OSError, ProtocolError) as error:
            raise CheckpointError(
                f"No fork was made, as it could not get its own copy of {path}: {error} A mount "
                "that is read-only is shared instead, if the engine binds it."
            ) from error


def _copy(links: Links, source_id: str, fork_id: str, path: str, limit: int) -> None:
    theirs = Files(lambda: links.get(source_id), limit)
    ours = Files(lambda: links.get(fork_id), limit)
    found = None
    with ignoring(FileNotFoundError):
        found = theirs.stat(path)
    if found is None:
        return
    with tempfile.TemporaryFile() as spool:
        if found.is_dir:
            replies.receive(links.get(source_id), routes.pack(path=path), spool, limit)
            ours.unpack(lambda: replies.chunks_of(spool), path)
        else:
            theirs.read_into(path, spool, limit=limit)
            ours.write(path, replies.chunks_of(spool), mode=found.mode & 0o777)
