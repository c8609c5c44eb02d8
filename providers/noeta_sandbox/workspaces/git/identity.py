"""Who commits in a new sandbox. It is told after its start, so that the pool can serve anybody."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from noeta_sandbox.backends.base import Way
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import is_unicode
from noeta_sandbox.calls.replies import ask
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.workspaces.git.running import GitFailed, git
from noeta_sandbox_tools.wire import routes

_NEUTRAL = {"name": "Noeta Sandbox", "email": "sandbox@noeta.invalid"}
_SECONDS = 5


class Identity:
    def __init__(self, workspace: str | None) -> None:
        """This machine's git is asked while the sandbox starts."""
        thread = ThreadPoolExecutor(1, "noeta-identity")
        self._of_host = thread.submit(_of_host, workspace)
        thread.shutdown(wait=False)

    def introduce(self, way: Way, hosts_paths: Iterable[str]) -> None:
        """Writes nothing into `hosts_paths`, where the sandbox has files of this machine's."""
        who = _NEUTRAL | self._of_host.result()
        request = routes.git_defaults(
            name=who["name"], email=who["email"], spared=list(hosts_paths)
        )
        with ignoring(SandboxError):  # an image with an older daemon is still of use
            ask(way.link(), request, _SECONDS)


def _of_host(workspace: str | None) -> dict[str, str]:
    with ignoring(GitFailed):
        question = ("config", "--null", "--get-regexp", r"^user\.(name|email)$")
        found = git("-C", workspace or "/", *question, may_say_no=True, timeout=_SECONDS)
        pairs = (entry.removeprefix("user.").partition("\n") for entry in found.split("\0"))
        return {key: value for key, _, value in pairs if value and is_unicode(value)}
    return {}
