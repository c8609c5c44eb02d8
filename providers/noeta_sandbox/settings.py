"""Provider settings: keyword arguments first, then `NOETA_SANDBOX_*` variables, then defaults."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from noeta_sandbox.egress import proxy
from noeta_sandbox.egress.hosts import Egress, parse_egress
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.units import parse_cpus, parse_duration, parse_size

DEFAULT_RETAIN = 14 * 86400
# The daemon alone needs a third of this.
MIN_MEMORY = 32 * 1024**2


def _enough_memory(size: int) -> int:
    if size < MIN_MEMORY:
        raise ValueError(f"{size} bytes is too little for a sandbox; give at least 32m")
    return size


def _numeric_user(value: object) -> str:
    text = str(value).strip()
    match = re.fullmatch(r"(\d+)(?::(\d+))?", "0" if text == "root" else text)
    if not match:
        raise ValueError(f"{value!r} is not a user; write a uid, uid:gid or root")
    return f"{int(match[1])}:{int(match[2] or match[1])}"


def _egress(value: object) -> Egress:
    if isinstance(egress := parse_egress(value), tuple):
        proxy.configuration(egress)  # refuses a list that is too long
    return egress


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "noeta-sandbox")


Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0, le=100 * 365 * 86400)]
Period = Annotated[Duration, Field(gt=0)]
Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0)]
Memory = Annotated[Size, AfterValidator(_enough_memory)]
Cpus = Annotated[float, BeforeValidator(parse_cpus), Field(ge=0.01)]
Pids = Annotated[int, Field(ge=8, le=2**22)]


def explain(error: ValidationError, kind: str, known: list[str]) -> ConfigError:
    """One sentence for each fault, without pydantic's links and type codes."""
    faults = []
    for fault in error.errors():
        name = fault["loc"][0]
        if fault["type"] == "extra_forbidden":
            faults.append(f"Unknown {kind} {name!r}; use one of {', '.join(known)}.")
        else:
            faults.append(f"Bad {kind} {name!r}: {fault['msg'].removeprefix('Value error, ')}.")
    return ConfigError(" ".join(faults))


class Settings(BaseSettings):
    """What every provider takes. `docs/settings.md` describes each."""

    model_config = SettingsConfigDict(
        env_prefix="NOETA_SANDBOX_", env_ignore_empty=True, extra="forbid", frozen=True
    )

    image: str = ""
    state_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=_default_state_dir
    )
    user: Annotated[str, BeforeValidator(_numeric_user)] | None = None
    runtime: str | None = None
    egress: Annotated[Egress, NoDecode, BeforeValidator(_egress)] = "open"
    sync: bool = False
    memory: Memory = 4 * 1024**3
    cpus: Cpus = 2
    pids: Pids = 2048
    shm_size: Size = 512 * 1024**2
    retain: Duration = DEFAULT_RETAIN
    idle_timeout: Period = 30 * 60
    max_lifetime: Period | None = None
    keep_history: Duration = 30 * 86400
    max_archive_size: Size = 32 * 1024**3
    max_running: Annotated[int, Field(ge=1)] | None = None
    pool_size: Annotated[int, Field(ge=0, le=1000)] = 0
    pool_browser: bool = False
    start_timeout: Period = 60
    reap_interval: Duration = 60

    @classmethod
    def load(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise explain(error, "setting", list(cls.model_fields)) from error


class DockerSettings(Settings):
    base_image: str = "debian:bookworm-slim"
    build_network: str | None = None
    dial: Literal["auto", "exec"] = "auto"
    share_files: Literal["auto"] | bool = "auto"
