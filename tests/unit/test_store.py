"""The store beside other users of it. A list of hashes stands for the ledger."""

import contextlib
import errno
import hashlib
import os
import random
import stat
import time
from unittest import mock

import pytest

from noeta_sandbox import CheckpointError
from noeta_sandbox.store import disk, manifest
from noeta_sandbox.store.artifacts import Artifacts
from noeta_sandbox.store.freeing import Freeing
from noeta_sandbox.store.leases import ABANDONED_SECONDS, Leases
from noeta_sandbox.store.manifest import Entry, Manifest
from noeta_sandbox.store.objects import CHUNK
from tests.support.stores import assert_exactly, needed_by, object_of, object_path, on_disk

DAY = 86400


class Store(Artifacts):
    def __init__(self, state_dir):
        super().__init__(lambda: state_dir / "checkpoints" / "ledger")
        self.named = []

    def pages(self, objects, *contents):
        entries = [
            Entry(f"{n:04}", stat.S_IFREG, 0, len(content), objects.add([content]))
            for n, content in enumerate(contents)
        ]
        return manifest.write_pages(objects, entries)

    def publish(self, objects, pages):
        return self.keep(objects, Manifest({"workspace": pages}).encoded())

    def take(self, *contents):
        with self.opened() as objects:
            self.named.append(self.publish(objects, self.pages(objects, *contents)))
        return self.named[-1]

    def pages_of(self, objects, sha256):
        return Manifest.decoded(b"".join(objects.read(sha256))).roots["workspace"]

    def contents(self, objects, sha256):
        entries = manifest.read_pages(objects, self.pages_of(objects, sha256))
        return [b"".join(objects.read(entry.content)) for entry in entries]

    def delete(self, sha256):
        self.named.remove(sha256)
        self.let_go([sha256])

    def reap(self, retain=DAY, dry_run=False):
        done = self.sweep(lambda: set(self.named), retain, dry_run=dry_run)
        return [reaped.action for reaped in done]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@contextlib.contextmanager
def on_another_machine(store):
    """Its lock is not seen here."""
    with contextlib.ExitStack() as stack:
        with mock.patch.object(Leases, "_machine", return_value="far"), mock.patch("fcntl.flock"):
            objects = stack.enter_context(store.opened())
        yield objects


def test_many_objects_are_flushed_together_and_before_they_get_their_names(store, tmp_path):
    store.take()
    named_at_flush = []

    def flush(_):
        named_at_flush.append(object_of(tmp_path, b"0").exists())
        return 0

    with mock.patch.object(disk, "_syncfs", flush), mock.patch("os.fsync", flush):
        store.take(*(b"%d" % n for n in range(1000)))
    assert named_at_flush == [False, True, True]


@pytest.mark.parametrize("content", [b"small", bytes(2 * CHUNK)], ids=["small", "large"])
def test_content_that_is_seen_again_replaces_a_damaged_copy(store, tmp_path, content):
    first = store.take(content)
    object_of(tmp_path, content).write_bytes(b"x" * len(content))
    assert_exactly(tmp_path, [first, store.take(content, content)])


def test_a_sweep_with_nothing_let_go_reads_no_manifest(store):
    store.delete(store.take(b"gone"))
    store.take(b"kept")
    store.reap()
    with mock.patch.object(Freeing, "_mark", side_effect=AssertionError):
        assert store.reap() == []


def test_what_no_record_names_is_set_aside_whole(store, tmp_path):
    sha256 = store.take(b"work")
    store.named.clear()
    store.delete(store.take(b"work", b"other"))
    before = on_disk(tmp_path)
    assert sorted(store.reap(dry_run=True)) == ["set aside", "swept"]
    assert on_disk(tmp_path) == before
    assert (sorted(store.reap()), store.reap()) == (["set aside", "swept"], [])
    assert needed_by(tmp_path, sha256)
    with mock.patch("time.time", return_value=time.time() + DAY + 2):
        assert store.reap() == ["swept"]
    assert on_disk(tmp_path) == []


@pytest.mark.parametrize("harm", ["damaged manifest", "missing manifest", "missing page"])
def test_nothing_is_freed_that_an_unreadable_checkpoint_may_name(store, tmp_path, harm):
    harmed = store.take(b"precious")
    [page] = needed_by(tmp_path, harmed) - {
        object_path(tmp_path, harmed),
        object_of(tmp_path, b"precious"),
    }
    path = page if "page" in harm else object_path(tmp_path, harmed)
    path.unlink() if "missing" in harm else path.write_text('{"roots": {}}')
    store.delete(store.take(b"precious", b"other"))
    assert (store.reap(), store.reap()) == (["swept", "failed"], ["failed"])
    assert object_of(tmp_path, b"precious").exists()
    store.delete(harmed)
    assert (store.reap(), on_disk(tmp_path)) == (["swept"], [])


def test_a_lost_list_of_manifests_is_made_again(store, tmp_path):
    kept = store.take(b"kept")
    next(tmp_path.glob(f"checkpoints/*/manifests/{kept}")).unlink()
    store.named.append("0" * 64)  # taken by a host with another state folder
    store.delete(store.take(b"other"))
    assert store.reap() == ["swept"]
    assert_exactly(tmp_path, [kept])


def test_another_machines_lease_is_judged_by_the_files_clock(store, tmp_path):
    old = store.take(b"shared")
    with on_another_machine(store) as objects:
        pages = store.pages(objects, b"shared", b"new")
        store.delete(old)
        with mock.patch("time.time", return_value=time.time() + DAY):
            assert (store.reap(), store.reap()) == (["swept"], [])
        store.named.append(store.publish(objects, pages))
    store.reap()
    assert_exactly(tmp_path, store.named)


def test_a_machine_that_was_taken_for_dead_commits_nothing(store, tmp_path):
    old = store.take(b"shared")
    with on_another_machine(store) as objects:
        pages = store.pages(objects, b"shared", b"new")
        store.delete(old)
        os.utime(objects.scratch, (0, time.time() - ABANDONED_SECONDS - 5))
        assert (store.reap(), on_disk(tmp_path)) == (["swept"], [])
        with pytest.raises(FileNotFoundError):
            store.publish(objects, pages)


def test_an_equal_tree_that_is_taken_in_the_midst_of_a_sweep_is_kept(store, tmp_path):
    store.delete(store.take(b"again"))

    def named():
        if not (found := set(store.named)):
            store.take(b"again")
        return found

    assert [each.action for each in store.sweep(named, None, dry_run=False)] == ["swept"]
    assert store.reap() == []
    assert_exactly(tmp_path, store.named)


def test_only_one_sweep_runs_at_a_time(store, tmp_path):
    store.delete(store.take(b"gone"))
    other, met = Store(tmp_path), []
    done = store.sweep(lambda: met.append(other.reap()) or set(), DAY, dry_run=False)
    assert (len(done), met[0], any(met), on_disk(tmp_path)) == (1, [], False, [])


def test_content_is_freed_though_the_store_is_never_idle(store, tmp_path):
    store.delete(store.take(b"gone"))
    with contextlib.ExitStack() as earlier:
        earlier.enter_context(store.opened())
        store.reap()
        with store.opened():
            earlier.close()
            store.reap()
            assert [path.name for path in on_disk(tmp_path)] == ["alive"]


def test_a_full_disk_is_freed_a_part_at_a_time(store, tmp_path):
    store.delete(store.take(b"a", b"b", b"c"))
    real = os.rename

    def rename(source, target):
        if len(str(target).rpartition("/")[2]) == 64 and os.listdir(os.path.dirname(target)):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    with mock.patch("os.rename", rename):
        for _ in range(5):
            store.reap()
    assert on_disk(tmp_path) == []


def test_an_earlier_releases_tars_go_by_the_same_rules(store, tmp_path):
    (folder := tmp_path / "checkpoints/ledger").mkdir(parents=True)
    kept, deleted, unnamed = (hashlib.sha256(bytes(n)).hexdigest() for n in range(3))
    for name in (kept, deleted, unnamed, "fresh.partial", "old.partial"):
        (folder / name).touch()
    os.utime(folder / "old.partial", (0, 0))
    store.named += [kept, deleted]
    store.delete(deleted)
    assert sorted(store.reap()) == ["set aside", "swept"]
    assert store.reap(retain=None) == ["swept"]
    assert {path.name for path in on_disk(tmp_path)} == {kept, "fresh.partial"}


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_writers_readers_and_sweeps_loses_or_leaks(store, tmp_path, seed):
    """The others also take their steps in the middle of a sweep, at each change that it makes."""
    rng, seen = random.Random(seed), []

    def writer():
        with store.opened() as objects:
            pages = store.pages(objects, *rng.sample([b"a", b"b", b"c", b"d"], 2))
            if seen and store.holds(earlier := rng.choice(seen[-3:])):
                yield
                pages += store.pages_of(objects, earlier)[:1]
            yield
            seen.append(sha256 := store.publish(objects, pages))
            yield
            store.named.append(sha256)

    def reader():
        with store.opened() as objects:
            for sha256 in store.named[-1:]:
                yield
                assert store.contents(objects, sha256)

    def step():
        if (choice := rng.random()) < 0.2 and len(running) < 3:
            running.append(rng.choice([writer, writer, reader])())
        elif choice < 0.35 and store.named:
            store.delete(rng.choice(store.named))
        elif running and next(one := rng.choice(running), "ended"):
            running.remove(one)

    def interrupted(real):
        def call(*arguments, **keywords):
            if not busy:
                busy.append(True)
                for _ in range(rng.choice([0, 0, 0, 1, 6])):
                    step()
                busy.clear()
            return real(*arguments, **keywords)

        return call

    running, busy = [], []
    changes = {name: interrupted(getattr(os, name)) for name in ("rename", "replace", "listdir")}
    with mock.patch("os.fsync"):
        for _ in range(15):
            for _ in range(5):
                step()
            with mock.patch.multiple(os, **changes):
                assert "failed" not in store.reap(retain=rng.choice([None, DAY]))
            with store.opened() as objects:
                assert all(store.contents(objects, sha256) for sha256 in store.named)
        for one in running:
            list(one)
    store.reap(retain=None)
    assert_exactly(tmp_path, store.named)


def test_reading_what_is_missing_names_the_file(store):
    with store.opened() as objects, pytest.raises(CheckpointError, match=r"00/0+ is missing"):
        list(objects.read("0" * 64))
