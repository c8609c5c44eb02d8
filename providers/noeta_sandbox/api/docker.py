"""`DockerProvider`: the Docker engine with a SQLite ledger."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import Unpack

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.api.wiring import wiring
from noeta_sandbox.backends.local.backend import LocalBackend
from noeta_sandbox.basics.arguments import checked
from noeta_sandbox.basics.system import require_unix
from noeta_sandbox.basics.units import parse_duration
from noeta_sandbox.engines.docker.engine import DockerEngine
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.records.models import Blueprint
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.settings.keywords import DockerKeywords
from noeta_sandbox.views import Reaped


class DockerProvider(Provider):
    """Runs each session in a container of the engine that the `docker` command would use.

    Settings are keywords, or `NOETA_SANDBOX_*` variables: see `docs/settings.md`.
    """

    def __init__(self, **settings: Unpack[DockerKeywords]) -> None:
        require_unix("DockerProvider")
        loaded = DockerSettings.load(**settings)
        self._ledger = SqliteLedger(loaded.state_dir)
        self._engine = DockerEngine(loaded, self._ledger.id)
        backend = LocalBackend(loaded, self._ledger, self._engine)
        super().__init__(backend, **wiring("docker", loaded))

    @checked
    def prune_images(
        self, *, older_than: float | timedelta | str = "1d", dry_run: bool = False
    ) -> list[Reaped]:
        """Frees our old images and runtime volumes that nothing needs, and says how large each was.

        One that was built within `older_than` is reported as `kept`.
        """
        try:
            if (seconds := parse_duration(older_than)) < 0:
                raise ValueError("it must not be negative")
        except ValueError as error:
            raise ConfigError(f"Bad `older_than`: {error}.") from error
        return self._engine.prune_images(self._blueprints, older_than=seconds, dry_run=dry_run)

    def _blueprints(self) -> Iterator[Blueprint]:
        """A destroyed sandbox can still be forked from a checkpoint, on the image that it had."""
        for record in self._ledger.due(math.inf):
            if not record.ended or record.checkpoints:
                yield record.blueprint
