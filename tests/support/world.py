"""An engine that is only a dict, with daemons to match, for faults that need a clock or a crash."""

import contextlib
import dataclasses
import hashlib
import json
import sqlite3
import tarfile
import time
from unittest import mock

import httpx

from noeta_sandbox import EngineUnavailable, IncompatibleSandbox
from noeta_sandbox.api.provider import Provider
from noeta_sandbox.backends.local.backend import LocalBackend
from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.engines import base
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.settings import Settings
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools import wire


@dataclasses.dataclass
class Container:
    retain: float
    running: bool = False
    files: dict = dataclasses.field(default_factory=dict)
    used_at: float = 0
    stopped_at: float = 0
    silent: bool = False


class World:
    """`forgetful` is like Kubernetes, where the time of a stop goes with the pod."""

    name = "dict"

    def __init__(self, forgetful=False):
        self.now = float(int(time.time()))
        self.containers = {}
        self.created = set()
        self.forgetful = forgetful
        #: Called before each change, and before each look.
        self.before_effect = self.before_reading = lambda: None
        self.on_stop = self.on_remove = lambda sandbox_id: None

    def prepare(self, blueprint):
        return blueprint

    def shares_files(self, path):
        return False

    def create(self, record):
        self.before_effect()
        assert record.id not in self.created, "a lost sandbox was made anew"
        self.created.add(record.id)
        self.containers[record.id] = Container(record.retain)

    def start(self, record):
        self.before_effect()
        self.containers[record.id].running = True
        self.containers[record.id].used_at = self.now

    def stop(self, sandbox):
        self.before_effect()
        self.halt(getattr(sandbox, "id", sandbox))

    def halt(self, sandbox_id, expired=False):
        if (container := self.containers.get(sandbox_id)) and container.running:
            container.running, container.stopped_at = False, self.now
            if not expired:
                self.on_stop(sandbox_id)

    def remove(self, sandbox_id):
        self.before_effect()
        if self.containers.pop(sandbox_id, None):
            self.on_remove(sandbox_id)

    def status(self, record):
        self.before_reading()
        if (container := self.containers.get(record.id)) is None:
            return base.Status("missing")
        if container.running:
            return base.Status("running")
        return base.Status("stopped", stopped_at=container.stopped_at)

    def traces(self, sandbox_id):
        return base.Traces(
            self.containers[sandbox_id].retain, self.containers[sandbox_id].stopped_at
        )

    def shows(self, record, path):
        return record.id in self.containers and path in self.containers[record.id].files

    def inventory(self):
        self.before_reading()
        return {name: "running" if c.running else "stopped" for name, c in self.containers.items()}

    def dial(self, record, deadline):
        assert self.containers[record.id].running

    def tidy(self, sandbox_id=None):
        for name, container in self.containers.items() if self.forgetful else ():
            if sandbox_id in (None, name):
                container.stopped_at = 0

    def close(self):
        pass

    def answer(self, sandbox_id, request):
        container = self.containers[sandbox_id]
        path = json.loads(request.headers.get(wire.ARGUMENTS_HEADER, "{}")).get("path")
        if container.silent:
            raise httpx.ReadTimeout("frozen")
        if request.url.path == "/v2/drain":
            asked = json.loads(request.read())
            stopping = max(0, self.now - container.used_at) >= asked["unused_for"]
            if stopping and not asked["dry_run"]:
                self.halt(sandbox_id, expired=not asked["releasing"])
            return json.dumps({"stopping": stopping}).encode()
        container.used_at = self.now
        if request.method == "PUT":
            container.files[path] = request.read().decode()
        if request.url.path == "/v2/survey":
            raise IncompatibleSandbox("These daemons send a whole tar, which is simpler.")
        if request.url.path == "/v2/tree":
            tar = _tar_of(json.dumps([sandbox_id, container.files]).encode())
            ending = {"sha256": hashlib.sha256(tar).hexdigest()}
            return wire.frame(wire.DATA, tar) + wire.end_frame(ending)
        return b"{}"

    @contextlib.contextmanager
    def provider(self, folder, **settings):
        """A real provider and ledger, on this world's clock."""
        self.ledger = SqliteLedger(folder)
        commit, connect = self.ledger.commit, self.ledger._connect

        def connect_without_syncing(*arguments):
            (database := connect(*arguments)).execute("PRAGMA synchronous = OFF")
            return database

        self.ledger.commit = lambda *arguments: self.before_effect() or commit(*arguments)
        self.ledger._connect = connect_without_syncing
        self.ledger.close()
        loaded = Settings.load(**{"state_dir": folder, "reap_interval": 0} | settings)
        backend = LocalBackend(loaded, self.ledger, self)
        provider = Provider(backend, loaded.state_dir, sync=loaded.sync)

        def link(_, record):
            def handle(request):
                backend._lifecycle.connect(record.id, None, request.extensions["wake"])
                body = httpx.ByteStream(self.answer(record.id, request))
                return httpx.Response(200, headers={wire.JOURNAL_HEADER: "0:0"}, stream=body)

            return Link(record.id, record.key, mock.Mock(handle_request=handle), host="")

        with (
            mock.patch("time.time", lambda: self.now),
            mock.patch("time.sleep"),
            mock.patch.object(Links, "_link", link),
            provider,
        ):
            yield provider


def outage():
    raise EngineUnavailable("The engine is down.")


def backup(folder):
    with contextlib.closing(sqlite3.connect(folder / "ledger.db")) as database:
        return database.serialize()


def put_back(folder, copy):
    """With no host running, as the docs ask."""
    for path in folder.glob("ledger.db*"):
        path.unlink()
    (folder / "ledger.db").write_bytes(copy)


def _tar_of(content):
    member = tarfile.TarInfo("files")
    member.size = len(content)
    return member.tobuf() + content + bytes(-len(content) % 512 + 1024)
