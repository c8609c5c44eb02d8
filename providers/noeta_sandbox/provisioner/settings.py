"""The operator's settings, from `NOETA_SANDBOX_*` variables. `docs/provisioner.md` has each."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from noeta_sandbox.settings import Cpus, Duration, Memory, Pids, Size, explain


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


_Patterns = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]


def _shared_storage(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        kind, _, source = pattern.partition(":")
        if kind not in ("volume", "pvc", "nas") or not source:
            raise ValueError(f"write {pattern!r} as volume:NAME, pvc:NAME or nas:SOURCE")
    return patterns


class ProvisionerSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NOETA_SANDBOX_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    token: str = Field(default="", repr=False)
    token_file: Path | None = None
    allowed_images: _Patterns = ()
    allowed_mounts: Annotated[_Patterns, AfterValidator(_shared_storage)] = ()
    max_memory: Memory | None = None
    max_cpus: Cpus | None = None
    max_pids: Pids | None = None
    max_shm_size: Size | None = None
    max_sandboxes: Annotated[int, Field(ge=0)] = 1000
    reap_interval: Duration = 60

    @classmethod
    def load(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            raise explain(error, "setting", list(cls.model_fields)) from error
