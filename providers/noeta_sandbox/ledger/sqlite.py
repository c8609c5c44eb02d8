"""The ledger of one machine: a SQLite file that any number of processes share."""

import sqlite3
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import LedgerError, VersionConflict
from noeta_sandbox.ledger import folding
from noeta_sandbox.ledger.base import keeper
from noeta_sandbox.records.models import Event, Record

_APPLICATION_ID = int.from_bytes(b"NoSb")
_BUSY_SECONDS = 30
_NO_ROOM_TO_SHARE = (sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_FULL)
# Whenever a sandbox has twice as many, the older half is folded into one.
KEPT_EVENTS = 1000
_TIMES = TypeAdapter(dict[str, float])

# The schema version is the number of these that have run. Never edit one; append the next.
MIGRATIONS = [
    f"""
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE identity (id TEXT NOT NULL);
    INSERT INTO identity VALUES (lower(hex(randomblob(8))));
    CREATE TABLE records (
        id TEXT PRIMARY KEY,
        version INTEGER NOT NULL,
        state TEXT NOT NULL,
        task_id TEXT NOT NULL,
        due_at REAL NOT NULL,
        body TEXT NOT NULL
    );
    CREATE INDEX live_records ON records (task_id) WHERE state != 'destroyed';
    CREATE INDEX due_records ON records (due_at);
    CREATE TABLE events (
        id TEXT NOT NULL REFERENCES records ON DELETE CASCADE,
        version INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (id, version)
    );
    CREATE TABLE artifacts (
        checkpoint TEXT PRIMARY KEY,
        id TEXT NOT NULL REFERENCES records ON DELETE CASCADE,
        hash TEXT NOT NULL,
        size INTEGER NOT NULL
    );
    CREATE INDEX artifacts_of_record ON artifacts (id);
    """,
]


class SqliteLedger:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "ledger.db"
        self._set_aside = state_dir / "set-aside.json"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        _across_forks.add(self)
        with self._database() as database:
            self.id: str = database.execute("SELECT id FROM identity").fetchone()[0]

    def commit(self, sandbox_id: str, expected_version: int, event: Event) -> Record:
        with self._database() as database, ExitStack() as afterwards, database:
            database.execute("BEGIN IMMEDIATE")
            current = next(iter(_select(database, "id = ?", sandbox_id)), None)
            version = current.version if current else 0
            if version != expected_version:
                raise VersionConflict(
                    f"Sandbox {sandbox_id} is at version {version}, not {expected_version}. "
                    "Read it again."
                )
            new = event.apply(current)
            database.execute(
                "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET"
                " version = excluded.version, state = excluded.state, task_id = excluded.task_id,"
                " due_at = excluded.due_at, body = excluded.body",
                (new.id, new.version, new.state, new.task_id, new.due_at, new.model_dump_json()),
            )
            database.execute(
                "INSERT INTO events VALUES (?, ?, ?)",
                (new.id, new.version, event.model_dump_json()),
            )
            if artifact := event.artifact:
                database.execute(
                    "INSERT INTO artifacts VALUES (?, ?, ?, ?)",
                    (artifact.id, new.id, artifact.sha256, artifact.size),
                )
            database.executemany("DELETE FROM artifacts WHERE checkpoint = ?", zip(event.dropped))
            if not new.version % KEPT_EVENTS:
                _fold_up_to(database, new.id, new.version - KEPT_EVENTS)
            if current and current.secrets and current.secrets != new.secrets:
                afterwards.callback(_empty_log, database)
            return new

    def get(self, sandbox_id: str) -> Record | None:
        with self._database() as database:
            return next(iter(_select(database, "id = ?", sandbox_id)), None)

    def events(self, sandbox_id: str) -> list[Event]:
        with self._database() as database:
            rows = database.execute(
                "SELECT body FROM events WHERE id = ? ORDER BY version", (sandbox_id,)
            )
            return [Event.model_validate_json(body) for (body,) in rows]

    def live(self, task_id: str | None = None) -> list[Record]:
        with self._database() as database:
            if task_id is None:
                return _select(database, "state != 'destroyed'")
            return _select(database, "state != 'destroyed' AND task_id = ?", task_id)

    def kept(self) -> Counter[str]:
        return Counter(tenant for tenant in map(keeper, self.live()) if tenant is not None)

    def due(self, now: float) -> list[Record]:
        with self._database() as database:
            return _select(database, "due_at <= ?", now)

    def artifacts(self) -> set[str]:
        with self._database() as database:
            named = {sha256 for (sha256,) in database.execute("SELECT hash FROM artifacts")}
            # Second, as a checkpoint may be deleted after its restore is committed.
            restoring = _select(database, "due_at <= ?", 0)
            return named.union(*(record.needed_to_restore for record in restoring))

    def purge(self, record: Record) -> None:
        with self._database() as database:
            database.execute(
                "DELETE FROM records WHERE id = ? AND version = ?", (record.id, record.version)
            )

    def set_aside(self) -> dict[str, float]:
        with ignoring(FileNotFoundError, ValidationError):
            return _TIMES.validate_json(self._set_aside.read_bytes())
        return {}

    def note_set_aside(self, kept_until: dict[str, float]) -> None:
        with self.exclusive("set-aside"):
            (new := self._set_aside.with_suffix(".new")).write_bytes(_TIMES.dump_json(kept_until))
            new.replace(self._set_aside)

    def follow(self) -> None:
        pass  # its indexes serve every question

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        return forking.file_lock(self._path.with_name(f"{name}.lock"))

    def close(self) -> None:
        with self._closed():
            pass

    @contextmanager
    def _closed(self) -> Iterator[None]:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None
            yield

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, ExitStack() as stack:
                try:
                    database = self._connection = self._connection or self._open()
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode not in _NO_ROOM_TO_SHARE:
                        raise
                    # Whoever is to free a full disk must be able to read. This keeps others out.
                    database = stack.enter_context(closing(self._connect(self._path, "EXCLUSIVE")))
                yield database
        except sqlite3.ProgrammingError:
            raise  # our own mistake, and no reason to send anyone for a backup
        except (OSError, sqlite3.OperationalError) as error:
            raise LedgerError(
                f"Cannot use the ledger {self._path}: {error}. Check that its folder is writable "
                "and has space, or set state_dir to another."
            ) from error
        except (sqlite3.DatabaseError, ValidationError) as error:
            # pydantic's text would quote the record, key included.
            cause = "a record is unreadable" if isinstance(error, ValidationError) else error
            raise LedgerError(
                f"The ledger {self._path} is damaged ({cause}). Restore it from a backup, or move "
                "it away to start a new one. Neither deletes a sandbox that it does not name."
            ) from (None if isinstance(error, ValidationError) else error)

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Switching to WAL fails at once, without waiting, if another process does it too.
        with self.exclusive("ledger"):
            if not self._path.exists():
                # Made aside, so that an empty file can only be a damaged one.
                new = self._path.with_suffix(".new")
                new.touch(mode=0o600)  # SQLite gives its side files the same mode
                self._connect(new).close()
                new.rename(self._path)
            if not self._path.stat().st_size:
                raise sqlite3.DatabaseError("it is empty")
            return self._connect(self._path)

    def _connect(self, path: Path, locking: str = "NORMAL") -> sqlite3.Connection:
        database = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            database.execute(f"PRAGMA locking_mode = {locking}")
            self._migrate(database)
        except BaseException:
            database.close()
            raise
        return database

    def _migrate(self, database: sqlite3.Connection) -> None:
        version, application, tables = database.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        if version > len(MIGRATIONS):
            raise LedgerError(
                f"The ledger {self._path} has schema version {version}, from a newer release; "
                f"this one reads up to {len(MIGRATIONS)}. Upgrade noeta-sandbox."
            )
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
            "PRAGMA secure_delete = ON;"  # a replaced secret must not stay in a free page
        )
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")


class _AcrossForks:
    """No connection is open at a fork. SQLite in the child would count on the parent's locks."""

    def __init__(self) -> None:
        self._ledgers: weakref.WeakSet[SqliteLedger] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._held = ExitStack()
        forking.at_fork(
            before=self._close, after_in_parent=self._reopen, after_in_child=self._reopen
        )

    def add(self, ledger: SqliteLedger) -> None:
        with self._lock:
            self._ledgers.add(ledger)

    def _close(self) -> None:
        self._lock.acquire()
        for ledger in list(self._ledgers):
            self._held.enter_context(ledger._closed())

    def _reopen(self) -> None:
        self._held.close()
        self._lock.release()


_across_forks = _AcrossForks()


def _empty_log(database: sqlite3.Connection) -> None:
    """The write-ahead log holds earlier versions of a record, with their secrets."""
    with ignoring(sqlite3.OperationalError):  # the change itself is made
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _fold_up_to(database: sqlite3.Connection, sandbox_id: str, version: int) -> None:
    those, values = "FROM events WHERE id = ? AND version <= ?", (sandbox_id, version)
    rows = database.execute(f"SELECT body {those} ORDER BY version", values)
    if oldest := [Event.model_validate_json(body) for (body,) in rows]:
        database.execute(f"DELETE {those}", values)
        body = folding.as_one(oldest).model_dump_json()
        database.execute("INSERT INTO events VALUES (?, ?, ?)", (*values, body))


def _select(database: sqlite3.Connection, condition: str, *values: object) -> list[Record]:
    rows = database.execute(f"SELECT body FROM records WHERE {condition}", values)
    records = [Record.model_validate_json(body) for (body,) in rows]
    return sorted(records, key=lambda record: record.created_at)
