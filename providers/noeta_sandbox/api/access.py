"""A handle's `auth`: the key for the SDK's adapters, and the way to the provider for ours."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from noeta.sdk import SandboxHandle

from noeta_sandbox.api.lazy.forecast import Forecast
from noeta_sandbox.api.lazy.starts import LazyStarts
from noeta_sandbox.backends.base import Backend, Way
from noeta_sandbox.calls.runs import StrPath
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.transport.link import Link
from noeta_sandbox.views import Checkpoint, Diff, Pulled, Pushed

if TYPE_CHECKING:
    from noeta_sandbox.api.sandbox import Sandbox


class Keeper(Protocol):
    """What a `Sandbox` asks of its provider: the work on files that are kept outside it."""

    def pull(self, sandbox_id: str, dry_run: bool = ..., *, undo: bool = ...) -> Pulled: ...

    def push(self, sandbox_id: str, *, dry_run: bool = ...) -> Pushed: ...

    def checkpoint(self, sandbox_id: str, *, label: str = ..., home: bool = ...) -> Checkpoint: ...

    def checkpoints(self, sandbox_id: str) -> list[Checkpoint]: ...

    def restore(self, sandbox_id: str, checkpoint: Checkpoint | str) -> Checkpoint: ...

    def diff(
        self,
        sandbox_id: str,
        old: Checkpoint | str,
        new: Checkpoint | str | None = ...,
        *,
        patch: bool = ...,
        home: bool = ...,
        paths: Iterable[StrPath] = ...,
    ) -> Diff: ...

    def fork(
        self,
        sandbox_id: str,
        checkpoint: Checkpoint | str | None = ...,
        *,
        labels: Mapping[str, str] | None = ...,
    ) -> AbstractContextManager["Sandbox"]: ...


class Access:
    def __init__(
        self,
        provider: Keeper,
        backend: Backend,
        way: Way,
        lazy: LazyStarts,
        before_request: Callable[[], None],
    ) -> None:
        self.provider = provider
        self.backend = backend
        self.task_id = way.task_id
        self.max_archive_size = way.max_archive_size
        self._way, self._lazy = way, lazy
        self._sandbox_id, self._key = way.link().sandbox_id, way.link().key
        self._before_request = before_request

    def link(self) -> Link:
        self._lazy.end_forecast(self._sandbox_id)
        return self._way.link()

    def forecast(self) -> Forecast | None:
        """While the sandbox is starting, and nothing was sent to it."""
        return self._lazy.forecast(self._sandbox_id)

    def connect_headers(self) -> dict[str, str]:
        self._before_request()
        return {"X-AIO-API-Key": self._key}

    @staticmethod
    def of(handle: SandboxHandle) -> "Access":
        if not isinstance(auth := getattr(handle, "auth", None), Access):
            raise ConfigError(
                "This needs a handle from one of noeta_sandbox's providers: what its `allocate` "
                "or `attach` returns."
            )
        return auth
