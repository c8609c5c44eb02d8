"""A registry on loopback that serves a few tiny images to whoever knows the password."""

import base64
import gzip
import hashlib
import io
import json
import os
import platform
import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "ada", "open sesame"
_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_CONFIG = "application/vnd.docker.container.image.v1+json"
_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _random_layer():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("noise")
        member.size = 1024**2
        tar.addfile(member, io.BytesIO(os.urandom(member.size)))
    return archive.getvalue()


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.private = True
        self.excuse = "manifest unknown"
        self.content = {}
        self.digests = {}

    def publish(self, tag):
        """An image of two layers, 1 MiB each."""
        layers = [_random_layer(), _random_layer()]
        config = {
            "os": "linux",
            "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._store(_CONFIG, json.dumps(config).encode()),
            "layers": [self._store(_LAYER, gzip.compress(layer)) for layer in layers],
        }
        digest = self._store(_MANIFEST, json.dumps(manifest).encode())["digest"]
        self.content[tag] = self.content[digest]
        self.digests[tag] = digest
        self.content["list"] = "application/json", json.dumps({"tags": [*self.digests]}).encode()

    def _store(self, kind, data):
        self.content[_digest(data)] = kind, data
        return {"mediaType": kind, "size": len(data), "digest": _digest(data)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        if registry.private and self.headers["Authorization"] != f"Basic {basic(USER, PASSWORD)}":
            self._refuse(401, "UNAUTHORIZED", "authentication required")
        elif self.path == "/v2/":
            self._reply(200, "application/json", b"{}")
        elif found := registry.content.get(self.path.rpartition("/")[2]):
            self._reply(200, *found)
        else:
            self._refuse(404, "MANIFEST_UNKNOWN", registry.excuse)

    do_HEAD = do_GET

    def _refuse(self, status, code, message):
        errors = {"errors": [{"code": code, "message": message}]}
        self._reply(status, "application/json", json.dumps(errors).encode())

    def _reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", _digest(body))
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
