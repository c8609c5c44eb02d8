"""Connecting to a cluster, and the one place where its refusals become our errors.

Objects stay plain JSON: the library's generated models cost milliseconds each to build.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import urllib3.exceptions
import yaml
from kubernetes import client, config
from kubernetes.client.exceptions import ApiException

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignored, ignoring, timed
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.errors import (
    ConfigError,
    EngineError,
    EnginePermissionDenied,
    EngineUnavailable,
    QuotaExceeded,
)
from noeta_sandbox.settings.kubernetes import KubernetesSettings
from noeta_sandbox.settings.variables import variable

Object = dict[str, Any]

#: Begins the name of each of our labels and annotations.
LABEL = "noeta-sandbox/"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT = (5, 30)
_POOL_SIZE = 64
_PAGE = 500
# An API server that is shedding load asks for a pause.
_THROTTLED_TRIES = 10
_QUOTA_RACES = 10
_NOT_FOUND, _CONFLICT, _THROTTLED = 404, 409, 429


class Conflict(EngineError):
    """The object exists already, or has changed since it was read."""


class _Connection(NamedTuple):
    api: Any
    namespace: str
    inside: bool
    context: str | None


class Cluster:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        # Read now: the library reads the variable once, when it is imported.
        self._kubeconfig = str(settings.kubeconfig or os.environ.get("KUBECONFIG") or "")
        self._lock = forking.lock()
        self._connected: _Connection | None = None
        forking.renew_in_child(self._leave_to_parent)

    @property
    def namespace(self) -> str:
        return self._connection().namespace

    @property
    def is_around_us(self) -> bool:
        """Whether this process runs in the cluster, where pods' addresses can be reached."""
        return self._connection().inside

    @property
    def configuration(self) -> Any:
        return self._connection().api.configuration

    def variables(self) -> dict[str, str]:
        """What leads another process here, even after `kubectl config use-context`."""
        found = self._connected or self._settings
        files = filter(None, self._kubeconfig.split(os.pathsep))
        return {
            "KUBECONFIG": os.pathsep.join(os.path.abspath(os.path.expanduser(f)) for f in files),
            variable("context"): found.context or "",
            variable("namespace"): found.namespace or "",
        }

    def get(self, kind: str, name: str) -> Object | None:
        body = self.request("GET", f"{kind}/{name}")
        return None if body is None else self._object(body)

    def create(self, kind: str, manifest: Object) -> Object:
        if (body := self.request("POST", kind, body=manifest)) is None:
            raise ConfigError(
                f"The namespace {self.namespace!r} does not exist. Create it, or set `namespace`."
            )
        return self._object(body)

    def ensure(self, kind: str, manifest: Object) -> None:
        wait = Wait(f"create in {kind}", None, first=0.1, longest=0.1)
        with ignoring(Conflict):  # another host has made it
            for _ in range(_QUOTA_RACES):
                with ignoring(EngineUnavailable):
                    self.create(kind, manifest)
                    return
                wait.again("the cluster is busy")
            self.create(kind, manifest)

    def replace(self, kind: str, manifest: Object) -> Object:
        """Only if it still has the manifest's `resourceVersion`."""
        body = self.request("PUT", f"{kind}/{manifest['metadata']['name']}", body=manifest)
        if body is None:
            raise Conflict(f"{kind}/{manifest['metadata']['name']} was deleted.")
        return self._object(body)

    def delete(self, kind: str, name: str, **preconditions: str) -> None:
        """With the object's own grace period. Forcing it could put two pods on one volume."""
        self.request("DELETE", f"{kind}/{name}", body={"preconditions": preconditions})

    def list(self, kind: str, labels: str, fields: str = "") -> Iterator[Object]:
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": _PAGE, "continue": ""}
        while True:
            page = self._object(self.request("GET", kind, query=query) or b"")
            yield from page.get("items") or []
            if not (more := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = more

    def request(
        self, method: str, path: str, *, body: Object | None = None, query: Object | None = None
    ) -> bytes | None:
        """None only if the API server itself says that this very object does not exist."""
        wait = Wait(f"Kubernetes {method} {path}", None, first=0.2, longest=1.6)
        for _ in range(_THROTTLED_TRIES):
            try:
                url, headers = self.address(path, query or {})
                with timed("Kubernetes %s %s", method, path):
                    response = self._connection().api.call_api(
                        method, url, headers, body, _request_timeout=_TIMEOUT
                    )
                    data: bytes = response.read()
            except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
                raise EngineUnavailable(
                    f"The cluster at {self.configuration.host} does not answer ({error}). Check "
                    "KUBECONFIG and the context, and that the API server is up."
                ) from error
            if response.status != _THROTTLED:
                break
            wait.again("the API server asks for a pause")
        if response.status == _NOT_FOUND:
            # Creating an object fails so when its namespace is missing. A list never does.
            name = self.namespace if method == "POST" else path.partition("/")[2].partition("/")[0]
            if name and _absent_name(data) == name:
                return None
            raise self._stranger(data)
        if response.status >= 400:
            raise refusal(response.status, data, f"{method} {path} in {self.namespace}")
        return data

    def address(self, path: str, query: Object) -> tuple[str, dict[str, str]]:
        """The URL of a namespaced path, and headers with fresh credentials."""
        group = "apis/networking.k8s.io" if path.startswith("networkpolicies") else "api"
        _, url, headers, _, _ = self._connection().api.param_serialize(
            "GET",
            f"/{group}/v1/namespaces/{self.namespace}/{path}",
            query_params=[(name, value) for name, value in query.items() if value],
            header_params={"Content-Type": "application/json"},
            auth_settings=["BearerToken"],
            collection_formats={"command": "multi"},
        )
        return url, headers

    def close(self) -> None:
        with self._lock:
            if self._connected:
                self._connected.api.close()
            self._connected = None

    def _object(self, body: bytes) -> Object:
        """A login page, or an empty reply, must not pass for an empty list."""
        with ignoring(ValueError):
            document = json.loads(body)
            if isinstance(document, dict) and document.get("kind", "Status") != "Status":
                return document
        raise self._stranger(body)

    def _stranger(self, body: bytes) -> EngineUnavailable:
        return EngineUnavailable(
            f"Something other than the API server answered at {self.configuration.host} "
            f"({body[:200]!r}). Check the address, and any proxy on the way."
        )

    def _leave_to_parent(self) -> None:
        self._parents, self._connected = self._connected, None

    def _connection(self) -> _Connection:
        with self._lock:
            self._connected = self._connected or self._connect()
            return self._connected

    def _connect(self) -> _Connection:
        """As kubectl does: a kubeconfig if there is one, and otherwise the pod's own account."""
        configuration, wanted = client.Configuration(), self._settings.context
        path = self._kubeconfig or os.path.expanduser("~/.kube/config")
        inside = "KUBERNETES_SERVICE_HOST" in os.environ and not (
            self._kubeconfig or os.path.exists(path)
        )
        try:
            if inside:
                config.load_incluster_config(configuration)
                namespace = _OWN_NAMESPACE.read_text().strip()
            else:
                config.load_kube_config(path, wanted, configuration, persist_config=False)
                contexts, current = config.list_kube_config_contexts(path)
                context = next((one for one in contexts if one["name"] == wanted), current)
                namespace, wanted = context["context"].get("namespace", "default"), context["name"]
        except (config.ConfigException, yaml.YAMLError, OSError) as error:
            raise ConfigError(
                f"No cluster is configured in {path} ({error}). Set KUBECONFIG, or `kubeconfig` "
                "and `context`."
            ) from error
        configuration.connection_pool_maxsize = _POOL_SIZE
        configuration.retries = False  # the lifecycle knows what may be repeated, and for how long
        return _Connection(
            client.ApiClient(configuration), self._settings.namespace or namespace, inside, wanted
        )


def _absent_name(body: bytes) -> str | None:
    with ignoring(ValueError, KeyError, TypeError):
        status = json.loads(body)
        if (status["kind"], status["reason"]) == ("Status", "NotFound"):
            return str(status["details"]["name"])
    return None


def refusal(status: int, body: bytes, doing: str) -> EngineError | ConfigError:
    try:
        message = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        ignored()
        message = repr(body[:200])
    if status == _CONFLICT:
        # Admission gives up when many creations update one quota at once.
        return (EngineUnavailable if "resourcequotas" in message else Conflict)(message)
    if "exceeded quota" in message:
        return QuotaExceeded(f"{message}. Destroy some sandboxes, or raise the quota.")
    if status == 401:
        return EnginePermissionDenied("The cluster refused our credentials. Log in to it again.")
    if status == 403 and " cannot " in message:
        return EnginePermissionDenied(f"{message}. Grant the Role that docs/kubernetes.md lists.")
    if "violates PodSecurity" in message and "allowPrivilegeEscalation" in message:
        return ConfigError(
            f"The cluster refuses this sandbox: {message}. With `sudo`, label the namespace "
            "pod-security.kubernetes.io/enforce=baseline."
        )
    if status in (400, 403, 422):
        return ConfigError(f"The cluster refuses this sandbox: {message}. Change the settings.")
    kind = EngineUnavailable if status >= 500 or status == _THROTTLED else EngineError
    return kind(f"The cluster answered {status} to {doing}: {message}")
