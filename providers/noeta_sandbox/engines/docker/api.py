"""Connecting to Docker, and the one place where its library's errors become ours."""

import http.client
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import docker
import docker.errors
import urllib3.exceptions

from noeta_sandbox.basics.debug import timed
from noeta_sandbox.errors import (
    EngineError,
    EnginePermissionDenied,
    EngineUnavailable,
    SandboxError,
)

# More than the library's 10, or parallel allocations would open and drop a connection a call.
_POOL_SIZE = 32
# A loaded engine can take minutes to remove a container with many files.
_TIMEOUT = 180


def connect(environment: Mapping[str, str] | None = None) -> docker.APIClient:
    """The engine that the `docker` command would use: `DOCKER_HOST`, else the current context."""
    with translated("connect to Docker"):
        client = docker.from_env(
            environment=dict(environment or os.environ), max_pool_size=_POOL_SIZE, timeout=_TIMEOUT
        )
    send = client.api.send

    def logged(request: Any, **options: Any) -> Any:
        # Without the query, which may hold a build's arguments.
        with timed("Docker %s %s", request.method, request.path_url.partition("?")[0]):
            return send(request, **options)

    client.api.send = logged  # type: ignore[method-assign]
    return client.api


def endpoint(api: docker.APIClient) -> str:
    """Tells one engine from another, and a local one (`unix://`) from the rest."""
    adapter = api.get_adapter(api.base_url)
    if path := getattr(adapter, "socket_path", None):
        return f"unix://{os.path.realpath(path)}"
    return str(getattr(adapter, "ssh_host", None) or api.base_url)


@contextmanager
def translated(doing: str) -> Iterator[None]:
    """`doing` completes the sentence "Could not ..."."""
    try:
        yield
    except SandboxError:
        raise
    except docker.errors.APIError as error:
        raise EngineError(f"Could not {doing}: Docker says: {error.explanation}") from error
    except (
        docker.errors.DockerException,
        urllib3.exceptions.HTTPError,
        http.client.HTTPException,
        OSError,
    ) as error:
        cause = _root_cause(error)
        if isinstance(cause, PermissionError):
            raise EnginePermissionDenied(
                f"Could not {doing}: permission denied on the Docker socket. Add this user to the "
                "'docker' group and log in again, or use rootless Docker."
            ) from error
        raise EngineUnavailable(
            f"Could not {doing}: no Docker engine answers ({cause}). Start Docker, or point "
            "DOCKER_HOST or the Docker context at an engine that is running."
        ) from error


@contextmanager
def unless_absent() -> Iterator[None]:
    """Passes over Docker's own "no such ...". Any other 404 is from something on the way."""
    try:
        yield
    except docker.errors.NotFound as error:
        if "no such" not in str(error.explanation).lower():
            raise EngineUnavailable(
                f"Something other than Docker answered 404 ({error.explanation!r:.200}). Check "
                "DOCKER_HOST, and any proxy on the way."
            ) from error


def _root_cause(error: BaseException) -> BaseException:
    while not (isinstance(error, OSError) and error.errno):
        cause = error.__cause__ or error.__context__
        if cause is None:
            break
        error = cause
    return error
