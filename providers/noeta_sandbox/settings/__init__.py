"""Provider settings: keyword arguments first, then `NOETA_SANDBOX_*` variables, then defaults."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from noeta_sandbox.basics.units import parse_cpus, parse_duration, parse_size
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.settings import variables
from noeta_sandbox.settings.hosts import Egress, parse_egress
from noeta_sandbox.settings.outbound import Secret, parse_secrets
from noeta_sandbox.settings.patterns import parse_patterns

_log = logging.getLogger("noeta_sandbox.settings")

DEFAULT_RETAIN = 14 * 86400
# The daemon alone needs a third of this.
MIN_MEMORY = 32 * 1024**2
_QUOTES = tuple("\"'\u201c\u2018")
# When one of these runs out, files are deleted.
_LIFETIMES = ("retain", "keep_history", "max_lifetime")
_PROCESSORS = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}


def _at_least(least: int, spelled: str) -> AfterValidator:
    def check(size: int) -> int:
        if size < least:
            raise ValueError(
                f"{size} bytes is too little for a sandbox; give at least {spelled}, and write "
                "the unit, as in 512m or 2g"
            )
        return size

    return AfterValidator(check)


def _bare(value: object) -> object:
    """Env files keep what a shell would take off: spaces, a CR, quotes and comments."""
    if not isinstance(value, str):
        return value
    text = value.strip().removeprefix("\ufeff")
    if text.startswith(_QUOTES):
        raise ValueError("it is in quotes, which would be part of the value; leave them out")
    if re.search(r"\s#\s", text) and not text.startswith(("{", "[")):
        raise ValueError("it ends in a comment; move that to a line of its own")
    return text


def _path(value: object) -> object:
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise ValueError("it is empty or holds a NUL; give a path")
    if text.startswith(_QUOTES):
        raise ValueError("it is in quotes, which would be part of the path; leave them out")
    if re.search(r"^\$|/\$[{(A-Z]", text):
        raise ValueError("it names a variable that nothing has expanded; write it out, or use ~")
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError:
        raise ValueError("its ~ names no home folder; write ~/NAME, or the whole path") from None


def _words(value: object) -> object:
    if not isinstance(value, str):
        return value
    if any(quote in value for quote in _QUOTES):
        raise ValueError("write the list without quotes or brackets, like a,b")
    return value.replace(",", " ").split()


def _count(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number, not True or False")
    return value


def _numeric_user(value: object) -> str:
    text = str(value).strip()
    match = re.fullmatch(r"(\d+)(?::(\d+))?", "0" if text == "root" else text)
    if not match:
        raise ValueError(f"{value!r} is not a user; write a uid, uid:gid or root")
    return f"{int(match[1])}:{int(match[2] or match[1])}"


def _platform(text: str | None) -> str | None:
    """In one spelling, since it becomes part of a tag."""
    if not text or text.lower() == "linux":
        return None
    match = re.fullmatch(r"(?:linux/)?(x86-64|[a-z]*\d+\w*|arm)(/v\d[\d.]*)?", text.lower())
    if not match:
        raise ValueError(
            f"{text!r} is not a Linux platform; write it, or DOCKER_DEFAULT_PLATFORM, like "
            "linux/amd64 or linux/arm64"
        )
    platform = f"linux/{_PROCESSORS.get(match[1], match[1])}{match[2] or ''}"
    return re.sub(r"(?<=arm64)/v8$|(?<=amd64)/v1$", "", platform)


def _auto_or_bool(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:  # it has a fault for each side of the union
        raise ValueError("write auto, true or false") from None


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "noeta-sandbox")


Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0, le=100 * 365 * 86400)]
Period = Annotated[Duration, Field(gt=0)]
# Less than these is a number whose unit was forgotten.
Size = Annotated[int, BeforeValidator(parse_size), _at_least(1024, "1k")]
Space = Annotated[int, BeforeValidator(parse_size), _at_least(64 * 1024, "64k")]
Memory = Annotated[int, BeforeValidator(parse_size), _at_least(MIN_MEMORY, "32m")]
Cpus = Annotated[float, BeforeValidator(parse_cpus), Field(ge=0.01)]
Count = Annotated[int, BeforeValidator(_count)]
Pids = Annotated[Count, Field(ge=8, le=2**22)]
HostPath = Annotated[Path, BeforeValidator(_path)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(parse_patterns)]
Secrets = Annotated[Mapping[str, Secret], PlainValidator(parse_secrets), Field(exclude=True)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]


def explain(error: ValidationError, kind: str, known: list[str]) -> ConfigError:
    """One sentence for each fault, without pydantic's links and type codes."""
    return ConfigError(" ".join(_sentence(fault, kind, known, {}) for fault in error.errors()))


def _sentence(
    fault: Mapping[str, Any], kind: str, known: list[str], from_variables: Mapping[str, str]
) -> str:
    name, reason = fault["loc"][0], fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        return (
            f"Unknown {kind} {name!r}; use one of {', '.join(known)}. "
            f"The nearest is {variables.nearest(name.lower(), known)!r}."
        )
    if fault["type"] == "missing":
        return f"The {kind} {name!r} is missing. Pass `{name}`, or set {variables.variable(name)}."
    if name not in from_variables:
        return f"Bad {kind} {name!r}: {reason}."
    # A secret may have been put in the wrong variable.
    reason = reason.replace(repr(from_variables[name].strip()), "its value")
    return f"Bad {kind} {name!r}, from {variables.variable(name)}: {reason}."


class Configuration(BaseModel):
    """How each set of settings is loaded. A provider's new setting also goes in `keywords.py`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, validate_default=True
    )

    @classmethod
    def load(cls, **keywords: Any) -> Self:
        variables.refuse_misspelt(variables.NAMES.union(cls.model_fields))
        from_variables = {
            name: text
            for name, text in variables.read().items()
            # Blank is not set. For `egress` that would mean an open network, so it is refused.
            if name in cls.model_fields and (text.strip() or name == "egress")
            if name not in keywords
        }
        try:
            loaded = cls(**from_variables, **keywords)
        except ValidationError as error:
            known = list(cls.model_fields)
            faults = (_sentence(each, "setting", known, from_variables) for each in error.errors())
            raise ConfigError(" ".join(faults)) from None
        for doubt in loaded.doubts(from_variables | keywords):
            _log.warning("%s", doubt)
        return loaded

    @field_validator("*", mode="before")
    @classmethod
    def _as_a_shell_would_give_it(cls, value: object, field: ValidationInfo) -> object:
        # Tokens have a syntax of their own, with comments.
        return value if field.field_name == "token" else _bare(value)

    def doubts(self, written: Mapping[str, object]) -> Iterator[str]:
        """A sentence for each thing that is allowed, but may not do what was meant."""
        return variables.without_effect(variables.NAMES.union(type(self).model_fields))


class Settings(Configuration):
    """What every provider takes. `docs/settings.md` describes each."""

    image: str = ""
    state_dir: HostPath = Field(default_factory=default_state_dir)
    user: Annotated[str, BeforeValidator(_numeric_user)] | None = None
    sudo: bool = False
    runtime: str | None = None
    egress: Annotated[Egress, BeforeValidator(parse_egress)] = "open"
    secrets: Secrets = Field(default={})
    secrets_ca_file: HostPath | None = None
    sync: bool = False
    exclude: Patterns = ()
    memory: Memory = 4 * 1024**3
    cpus: Cpus = 2
    pids: Pids = 2048
    shm_size: Space = 512 * 1024**2
    retain: Duration = DEFAULT_RETAIN
    idle_timeout: Period = 30 * 60
    max_lifetime: Period | None = None
    keep_history: Duration = 30 * 86400
    max_archive_size: Size = 32 * 1024**3
    max_running: Annotated[Count, Field(ge=1)] | None = None
    pool_size: Annotated[Count, Field(ge=0, le=1000)] = 0
    pool_browser: bool = False
    lazy_start: bool = False
    start_timeout: Period = 60
    reap_interval: Duration = 60

    def doubts(self, written: Mapping[str, object]) -> Iterator[str]:
        yield from super().doubts(written)
        for name in _LIFETIMES:
            seconds, text = getattr(self, name), written.get(name)
            if not seconds or not isinstance(text, str):
                continue
            if re.fullmatch(r"\d+", text.strip()) and seconds <= 365:
                yield (
                    f"The setting {name!r} has no unit, so it counts seconds, not days. Write the "
                    "unit, as in 30s or 30d."
                )
            elif re.fullmatch(r"\d+\s*m", text.strip()) and seconds <= 12 * 60:
                yield (
                    f"The setting {name!r} counts minutes, not months. Write minutes like 3min, "
                    "and months in days, like 90d."
                )


class DockerSettings(Settings):
    base_image: str = "debian:trixie-slim"
    build_network: str | None = None
    platform: Annotated[str | None, AfterValidator(_platform)] = Field(
        default_factory=lambda: os.environ.get("DOCKER_DEFAULT_PLATFORM")
    )
    dial: Literal["auto", "exec"] = "auto"
    share_files: Annotated[Literal["auto"] | bool, WrapValidator(_auto_or_bool)] = "auto"
