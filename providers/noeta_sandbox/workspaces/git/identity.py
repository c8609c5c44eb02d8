"""Who commits in a new sandbox. It is told after its start, so that the pool can serve anybody."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import is_unicode
from noeta_sandbox.records.models import Introduction
from noeta_sandbox.workspaces.git.running import GitFailed, git

_NEUTRAL = {"name": "Noeta Sandbox", "email": "sandbox@noeta.invalid"}
_SECONDS = 5


class Identity:
    def __init__(self, workspace: str | None) -> None:
        """This machine's git is asked while the sandbox starts."""
        thread = ThreadPoolExecutor(1, "noeta-identity")
        self._of_host = thread.submit(_of_host, workspace)
        thread.shutdown(wait=False)

    def introduction(self, hosts_paths: Iterable[str]) -> Introduction:
        who = _NEUTRAL | self._of_host.result()
        return Introduction(name=who["name"], email=who["email"], spared=tuple(hosts_paths))


def _of_host(workspace: str | None) -> dict[str, str]:
    with ignoring(GitFailed):
        question = ("config", "--null", "--get-regexp", r"^user\.(name|email)$")
        found = git("-C", workspace or "/", *question, may_say_no=True, timeout=_SECONDS)
        pairs = (entry.removeprefix("user.").partition("\n") for entry in found.split("\0"))
        return {key: value for key, _, value in pairs if value and is_unicode(value)}
    return {}
