"""The user's login to a registry, from where `docker login` keeps it."""

import os
import shutil
from pathlib import Path
from typing import Any

import docker.auth
import docker.errors

from noeta_sandbox.errors import ConfigError


def login_for(registry: str) -> dict[str, Any]:
    """Empty if there is none. Read at each pull, since a host outlives a token."""
    folder = os.environ.get("DOCKER_CONFIG")
    path = Path(folder or os.path.expanduser("~/.docker"), "config.json")
    # The library would fall back to the home folder's logins, which `docker` does not.
    if folder and not os.path.exists(path):
        return {}
    try:
        config = docker.auth.load_config()
    except (docker.errors.DockerException, ValueError, AttributeError) as error:
        raise ConfigError(f"The logins in {path} are malformed. Mend or remove them.") from error

    store = config.get_credential_store(registry)
    helper = f"docker-credential-{store}"
    if store and not shutil.which(helper):
        raise ConfigError(
            f"{path} names the credential helper {helper}, which is not on PATH. "
            "Install it, or remove it from that file."
        )
    try:
        return dict(config.resolve_authconfig(registry) or {})
    except (docker.errors.DockerException, ValueError, KeyError, TypeError) as error:
        # Its output is left out, because that is where a helper puts the secret.
        raise ConfigError(
            f"The credential helper {helper} failed. To see why, run "
            f"`echo {registry} | {helper} get`."
        ) from error
