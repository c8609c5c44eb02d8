"""`RemoteProvider`'s settings. Those of its sandboxes are the operator's."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

import httpx
from pydantic import AfterValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from noeta_sandbox.errors import ConfigError
from noeta_sandbox.settings import _default_state_dir, explain


def _address(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise ValueError("it is not a URL; write it like https://sandboxes.example") from error
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ValueError("give the provisioner's address, like https://sandboxes.example")
    if url.userinfo or url.query or url.fragment:
        raise ValueError("it cannot hold a user, a query or a fragment; pass the token as `token`")
    return str(url).rstrip("/")


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text := text.strip()):
        raise ValueError("a token is one word of printable ASCII")
    return text


_Path = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class RemoteSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NOETA_SANDBOX_",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    url: Annotated[str, AfterValidator(_address)]
    token: Annotated[str, AfterValidator(_token)] = Field(repr=False)
    ca_file: _Path | None = None
    state_dir: _Path = Field(default_factory=_default_state_dir)
    sync: bool = False

    @classmethod
    def load(cls, **values: Any) -> Self:
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            for fault in error.errors():
                if fault["type"] == "missing":
                    name = str(fault["loc"][0])
                    raise ConfigError(
                        f"RemoteProvider needs the provisioner's {name}. Pass `{name}`, or set "
                        f"NOETA_SANDBOX_{name.upper()}."
                    ) from None
            raise explain(error, "setting", list(cls.model_fields)) from error
