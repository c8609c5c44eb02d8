"""What a task says of its sandboxes, and the provider that follows from it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import yaml
from inspect_ai.util import ComposeConfig, is_compose_yaml, is_dockerfile
from pydantic import BaseModel, ConfigDict, ValidationError

import noeta_sandbox
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.integrations.inspect_ai.entry import CONFIG_FILE
from noeta_sandbox.settings import explain, variables

if TYPE_CHECKING:
    from noeta_sandbox.api.provider import Provider

_PROVIDERS = {
    "docker": "DockerProvider",
    "kubernetes": "KubernetesProvider",
    "remote": "RemoteProvider",
}


class NoetaConfig(BaseModel):
    """A task's sandboxes. What it leaves out comes from the `NOETA_SANDBOX_*` variables.

    Inspect writes it into its logs, so it has no field for a token or a secret.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )

    provider: Literal["docker", "kubernetes", "remote"] | None = None
    image: str = ""
    user: int | str | None = None
    sudo: bool | None = None
    egress: str | tuple[str, ...] | None = None
    memory: float | str | None = None
    cpus: float | str | None = None
    pids: int | None = None
    env: dict[str, str] = {}

    def __hash__(self) -> int:  # Inspect keeps configs in sets
        return hash((self.provider, self.image, *sorted(self.env.items())))


def load(given: BaseModel | str | None) -> NoetaConfig:
    """With the defaults of Inspect's own Docker sandboxes: root is at hand, and no network."""
    config, is_set = _read(given), variables.read()
    provider = config.provider or variables.provider_name()
    defaults: dict[str, object] = {"provider": provider}
    if config.egress is None and "egress" not in is_set:
        defaults["egress"] = "none"
    # Elsewhere root is the operator's to give.
    if config.sudo is None and "sudo" not in is_set and provider == "docker":
        defaults["sudo"] = True
    return config.model_copy(update=defaults)


def open_provider(config: NoetaConfig, **settings: Any) -> "Provider":
    """For a config from `load`."""
    if config.user is not None:
        settings["user"] = config.user
    provider: Provider = getattr(noeta_sandbox, _PROVIDERS[str(config.provider)])(**settings)
    return provider


def _read(given: BaseModel | str | None) -> NoetaConfig:
    if given is None or isinstance(given, NoetaConfig):
        return given or NoetaConfig()
    if isinstance(given, ComposeConfig) or is_compose_yaml(given) or is_dockerfile(given):
        raise ConfigError(
            f"The noeta sandbox takes no compose file or Dockerfile, but this task has "
            f"{given if isinstance(given, str) else 'a ComposeConfig'}. Build its image, and give "
            f"that as `image` in a {CONFIG_FILE} beside the task, or in a NoetaConfig. A task that "
            "needs several containers cannot run here."
        )
    if not isinstance(given, str):
        raise ConfigError(
            f"The noeta sandbox cannot use a {type(given).__name__}. Give a NoetaConfig, or the "
            "path of a YAML file."
        )
    try:
        # Each value stays text. YAML would make 30080 of the user 501:20, and 3.1 of 3.10.
        fields = yaml.load(Path(given).read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(
            f"The noeta sandbox cannot read its config {os.path.abspath(given)}: {error}. Give the "
            "path of a YAML file, with lines such as `image: python:3.13`."
        ) from error
    if not isinstance(fields, dict | None):
        raise ConfigError(f"{given} must hold names and values, such as `image: python:3.13`.")
    try:
        return NoetaConfig.model_validate(fields or {})
    except ValidationError as error:
        fault = explain(error, "field", list(NoetaConfig.model_fields))
        raise ConfigError(f"In {given}: {fault}") from None
