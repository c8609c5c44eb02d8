"""The build context of our image, and the tag that follows its content."""

import hashlib
import importlib.util
import io
import tarfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from noeta_sandbox.errors import ImageError

_PACKAGES = ("noeta_sandbox_tools", "noeta_sandbox_browser")


def default_tag() -> str:
    """Follows the build context's content, so that an upgrade never runs a stale daemon."""
    return context()[0]


@cache
def context() -> tuple[str, bytes]:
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
