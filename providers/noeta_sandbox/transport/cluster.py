"""A namespace's objects, as plain JSON, and the one place where refusals become our errors."""

import json
import logging
import os
import ssl
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from noeta_sandbox.basics import bridge, forking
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
from noeta_sandbox.transport.apiserver.client import Client, NotSent, Reply
from noeta_sandbox.transport.apiserver.watch import Watch

Object = dict[str, Any]

_log = logging.getLogger("noeta_sandbox")

#: Begins the name of each of our labels and annotations.
LABEL = "noeta-sandbox/"
_PAGE = 500
# An API server that is shedding load, or whose quota many update at once, has asked for patience.
_BUSY_TRIES, _LONGEST_PAUSE = 10, 5
# Few, so that a cluster that is down is reported in a second or two.
_FAULT_TRIES = 4
_PASSING = (500, 502, 503, 504)
_FORBIDDEN, _NOT_FOUND, _CONFLICT, _THROTTLED = 403, 404, 409, 429
# A watch that was refused, or got no answer, is not tried again for so long.
_UNWATCHED_SECONDS = 300
#: What the Role should let us watch.
WATCHED = ("secrets", "pods", "persistentvolumeclaims")
ADD_WATCH = (
    f"Add the verb `watch` to the Role for {', '.join(WATCHED)}. Without it all works, but polls, "
    "and the API server's load grows with the number of sandboxes."
)
_EXEC_PROTOCOLS = "v5.channel.k8s.io,v4.channel.k8s.io"


class Conflict(EngineError):
    """The object exists already, or has changed since it was read."""


class _ConflictOnRepeat(Conflict):
    """Perhaps with our own first try, whose reply was lost."""


class Cluster:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        self._kubeconfig = str(settings.kubeconfig or os.environ.get("KUBECONFIG") or "")
        self._lock = forking.lock()
        self._connected: Client | None = None
        self._unwatched_until: dict[str, float] = {}
        self._has_advised = False

    @property
    def namespace(self) -> str:
        return self._settings.namespace or self._client().context.namespace

    @property
    def is_around_us(self) -> bool:
        """Whether this process runs in the cluster, where pods' addresses can be reached."""
        return self._client().context.name is None

    @property
    def server(self) -> str:
        """The API server's address, and any proxy on the way, for a message."""
        return str(self._client().route)

    def variables(self) -> dict[str, str]:
        """What leads another process here, even after `kubectl config use-context`."""
        found = self._connected.context if self._connected else None
        files = filter(None, self._kubeconfig.split(os.pathsep))
        return {
            "KUBECONFIG": os.pathsep.join(os.path.abspath(os.path.expanduser(f)) for f in files),
            variable("context"): (found and found.name) or self._settings.context or "",
            variable("namespace"): self._settings.namespace or (found.namespace if found else ""),
        }

    def get(self, kind: str, name: str) -> Object | None:
        body = self.request("GET", f"{kind}/{name}")
        return None if body is None else self._object(body)

    def create(self, kind: str, manifest: Object) -> Object:
        try:
            return self._post(kind, manifest)
        except _ConflictOnRepeat as conflict:
            return self._own_write(kind, manifest, conflict)

    def ensure(self, kind: str, manifest: Object) -> None:
        with ignoring(Conflict):  # another host has made it
            self._post(kind, manifest)

    def replace(self, kind: str, manifest: Object) -> Object:
        """Only if it still has the manifest's `resourceVersion`."""
        try:
            body = self.request("PUT", f"{kind}/{manifest['metadata']['name']}", body=manifest)
        except _ConflictOnRepeat as conflict:
            return self._own_write(kind, manifest, conflict)
        if body is None:
            raise Conflict(f"{kind}/{manifest['metadata']['name']} was deleted.")
        return self._object(body)

    def overwrite(self, kind: str, manifest: Object) -> None:
        """Whatever it holds now, and whether or not it exists."""
        while self.request("PUT", f"{kind}/{manifest['metadata']['name']}", body=manifest) is None:
            with ignoring(Conflict):
                self._post(kind, manifest)
                return

    def delete(self, kind: str, name: str, **preconditions: str) -> None:
        """With the object's own grace period. Forcing it could put two pods on one volume."""
        self.request("DELETE", f"{kind}/{name}", body={"preconditions": preconditions})

    def list(self, kind: str, labels: str, fields: str = "") -> Iterator[Object]:
        return (one for page in self.pages(kind, labels, fields) for one in page["items"] or [])

    def pages(self, kind: str, labels: str, fields: str = "") -> Iterator[Object]:
        """Together they show one moment, whose `resourceVersion` each has."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": _PAGE, "continue": ""}
        while True:
            page = self._object(body := self.request("GET", kind, query=query) or b"")
            if "items" not in page:
                raise self._stranger(body)
            yield page
            if not (more := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = more

    def may_watch(self, kind: str) -> bool:
        return time.monotonic() >= self._unwatched_until.get(kind, 0)

    def watch(self, kind: str, labels: str, fields: str, version: str) -> Watch:
        """All changes after `version`. One try, since whoever watches can also list."""
        query = {"labelSelector": labels, "fieldSelector": fields, "resourceVersion": version}
        target = self._target(kind, query | {"watch": "true", "allowWatchBookmarks": "true"})
        try:
            with timed("Kubernetes WATCH %s", kind):
                reply = self._client().stream(target)
        except OSError as error:
            if isinstance(error, TimeoutError):  # each call would wait for it in vain
                self._unwatched_until[kind] = time.monotonic() + _UNWATCHED_SECONDS
            raise EngineUnavailable(f"No watch at {self.server} ({error}).") from error
        if reply.socket:
            return Watch(reply.socket, version)
        if reply.status == _FORBIDDEN:
            self._unwatched_until[kind] = time.monotonic() + _UNWATCHED_SECONDS
            if not self._has_advised:
                self._has_advised = True
                _log.warning("This account may not watch %s. %s", kind, ADD_WATCH)
        raise refusal(reply.status, reply.body, f"a watch of {kind} in {self.namespace}")

    def request(
        self, method: str, path: str, *, body: Object | None = None, query: Object | None = None
    ) -> bytes | None:
        """None only if the API server itself says that this very object does not exist."""
        reply, repeated = self._persist(method, path, body, query or {})
        if reply.status < 300:
            return reply.body
        if reply.status == _NOT_FOUND:
            # Creating an object fails so when its namespace is missing. A list never does.
            name = self.namespace if method == "POST" else path.partition("/")[2].partition("/")[0]
            if name and _absent_name(reply.body) == name:
                return None
        # Callers act on a conflict too, so that only the API server's own counts.
        foreign = reply.status == _CONFLICT and not _status(reply.body)
        if foreign or reply.status < 400 or reply.status == _NOT_FOUND:
            raise self._stranger(reply.body)
        error = refusal(reply.status, reply.body, f"{method} {path} in {self.namespace}")
        raise _ConflictOnRepeat(str(error)) if repeated and isinstance(error, Conflict) else error

    def exec(self, pod: str, query: Object, deadline: float) -> Reply:
        """One try, which raises `OSError` if there is no reply."""
        target = self._target(f"pods/{pod}/exec", query)
        return self._client().upgrade(target, _EXEC_PROTOCOLS, deadline)

    def close(self) -> None:
        with self._lock:
            if self._connected:
                self._connected.close()
            self._connected = None

    def _persist(
        self, method: str, path: str, body: Object | None, query: Object
    ) -> tuple[Reply, bool]:
        """The last reply, and whether an earlier try may have taken effect."""
        target = self._target(path, query)
        content = None if body is None else json.dumps(body).encode()
        wait = Wait(f"Kubernetes {method} {path}", None, first=0.2, longest=1.6)
        harmless = _is_repeatable(method, body or {})
        busy, faults, repeated = 0, 0, False
        while True:
            try:
                with timed("Kubernetes %s %s", method, path):
                    reply = self._client().request(method, target, content)
            except OSError as error:
                # Silence has taken its time already, and a bad certificate stays bad.
                dropped = harmless and isinstance(error, ConnectionError | ssl.SSLEOFError)
                faults += 1
                if faults >= _FAULT_TRIES or not (dropped or isinstance(error, NotSent)):
                    raise EngineUnavailable(
                        f"The cluster at {self.server} does not answer ({error}). Check "
                        "KUBECONFIG and the context, and that the API server is up."
                    ) from error
                repeated |= not isinstance(error, NotSent)
                wait.again(error)
                continue
            if _is_busy(reply) and (busy := busy + 1) < _BUSY_TRIES:
                bridge.sleep(min(reply.pause, _LONGEST_PAUSE))
            elif harmless and reply.status in _PASSING and (faults := faults + 1) < _FAULT_TRIES:
                repeated = True
            else:
                return reply, repeated
            wait.again(f"it answered {reply.status}")

    def _target(self, path: str, query: Object) -> str:
        group = "apis/networking.k8s.io" if path.startswith("networkpolicies") else "api"
        asked = urlencode({name: value for name, value in query.items() if value}, doseq=True)
        return quote(f"/{group}/v1/namespaces/{self.namespace}/{path}") + (asked and f"?{asked}")

    def _post(self, kind: str, manifest: Object) -> Object:
        if (body := self.request("POST", kind, body=manifest)) is None:
            raise ConfigError(
                f"The namespace {self.namespace!r} does not exist. Create it, or set `namespace`."
            )
        return self._object(body)

    def _own_write(self, kind: str, manifest: Object, conflict: Conflict) -> Object:
        """To call it a conflict could make the caller do the same thing twice."""
        found = self.get(kind, name := manifest["metadata"]["name"])
        if found and "data" in manifest and found.get("data") == manifest["data"]:
            return found
        raise EngineUnavailable(
            f"The cluster's reply was lost, and {kind}/{name} may have been written. Try again."
        ) from conflict

    def _object(self, body: bytes) -> Object:
        """A login page, or an empty reply, must not pass for an empty list."""
        with ignoring(ValueError):
            document = json.loads(body)
            if isinstance(document, dict) and document.get("kind", "Status") != "Status":
                return document
        raise self._stranger(body)

    def _stranger(self, body: bytes) -> EngineUnavailable:
        return EngineUnavailable(
            f"Something other than the API server answered at {self.server} "
            f"({body[:200]!r}). Check the address, and any proxy on the way."
        )

    def _client(self) -> Client:
        with self._lock:
            self._connected = self._connected or Client(self._kubeconfig, self._settings.context)
            return self._connected


def _is_repeatable(method: str, body: Object) -> bool:
    """A write that names its object, or the version that it replaces, takes effect only once."""
    guard = {"POST": "name", "PUT": "resourceVersion"}.get(method)
    return method in ("GET", "DELETE") or guard in body.get("metadata", {})


def _is_busy(reply: Reply) -> bool:
    return reply.status == _THROTTLED or (
        reply.status == _CONFLICT and b"resourcequotas" in reply.body
    )


def _status(body: bytes) -> Object:
    """The API server's own account of a refusal. Empty for anything else."""
    with ignoring(ValueError, KeyError, TypeError):
        if (status := json.loads(body))["kind"] == "Status":
            return dict(status)
    return {}


def _absent_name(body: bytes) -> str | None:
    with ignoring(KeyError, TypeError):
        if (status := _status(body))["reason"] == "NotFound":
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
