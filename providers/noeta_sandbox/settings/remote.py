"""`RemoteProvider`'s settings. Those of its sandboxes are the operator's."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

import httpx
from pydantic import AfterValidator, BeforeValidator, Field

from noeta_sandbox.errors import ConfigError
from noeta_sandbox.settings import (
    Configuration,
    HostPath,
    Patterns,
    Secrets,
    Settings,
    default_state_dir,
    variables,
)
from noeta_sandbox.settings.hosts import Egress, parse_egress
from noeta_sandbox.settings.token_text import parse_tokens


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
    tokens, faults = parse_tokens(text)
    if faults:
        raise ValueError(faults[0])
    if len(tokens) != 1:
        raise ValueError(f"it holds {len(tokens)} tokens; give one, which cannot begin with #")
    return tokens[0]


class RemoteSettings(Configuration):
    url: Annotated[str, AfterValidator(_address)]
    token: Annotated[str, AfterValidator(_token)] = Field(repr=False)
    ca_file: HostPath | None = None
    state_dir: HostPath = Field(default_factory=default_state_dir)
    sync: bool = False
    lazy_start: bool = False
    exclude: Patterns = ()
    #: None leaves it to the operator.
    sudo: bool | None = None
    #: It can only narrow what the operator allows. None takes all of that.
    egress: Annotated[Egress, BeforeValidator(parse_egress)] | None = None
    secrets: Secrets = Field(default={})

    @classmethod
    def load(cls, **keywords: Any) -> Self:
        given = {name: value for name, value in keywords.items() if value is not None}
        if theirs := [name for name in _OPERATORS if name in given]:
            raise ConfigError(
                f"Unknown setting {theirs[0]!r} for RemoteProvider: the provisioner's operator "
                f"sets it. Leave it out, or ask them to set {variables.variable(theirs[0])}."
            )
        return super().load(**given)

    def doubts(self, written: Mapping[str, object]) -> Iterator[str]:
        yield from super().doubts(written)
        # No error, since this shell may be the one that started the provisioner with them.
        if theirs := [name for name in _OPERATORS if name in variables.read()]:
            yield (
                f"RemoteProvider ignores {', '.join(map(variables.variable, theirs))}. Only what "
                f"is set where the provisioner runs counts. Ask its operator."
            )


_OPERATORS = [name for name in Settings.model_fields if name not in RemoteSettings.model_fields]
