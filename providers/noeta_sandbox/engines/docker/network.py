"""The one network that all sandboxes share, and on which none can reach another.

A network for each sandbox, or for each ledger, would exhaust Docker's address pools near 31.
"""

from typing import Any

import docker
import docker.errors

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import ConfigError

NAME = "noeta-sandbox"
_INTER_CONTAINER = "com.docker.network.bridge.enable_icc"
_creating = forking.lock()


def ensure(api: docker.APIClient) -> None:
    with _creating:
        if not (networks := _find(api)):
            try:
                api.create_network(
                    NAME, driver="bridge", options={_INTER_CONTAINER: "false"}, check_duplicate=True
                )
            except docker.errors.APIError:
                if not _find(api):  # otherwise another process was quicker
                    raise
            networks = _find(api)
        # Older engines let two racing processes both succeed, and the name becomes ambiguous.
        for twin in networks[1:]:
            with ignoring(docker.errors.APIError):
                api.remove_network(twin["Id"])
    if (networks[0]["Options"] or {}).get(_INTER_CONTAINER) != "false":
        raise ConfigError(
            f"The Docker network {NAME!r} lets its containers reach each other. "
            f"Remove it (`docker network rm {NAME}`), and it will be made anew."
        )


def rejoin(api: docker.APIClient, container: str) -> None:
    """`docker network prune` removes the network while every sandbox is stopped."""
    ensure(api)
    with ignoring(docker.errors.APIError):
        api.disconnect_container_from_network(container, NAME, force=True)
    api.connect_container_to_network(container, NAME)


def _find(api: docker.APIClient) -> list[dict[str, Any]]:
    named = [network for network in api.networks(names=[NAME]) if network["Name"] == NAME]
    return sorted(named, key=lambda network: (network["Created"], network["Id"]))
