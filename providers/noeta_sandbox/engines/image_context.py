"""The build contexts of our images, and the tags that follow their content."""

import hashlib
import importlib.util
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from noeta_sandbox.errors import ImageError
from noeta_sandbox_tools.wire.packing import small_tar

_PACKAGES = ("noeta_sandbox_tools", "noeta_sandbox_browser")
# A tag holds at most 128 characters.
_READABLE_LENGTH = 64


def default_tag() -> str:
    """Follows the build context's content, so that an upgrade never runs a stale daemon."""
    return context()[0]


@cache
def context() -> tuple[str, bytes]:
    """The tag and the tar, from one reading of the files so that they cannot disagree."""
    files = {f"lib/{path}": data for package in _PACKAGES for path, data in _files_of(package)}
    files["Dockerfile"] = files.pop("lib/noeta_sandbox_tools/Dockerfile")
    archive = small_tar(dict(sorted(files.items())))
    return f"noeta-sandbox:{hashlib.sha256(archive).hexdigest()[:16]}", archive


def derived_tag(base: str, base_id: str) -> str:
    """The base's short name for people, our image's hash for `prune`, and a hash of the base."""
    short_name = base.partition("@")[0].rpartition("/")[2]
    readable = "-".join(re.findall(r"\w[\w.]*", short_name, re.ASCII))[:_READABLE_LENGTH]
    ours, digest = default_tag().partition(":")[2], hashlib.sha256(base_id.encode()).hexdigest()
    return f"noeta-sandbox-browser:{readable}-{ours}-{digest[:12]}"


def derived_context(steps: str) -> bytes:
    """A Dockerfile alone, which ends with `steps`: what it copies comes out of our image."""
    start = dict(_files_of("noeta_sandbox_tools"))["noeta_sandbox_tools/image/browser.Dockerfile"]
    return small_tar({"Dockerfile": start + steps.encode()})


def extended_tag(steps: str) -> str:
    """It keeps our image's name, by which Kubernetes knows that it has a daemon."""
    return f"{default_tag()}-{hashlib.sha256(steps.encode()).hexdigest()[:12]}"


def extended_context(steps: str) -> bytes:
    return small_tar({"Dockerfile": f"ARG BASE\nFROM ${{BASE}}\n{steps}".encode()})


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
