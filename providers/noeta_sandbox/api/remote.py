"""`RemoteProvider`: the client of `noeta-sandbox serve`."""

from typing import Unpack

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.api.wiring import wiring
from noeta_sandbox.backends.remote.backend import RemoteBackend
from noeta_sandbox.settings.keywords import RemoteKeywords
from noeta_sandbox.settings.remote import RemoteSettings


class RemoteProvider(Provider):
    """Runs each session wherever a provisioner does, with no credentials for the engine.

    Settings are `token`, `ca_file`, `state_dir`, `sync`, `exclude`, `sudo`, `egress`, `secrets`
    and `lazy_start`. They and `url` may also be `NOETA_SANDBOX_*` variables: see
    `docs/provisioner.md`.
    """

    def __init__(self, url: str | None = None, **settings: Unpack[RemoteKeywords]) -> None:
        loaded = RemoteSettings.load(url=url, **settings)
        super().__init__(RemoteBackend(loaded), **wiring("remote", loaded))
