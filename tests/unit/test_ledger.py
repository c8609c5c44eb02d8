import base64
import contextlib
import os
import random
import sqlite3
from pathlib import Path
from unittest import mock

import pytest

from noeta_sandbox import CheckpointError, LedgerError, VersionConflict
from noeta_sandbox.ledger import kubernetes, sqlite
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Event, fold
from tests.support.processes import in_process
from tests.support.records import SHA, artifact, created


def opened(folder):
    return contextlib.closing(SqliteLedger(folder))


def sql(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / "ledger.db", isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def commit_and_die(folder, when):
    ledger = SqliteLedger(Path(folder))
    if when == "before":  # all three rows are written by then
        ledger._connection.set_trace_callback(lambda text: text == "COMMIT" and os._exit(9))
    ledger.commit("sb-1", 0, created(artifact=artifact()))
    os._exit(9)


@pytest.mark.parametrize(("when", "count"), [("before", 0), ("after", 1)])
@pytest.mark.slow
def test_a_crash_leaves_all_of_a_commit_or_none(tmp_path, when, count):
    with in_process(commit_and_die, tmp_path, when) as child:
        assert child.wait() == 9
    with opened(tmp_path) as ledger:
        record = ledger.get("sb-1")
        assert (record.version if record else 0) == len(ledger.events("sb-1")) == count
        assert sql(tmp_path, "SELECT hash, size FROM artifacts") == [(SHA, 3)] * count
        if when == "before":
            ledger.commit("sb-1", 0, created())
        with pytest.raises(VersionConflict, match="at version 1, not 0"):
            ledger.commit("sb-1", 0, created())
        assert len(ledger.events("sb-1")) == 1


def count_up(folder):
    ledger, done = SqliteLedger(Path(folder)), 0
    with contextlib.suppress(VersionConflict):
        ledger.commit("sb-1", 0, created())
    while done < 25:
        record = ledger.get("sb-1")
        event = Event(kind="used", sets={"last_used_at": record.last_used_at + 1})
        with contextlib.suppress(VersionConflict):
            ledger.commit("sb-1", record.version, event)
            done += 1


@pytest.mark.slow
def test_processes_racing_on_a_new_ledger_lose_no_write(tmp_path):
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(in_process(count_up, tmp_path)) for _ in range(4)]
        assert [child.wait() for child in children] == [0] * 4
    with opened(tmp_path) as ledger:
        assert ledger.get("sb-1").last_used_at == 100
        assert fold(ledger.events("sb-1")) == ledger.get("sb-1")


def test_checkpoints_that_come_and_go_leave_a_bounded_history(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "KEPT_EVENTS", 10)
    with opened(tmp_path) as ledger:
        record = ledger.commit("sb-1", 0, created(artifact=artifact()))
        for turn in range(15):
            names = [f"sb-1.{turn}.{call}" for call in range(3)]
            taken = [moves.checkpointed(artifact().model_copy(update={"id": n})) for n in names]
            for move in (*taken, moves.checkpoints_deleted(names)):
                record = ledger.commit("sb-1", record.version, move.on(record))
                assert len(events := ledger.events("sb-1")) <= 20
                assert fold(events) == record
        assert record.checkpoints == (artifact(),)
        assert sql(tmp_path, "SELECT checkpoint FROM artifacts") == [(artifact().id,)]


def test_a_clusters_record_refuses_a_checkpoint_before_it_outgrows_its_secret():
    def size_of(record, events):
        data = kubernetes._manifest(record, events)["data"]
        return sum(len(base64.b64decode(field)) for field in data.values())

    def taken(count):
        for n in range(count):
            label = "".join(chr(rng.randrange(0x4E00, 0x9FFF)) for _ in range(200))
            saved = artifact().model_copy(update={"id": f"sb-1.{n}", "label": label})
            yield Event(kind="checkpointed", artifact=saved)

    rng = random.Random(0)
    events = [created(), *taken(700)]
    # Labels that no compression helps, and a history that is full of them too.
    size = size_of(fold(events), events)
    with mock.patch.object(kubernetes, "_MAX_DATA", size - 1):
        assert size_of(fold(events), events) < size < 1024**2
    events += taken(150)
    with pytest.raises(CheckpointError, match="Delete some"):
        size_of(fold(events), events)
    events.append(moves.destroying("asked").on(fold(events)))
    assert size_of(fold(events), events) < 1024**2


def test_it_is_durable_and_private(tmp_path):
    with opened(tmp_path / "new") as ledger:
        ledger.commit("sb-1", 0, created())
        assert ledger._connection.execute("PRAGMA synchronous").fetchone() == (2,)
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes.pop("new") == 0o700
    assert "ledger.db-wal" in modes
    assert set(modes.values()) == {0o600}


def test_a_migration_runs_once_and_an_older_release_then_refuses(tmp_path, monkeypatch):
    with opened(tmp_path) as ledger:
        record, identity = ledger.commit("sb-1", 0, created()), ledger.id
    with monkeypatch.context() as later:
        later.setattr(sqlite, "MIGRATIONS", [*sqlite.MIGRATIONS, "CREATE TABLE more (x)"])
        for _ in range(2):
            with opened(tmp_path) as ledger:
                assert (ledger.get("sb-1"), ledger.id) == (record, identity)
    with pytest.raises(LedgerError, match=r"newer release.*Upgrade"):
        SqliteLedger(tmp_path)


def test_fields_of_a_later_release_survive_a_write(tmp_path):
    with opened(tmp_path) as ledger:
        ledger.commit("sb-1", 0, created(later="kept"))
        ledger.commit("sb-1", 1, Event(kind="used"))
        assert ledger.get("sb-1").later == "kept"


@pytest.mark.parametrize(
    "damage", [lambda whole: b"junk" * 999, lambda whole: whole[:5000], lambda whole: b""]
)
def test_a_damaged_file_is_refused_and_left_as_it_is(tmp_path, damage):
    SqliteLedger(tmp_path).close()
    path = tmp_path / "ledger.db"
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(LedgerError, match=r"is damaged.*move it away"):
        SqliteLedger(tmp_path)
    assert path.read_bytes() == damaged


def test_another_programs_database_is_refused(tmp_path):
    sql(tmp_path, "CREATE TABLE theirs (x)")
    with pytest.raises(LedgerError, match="another program's"):
        SqliteLedger(tmp_path)


def test_an_unreadable_record_is_refused_without_showing_its_key(tmp_path):
    with opened(tmp_path) as ledger:
        ledger.commit("sb-1", 0, created())
        sql(tmp_path, "UPDATE records SET body = json_remove(body, '$.state')")
        with pytest.raises(LedgerError, match="is damaged") as caught:
            ledger.get("sb-1")
    assert "secret" not in f"{caught.value} {caught.value.__cause__}"
