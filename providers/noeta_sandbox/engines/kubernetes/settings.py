"""What `KubernetesProvider` takes beyond the common settings."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode

from noeta_sandbox.settings import Cpus, Period, Settings, Size


def _names(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _labels(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return _document(value)
    return dict(pair.strip().partition("=")[::2] for pair in value.split(","))


def _document(value: object) -> object:
    """Python data, JSON text, or the path of a YAML or JSON file."""
    if not isinstance(value, str | Path):
        return value
    try:
        inline = str(value).lstrip().startswith(("{", "["))
        return yaml.safe_load(str(value) if inline else Path(value).expanduser().read_text("utf-8"))
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(
            f"it is neither JSON nor a YAML file that can be read ({error})"
        ) from error


class KubernetesSettings(Settings):
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")] | None = None
    # A node may have to pull the image first.
    start_timeout: Period = 300
    schedule_timeout: Period = 20
    daemon_image: str | None = None
    storage_class: str | None = None
    storage_size: Size = 10 * 1024**3
    ephemeral: bool = False
    nas_claim: str | None = None
    cpu_request: Cpus = 0.05
    memory_request: Size = 128 * 1024**2
    pull_secrets: Annotated[list[str], NoDecode, BeforeValidator(_names)] = Field(default=[])
    node_selector: Annotated[dict[str, str], NoDecode, BeforeValidator(_labels)] = Field(default={})
    tolerations: Annotated[list[dict[str, Any]], NoDecode, BeforeValidator(_document)] = Field(
        default=[]
    )
    pod_template: Annotated[dict[str, Any], NoDecode, BeforeValidator(_document)] = Field(
        default={}
    )
