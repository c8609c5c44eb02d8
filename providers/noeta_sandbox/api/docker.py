"""`DockerProvider`: the Docker engine with a SQLite ledger."""

from typing import Any

from noeta_sandbox.backends.local.backend import EngineProvider
from noeta_sandbox.engines.docker.engine import DockerEngine
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.settings import DockerSettings


class DockerProvider(EngineProvider):
    """Runs each session in a container of the engine that the `docker` command would use.

    Settings are keywords, or `NOETA_SANDBOX_*` variables: see `docs/settings.md`.
    """

    def __init__(self, **settings: Any) -> None:
        loaded = DockerSettings.load(**settings)
        ledger = SqliteLedger(loaded.state_dir)
        super().__init__(loaded, ledger, DockerEngine(loaded, ledger.id))
