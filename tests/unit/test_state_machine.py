"""The lifecycle under random operations, crashes, outages, clock jumps and older ledgers."""

import contextlib
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from noeta_sandbox import EngineError, Sandbox, SandboxGone
from noeta_sandbox.records.models import fold
from tests.support.stock import spec
from tests.support.world import World, backup, put_back

RETAIN = 3600
PICK = st.integers(0, 9)


class Crash(BaseException):
    pass


# After how many effects the host dies, or after how many calls the engine refuses the rest.
FAULTS = st.none() | st.tuples(st.sampled_from([Crash, EngineError]), st.integers(0, 4))
with_sandboxes = precondition(lambda self: self.ids)


class Machine(RuleBasedStateMachine):
    @initialize(forgetful=st.booleans())
    def begin(self, forgetful):
        self.folder = Path(tempfile.mkdtemp())
        self.world = World(forgetful)
        self.world.on_stop = self.promise
        self.world.on_remove = self.check_removal
        self.stack = contextlib.ExitStack()
        self.provider = self.stack.enter_context(
            self.world.provider(self.folder, retain=RETAIN, keep_history="9999d")
        )
        self.ledger = self.world.ledger
        self.ids, self.ended, self.copies = [], set(), [backup(self.folder)]
        self.promised = {}  # until when each sandbox that its owner has must exist
        self.written = {}
        self.archives = {}  # until when each must exist
        self.broken_promises = []
        self.latest = self.world.now

    def teardown(self):
        if not hasattr(self, "stack"):
            return
        try:
            self.world.now = max(self.world.now, self.latest) + 2 * RETAIN
            for _ in range(3):  # to stop a sandbox, to notice that, and to end it
                self.provider.reap()
                self.world.now += 2 * RETAIN
            assert (self.world.containers, self.ledger.live()) == ({}, [])
        finally:
            self.stack.close()
            shutil.rmtree(self.folder)

    def promise(self, sandbox_id):
        if sandbox_id in self.promised:
            self.promised[sandbox_id] = self.world.now + RETAIN

    def check_removal(self, sandbox_id):
        if self.promised.pop(sandbox_id, 0) > self.world.now:
            self.broken_promises.append(sandbox_id)

    @contextlib.contextmanager
    def suffering(self, fault):
        kind, steps = fault or (None, float("inf"))
        count = itertools.count()

        def strike():
            if next(count) >= steps:
                raise kind("On purpose.")

        self.world.before_effect = strike
        if kind is EngineError:
            self.world.before_reading = strike
        try:
            with contextlib.suppress(*filter(None, [kind])):
                yield
        finally:
            self.world.before_effect = self.world.before_reading = lambda: None

    @contextlib.contextmanager
    def using(self, pick, fault):
        sandbox_id = self.ids[pick % len(self.ids)]
        with self.suffering(fault):
            try:
                yield sandbox_id
            except SandboxGone:
                # A promised one is refused only while the ledger has no record of it.
                record = self.ledger.get(sandbox_id)
                assert not record or self.promised.get(sandbox_id, 0) <= self.latest

    def own(self, handle):
        self.ids.append(handle.sandbox_id)
        self.promised[handle.sandbox_id] = self.world.now + RETAIN
        self.written[handle.sandbox_id] = {}

    @rule(task=st.sampled_from("ab"), fault=FAULTS)
    def allocate(self, task, fault):
        with self.suffering(fault):
            self.own(self.provider.allocate(task, spec()))

    @rule(step=st.integers(1, 3))
    def back_up_in_the_middle_of_an_allocation(self, step):
        count = itertools.count()
        self.world.before_effect = lambda: (
            self.copies.append(backup(self.folder)) if next(count) == step else None
        )
        self.own(self.provider.allocate("a", spec()))
        self.world.before_effect = lambda: None

    @with_sandboxes
    @rule(pick=PICK, name=st.sampled_from("xy"), fault=FAULTS)
    def write(self, pick, name, fault):
        with self.using(pick, fault) as sandbox_id:
            if (record := self.ledger.get(sandbox_id)) and record.unfinished:
                self.provider.reap()  # which finds that the ledger is behind
            content = f"{len(self.written[sandbox_id])} {self.world.now}"
            Sandbox(self.provider.attach(sandbox_id)).files.write(name, content)
            self.written[sandbox_id][name] = content
            self.promise(sandbox_id)

    @with_sandboxes
    @rule(pick=PICK, fault=FAULTS)
    def checkpoint(self, pick, fault):
        with self.using(pick, fault) as sandbox_id:
            self.archives[self.provider.checkpoint(sandbox_id).sha256] = float("inf")
            self.promise(sandbox_id)

    @with_sandboxes
    @rule(pick=PICK, fault=FAULTS, by_itself=st.booleans())
    def stop(self, pick, fault, by_itself):
        with self.using(pick, fault) as sandbox_id:
            (self.world.halt if by_itself else self.provider.stop)(sandbox_id)

    @rule(task=st.sampled_from("ab"), fault=FAULTS)
    def release(self, task, fault):
        with self.suffering(fault):
            self.provider.release(task)

    @with_sandboxes
    @rule(pick=PICK, fault=FAULTS, by_hand=st.booleans())
    def destroy(self, pick, fault, by_hand):
        sandbox_id = self.ids[pick % len(self.ids)]
        self.promised.pop(sandbox_id, None)
        if by_hand:
            self.world.containers.pop(sandbox_id, None)
            return
        with self.suffering(fault):
            self.provider.destroy(sandbox_id)
            assert fault or sandbox_id not in self.world.containers

    @rule(fault=FAULTS, seconds=st.sampled_from([0, RETAIN / 3, RETAIN * 0.9, RETAIN]))
    def reap_later(self, fault, seconds):
        self.world.now += seconds
        with self.suffering(fault):
            actions = [reaped.action for reaped in self.provider.reap()]
            assert fault or "failed" not in actions

    @rule(seconds=st.sampled_from([-RETAIN / 2, -5 * RETAIN, RETAIN / 2]))
    def jump_the_clock(self, seconds):
        self.world.now += seconds
        for name in self.archives.keys() - self.ledger.artifacts():
            self.archives[name] = min(self.archives[name], self.world.now + RETAIN)

    @rule()
    def back_up(self):
        self.copies.append(backup(self.folder))

    # A cluster's records and pods are in one store, and go back together.
    @precondition(lambda self: not self.world.forgetful)
    @rule(pick=PICK)
    def put_another_ledger_back(self, pick):
        self.back_up()
        self.provider.close()
        put_back(self.folder, self.copies[pick % len(self.copies)])
        self.ended = set()
        for name in self.archives.keys() - self.ledger.artifacts():
            self.archives[name] = min(self.archives[name], self.world.now + RETAIN)
        for record in self.ledger.due(float("inf")):
            if record.ended:  # its end was lawful when it was written
                self.promised.pop(record.id, None)

    @invariant()
    def a_file_is_gone_only_after_a_destroy_or_the_end_of_retain(self):
        self.latest = max(self.latest, self.world.now)
        assert self.broken_promises == []
        for name in self.promised:
            assert self.written[name].items() <= self.world.containers[name].files.items()
        present = {path.name for path in self.folder.glob("checkpoints/*/manifests/*")}
        for name in self.archives.keys() - present:
            assert self.archives.pop(name) <= self.world.now

    @invariant()
    def nothing_is_leaked_or_revived(self):
        records = {record.id: record for record in self.ledger.due(float("inf"))}
        for record in records.values():
            assert fold(self.ledger.events(record.id)) == record
            assert record.state != "destroyed" or record.id not in self.world.containers
        ended = {name for name, record in records.items() if record.ended}
        assert ended >= self.ended
        for name in ended - self.ended:
            assert self.promised.pop(name, 0) <= self.world.now
        self.ended = ended


TestLifecycle = pytest.mark.slow(Machine.TestCase)
TestLifecycle.settings = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    stateful_step_count=25,
    phases=[Phase.generate],  # shrinking a failure takes many minutes
)
