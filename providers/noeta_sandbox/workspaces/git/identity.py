"""A new sandbox's defaults for git: who commits, and that any repository in it is trusted.

They go into the global config that ranks lowest, after the start. As variables they would outrank
a repository's own config, and a member of the pool could serve only one person.
"""

from collections.abc import Iterable

from noeta_sandbox.backends.base import Way
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import is_unicode
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.workspaces.git.running import GitFailed, git, run_inside

_NEUTRAL = {"name": "Noeta Sandbox", "email": "sandbox@noeta.invalid"}
_SECONDS = 5
# Each process costs a claim from the pool some milliseconds, so git is asked once.
_SCRIPT = r"""
text= folder=${XDG_CONFIG_HOME:-$HOME/.config}/git
for hosts in "${@:3}"; do [[ $folder/config/ != "$hosts"/* ]] || exit 0; done
set=$'\n'$(git config --get-regexp '^(user\.(name|email)|safe\.directory)$')$'\n'
[[ $set == *$'\nuser.name '* ]] || text+=$'\n'"[user] name = $1"
[[ $set == *$'\nuser.email '* || $EMAIL ]] || text+=$'\n'"[user] email = $2"
[[ $set == *$'\nsafe.directory *\n'* ]] || text+=$'\n[safe] directory = *'
[[ ! $text ]] || { mkdir -p "$folder" && printf '%s\n' "$text" >>"$folder/config"; }
"""


def introduce(way: Way, workspace: str | None, hosts_paths: Iterable[str]) -> None:
    """Writes nothing into `hosts_paths`, where the sandbox has files of this machine's."""
    who = _NEUTRAL | _of_host(workspace)
    arguments = _quoted(who["name"]), _quoted(who["email"]), *hosts_paths
    # A sandbox whose home cannot be written is still of use, and only one with `sudo` has root.
    with ignoring(GitFailed, SandboxError):
        for user in (None, "root"):
            run_inside(way, _SCRIPT, *arguments, user=user, timeout=_SECONDS)


def _of_host(workspace: str | None) -> dict[str, str]:
    with ignoring(GitFailed):
        ask = ("config", "--null", "--get-regexp", r"^user\.(name|email)$")
        found = git("-C", workspace or "/", *ask, may_say_no=True, timeout=_SECONDS)
        pairs = (entry.removeprefix("user.").partition("\n") for entry in found.split("\0"))
        return {key: value for key, _, value in pairs if value and is_unicode(value)}
    return {}


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'
