"""The users that an image knows, and a name for one that it does not."""

import io
import itertools
import tarfile
from typing import Any, NamedTuple, Self

import docker
import docker.errors

from noeta_sandbox.errors import ImageError
from noeta_sandbox_tools import wire

PASSWD, GROUP = "/etc/passwd", "/etc/group"
_MAX_FILE_CHUNKS = 8  # of 2 MiB


def declared_user(config: dict[str, Any]) -> str:
    """The image's USER, unless that is root."""
    user = str(config.get("User") or "")
    return "" if user.partition(":")[0] in ("", "root", "0") else user


class Accounts(NamedTuple):
    #: None where the path is something that we must not replace, such as a symlink.
    passwd: bytes | None
    group: bytes | None

    @classmethod
    def read(cls, api: docker.APIClient, container: str) -> Self:
        return cls(_read(api, container, PASSWD), _read(api, container, GROUP))

    def numeric(self, user: str) -> str:
        """`uid:gid` for any spelling that USER takes."""
        name, _, group = user.partition(":")
        account = _row(self.passwd, name)
        uid = account[2] if account else name
        gid = (_row(self.group, group) or [group] * 3)[2] if group else (account or ["0"] * 4)[3]
        if not (uid.isdecimal() and gid.isdecimal()):
            raise ImageError(
                f"The image's USER {user!r} is not in its {PASSWD} and {GROUP}. "
                "Set `user` to a uid."
            )
        return f"{uid}:{gid}"

    def files_naming(self, user: str) -> dict[str, bytes]:
        """The files to replace so that `user` has a name, which git and ssh insist on."""
        uid, gid = user.split(":")
        additions = {
            PASSWD: (self.passwd, uid, f"agent{uid}:x:{uid}:{gid}::{wire.HOME}:/bin/bash\n"),
            GROUP: (self.group, gid, f"agent{gid}:x:{gid}:\n"),
        }
        return {
            path: b"".join(line + b"\n" for line in content.splitlines()) + entry.encode()
            for path, (content, number, entry) in additions.items()
            if content is not None and not _row(content, number)
        }


def _row(content: bytes | None, name_or_number: str) -> list[str] | None:
    rows = (line.split(":") for line in (content or b"").decode(errors="replace").splitlines())
    return next((row for row in rows if len(row) > 3 and name_or_number in row[:3:2]), None)


def _read(api: docker.APIClient, container: str, path: str) -> bytes | None:
    try:
        chunks, _ = api.get_archive(container, path)
    except docker.errors.NotFound:
        return b""
    data = b"".join(itertools.islice(chunks, _MAX_FILE_CHUNKS))
    chunks.close()
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        member = archive.next()
    if member is None or not member.isreg() or member.offset_data + member.size > len(data):
        return None
    return data[member.offset_data :][: member.size]
