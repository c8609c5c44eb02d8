"""Telling the images that we built from all others.

A label would prove nothing: each image that a user builds on ours, or commits, inherits it, and
earlier releases set none. So the proof is the engine's own record of the last steps of the build.
"""

import re
from collections.abc import Sequence
from typing import Any

from noeta_sandbox.engines.image_context import default_tag

# Podman puts a registry in front of each name.
_HERE = r"(?:localhost/|docker\.io/library/)?"
_PLATFORM = r"(?:-(?:amd64|arm64|arm|386|ppc64le|s390x|riscv64|loong64|mips64le)(?:-v\d+)?)?"
_NAMES = re.compile(
    rf"{_HERE}noeta-sandbox:[0-9a-f]{{16}}(?:-[0-9a-f]{{12}})?{_PLATFORM}"
    rf"|{_HERE}noeta-sandbox-browser:[\w.-]*-[0-9a-f]{{12}}{_PLATFORM}"
    # Podman, and Docker on containerd, give a digest to what was never pushed.
    rf"|{_HERE}noeta-sandbox(?:-browser)?@sha256:[0-9a-f]{{64}}"
)

# Each matches the steps of one build, a line for each, from the last back to the first.
# No build on top of ours can make that folder, since it is there.
_DEFAULT = (
    r".*USER 1000:1000\n.*&& mkdir /opt/noeta-sandbox/runtime/site .*\n(?:.*\n)*?.*USER root\n"
)
_PACKING = r".*-m noeta_sandbox_tools\.image\.browser_bundle\n.*USER root\n"
_PACKAGES = r".*USER .*\n.*ARG OWN_USER.*\n.*_tools/image/seal\.sh\n(?:.*\n)*?.*USER 0\n"
_BROWSER = r".*COPY .* in /opt/noeta-sandbox/browser\n"
_BUILDS = rf"{_DEFAULT}|{_PACKING}|{_PACKAGES}(?:{_BROWSER})?"


def names_of(image: dict[str, Any]) -> list[str]:
    names = [*(image.get("RepoTags") or ()), *(image.get("RepoDigests") or ())]
    return [name for name in names if not name.startswith("<none>")]


def is_outdated(name: str) -> bool:
    """Whether only another release makes up this name. Each of this one's holds its hash."""
    return bool(_NAMES.fullmatch(name)) and default_tag().partition(":")[2] not in name


def own_steps(history: Sequence[dict[str, Any]], *, named: bool) -> int:
    """How many of an image's last steps are a build of ours. 0 if the very last is not."""
    steps = "".join(" ".join(step.get("CreatedBy", "").split()) + "\n" for step in history)
    # A user's Dockerfile could end with that COPY too, so it counts only under a name of ours.
    build = re.match(f"{_BUILDS}|{_BROWSER}" if named else _BUILDS, steps)
    return build[0].count("\n") if build else 0
