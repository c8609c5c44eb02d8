"""A handle's `auth`: the key for the SDK's adapters, and the way to the provider for ours."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from noeta.sdk import SandboxHandle

from noeta_sandbox.errors import ConfigError
from noeta_sandbox.transport.link import Link

if TYPE_CHECKING:
    from noeta_sandbox.api.provider import Provider


class Access:
    def __init__(
        self,
        provider: "Provider",
        link: Callable[[], Link],
        max_archive_size: int,
        before_request: Callable[[], None] = lambda: None,
    ) -> None:
        self.provider = provider
        self.link = link
        self.max_archive_size = max_archive_size
        self._key = link().key
        self._before_request = before_request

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
