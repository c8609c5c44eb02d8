"""The lifecycle under random operations and crashes, on an engine that is only a dict."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from noeta_sandbox import SandboxGone
from noeta_sandbox.engines.base import Status
from noeta_sandbox.ledger.record import fold
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.lifecycle.links import Links
from noeta_sandbox.lifecycle.provider import EngineProvider
from noeta_sandbox.settings import Settings
from tests.support.stock import spec

RETAIN = 3600
STEPS = st.none() | st.integers(0, 4)


class Crash(BaseException):
    pass


class World:
    """The engine, and the fuse that ends the host after a given number of effects."""

    name = "dict"

    def __init__(self):
        self.phases = {}
        self.created = set()
        self.fuse = None

    def effect(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                raise Crash

    def prepare(self, blueprint):
        return blueprint

    def create(self, record):
        self.effect()
        assert record.id not in self.created, "a lost sandbox was made anew"
        self.created.add(record.id)
        self.phases[record.id] = "stopped"

    def start(self, record):
        self.effect()
        self.phases[record.id] = "running"

    def stop(self, record):
        self.effect()
        self.phases[record.id] = "stopped"

    def remove(self, sandbox_id):
        self.effect()
        self.phases.pop(sandbox_id, None)

    def status(self, record):
        return Status(self.phases.get(record.id, "missing"))

    def inventory(self):
        return dict(self.phases)

    def dial(self, record, deadline):
        assert self.phases[record.id] == "running"

    def tidy(self, sandbox_id=None):
        pass

    def close(self):
        pass


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.world, self.ledger = World(), SqliteLedger(self.folder)
        self.now = time.time()
        self.promised = {}  # each sandbox that must still exist, and until when
        self.ids, self.ended = [], set()
        commit = self.ledger.commit
        self.ledger.commit = lambda *arguments: self.world.effect() or commit(*arguments)
        self.ledger._connection.execute("PRAGMA synchronous = OFF")
        loaded = Settings.load(
            state_dir=self.folder, retain=RETAIN, reap_interval=0, keep_history="9999d"
        )
        self.provider = EngineProvider(loaded, self.ledger, self.world)
        lifecycle = self.provider._lifecycle

        def link(_, record):
            greet = lambda timeout: lifecycle.connect(record.id, None, True)  # noqa: E731
            return mock.Mock(greet=greet, key=record.key)

        self.patches = contextlib.ExitStack()
        self.patches.enter_context(mock.patch("time.time", lambda: self.now))
        self.patches.enter_context(mock.patch.object(Links, "_link", link))
        self.patches.enter_context(mock.patch.object(Links, "_ask", return_value=None))

    def teardown(self):
        try:
            self.now += 2 * RETAIN
            self.provider.reap()
            assert (self.world.phases, self.ledger.live()) == ({}, [])
        finally:
            self.provider.close()
            self.patches.close()
            shutil.rmtree(self.folder)

    @contextlib.contextmanager
    def dying_after(self, steps):
        self.world.fuse = steps
        with contextlib.suppress(Crash):
            yield
        self.world.fuse = None

    @rule(task=st.sampled_from("ab"), steps=STEPS)
    def allocate(self, task, steps):
        with self.dying_after(steps):
            self.ids.append(self.provider.allocate(task, spec()).sandbox_id)
            self.promised[self.ids[-1]] = self.now + RETAIN

    @precondition(lambda self: self.ids)
    @rule(pick=st.integers(0, 9), steps=STEPS)
    def attach(self, pick, steps):
        sandbox_id = self.ids[pick % len(self.ids)]
        with self.dying_after(steps):
            try:
                self.provider.attach(sandbox_id)
            except SandboxGone:
                assert self.promised.get(sandbox_id, 0) <= self.now
            else:
                assert self.world.phases[sandbox_id] == "running"
                self.promised[sandbox_id] = self.now + RETAIN

    @rule(task=st.sampled_from("ab"), steps=STEPS)
    def release(self, task, steps):
        with self.dying_after(steps):
            self.provider.release(task)

    @precondition(lambda self: self.ids)
    @rule(pick=st.integers(0, 9), steps=STEPS, by_hand=st.booleans())
    def destroy(self, pick, steps, by_hand):
        sandbox_id = self.ids[pick % len(self.ids)]
        self.promised.pop(sandbox_id, None)
        if by_hand:
            self.world.phases.pop(sandbox_id, None)
            return
        with self.dying_after(steps):
            self.provider.destroy(sandbox_id)
            assert sandbox_id not in self.world.phases

    @rule(steps=STEPS, seconds=st.sampled_from([0, RETAIN / 3, RETAIN]))
    def reap_later(self, steps, seconds):
        self.now += seconds
        with self.dying_after(steps):
            assert "failed" not in [reaped.action for reaped in self.provider.reap()]

    @invariant()
    def nothing_is_lost_leaked_or_revived(self):
        records = {record.id: record for record in self.ledger.due(float("inf"))}
        for record in records.values():
            assert fold(self.ledger.events(record.id)) == record
        assert all(records[name].state != "destroyed" for name in self.world.phases)
        for name, until in self.promised.items():
            assert until <= self.now or (name in self.world.phases and not records[name].ended)
        ended = {name for name, record in records.items() if record.ended}
        assert ended >= self.ended
        self.ended = ended


TestLifecycle = Machine.TestCase
TestLifecycle.settings = settings(
    derandomize=True, deadline=None, database=None, max_examples=80, stateful_step_count=20
)
