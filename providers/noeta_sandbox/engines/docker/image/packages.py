"""Adding Debian's and PyPI's packages to an image."""

import json
import re
from dataclasses import dataclass

from noeta_sandbox.errors import ConfigError

# apt would take other text as an option, a pattern or a file, and `name-` as an order to remove.
_APT_NAME = re.compile(r"[a-z0-9][a-z0-9+.:-]*(?<!-)([=/][\w+.:~*-]+(?<!-))?", re.ASCII)
# HOME, because the image's own is its user's, who could not remove what root leaves there.
_APT = (
    "export HOME=/root DEBIAN_FRONTEND=noninteractive; apt-get update; "
    'apt-get install -y --no-install-recommends -o APT::Cmd::Pattern-Only=true -- "$@"; '
    "apt-get clean; rm -rf /var/lib/apt/lists/*"
)
# Variables, because an older pip refuses options that it does not know. The second try is for
# another version of a package that Debian installed, which pip can shadow but not remove.
_PIP = (
    "export HOME=/root PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore "
    "PIP_NO_CACHE_DIR=1; "
    'python3 -m pip install -- "$@" || python3 -m pip install --ignore-installed -- "$@"'
)
# Only our image, and those that are built from it, have the script.
_SEAL = '[ ! -e "$1" ] || sh "$1"'
_SEAL_SCRIPT = "/opt/noeta-sandbox/lib/noeta_sandbox_tools/image/seal.sh"


@dataclass(frozen=True)
class Packages:
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.apt:
            if not _APT_NAME.fullmatch(name):
                raise ConfigError(
                    f"{name!r} is not the name of a Debian package. Give --apt once for each, "
                    "as NAME or NAME=VERSION."
                )
        for requirement in self.pip:
            if not requirement.strip() or requirement.startswith("-"):
                raise ConfigError(
                    f"{requirement!r} is not a requirement. Give --pip once for each, such as "
                    "numpy or 'numpy>=2'."
                )

    def __bool__(self) -> bool:
        return bool(self.apt or self.pip)

    def steps(self) -> str:
        """The end of a Dockerfile. The build's argument OWN_USER is the user to go back to."""
        if not self:
            return ""
        scripts = ((_APT, self.apt), (_PIP, self.pip), (_SEAL, (_SEAL_SCRIPT,)))
        # As JSON the names are arguments, which neither the builder nor the shell expands.
        runs = [
            f"RUN {json.dumps(['/bin/sh', '-ec', script, 'sh', *sorted(set(names))])}"
            for script, names in scripts
            if names
        ]
        return "\n".join(["USER 0", *runs, "ARG OWN_USER", "USER ${OWN_USER}", ""])

    def remedy(self) -> str:
        remedies = ["Check each package's name."]
        if self.apt:
            remedies.append("--apt needs apt-get in the image, and a package of its release.")
        if self.pip:
            remedies.append("--pip needs python3 with pip in the image.")
        return " ".join([*remedies, "For the host's network, add `--network host`."])
