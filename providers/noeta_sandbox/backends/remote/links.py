"""This host's links to sandboxes behind a provisioner."""

import time
from typing import NamedTuple

from noeta_sandbox.backends.remote.api import Api
from noeta_sandbox.backends.remote.protocol import Grant, checked_sandbox_id
from noeta_sandbox.backends.remote.transport import RelayTransport
from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.replies import call_of
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools.wire import routes

# For all sandboxes together. A hold that is not given up lapses by itself.
_LEAVE_SECONDS = 5


class _Known(NamedTuple):
    grant: Grant
    link: Link


class RemoteLinks:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[str, _Known] = {}
        forking.renew_in_child(self._forget)

    def add(self, grant: Grant) -> _Known:
        transport = RelayTransport(self._api.endpoint, checked_sandbox_id(grant.sandbox_id))
        link = Link(grant.sandbox_id, grant.key, transport, host=self._api.host)
        return self._known.setdefault(grant.sandbox_id, _Known(grant, link))

    def find(self, sandbox_id: str) -> _Known:
        """Raises `SandboxGone` only for an unknown id; a destroyed sandbox says so when called."""
        return self._known.get(sandbox_id) or self.add(
            self._api.ask(Grant, "GET", f"/sandboxes/{checked_sandbox_id(sandbox_id)}/key")
        )

    def get(self, sandbox_id: str) -> Link:
        return self.find(sandbox_id).link

    def _forget(self) -> None:
        """They speak in the parent's name."""
        self._known = {}

    def drop(self, sandbox_id: str) -> None:
        self._known.pop(sandbox_id, None)

    def drop_task(self, task_id: str) -> None:
        for grant, _ in list(self._known.values()):
            if grant.task_id == task_id:
                self.drop(grant.sandbox_id)

    def leave(self) -> None:
        """A daemon sees the provisioner's connections, not ours, so it must be told that we go."""
        known, self._known = self._known, {}
        give_up = time.monotonic() + _LEAVE_SECONDS
        for _, link in reversed(list(known.values())):
            if (left := give_up - time.monotonic()) > 0:
                call = call_of(routes.leave(), left, wake=False)
                call.repeat = False
                with ignoring(SandboxError):
                    link.request(call)
