"""A trial's SQLite file. docs/reference/shadow.md describes its tables.

Samples and advice are the record: each is written once, in one transaction, and never changed. Days are
derived from them, and are written again whenever more is known.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from pumptwin.shadow.samples import Samples, sample_layout
from twin.errors import InputError, RunError
from twin.estimation.sensors import DEAD
from twin.model.plant import Plant

JOURNAL = "journal.sqlite"
FORMAT = 1
MAX_COLUMNS = 2000  # SQLite's limit
BATCH_VALUES = 200_000

_TABLES = """
CREATE TABLE trial (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE samples (time_ms INTEGER PRIMARY KEY, {columns});
CREATE TABLE advice (
    candidate INTEGER, time_ms INTEGER, settings TEXT, reason TEXT, PRIMARY KEY (candidate, time_ms)
) WITHOUT ROWID;
CREATE TABLE events (time_ms INTEGER, text TEXT);
CREATE TABLE days (start_ms INTEGER PRIMARY KEY, facts TEXT, results TEXT, readings BLOB, trace BLOB);
"""


class Advised(NamedTuple):
    candidate: int
    time_ms: int
    settings: list[float]
    reason: str


class Day(NamedTuple):
    start_ms: int
    facts: dict[str, Any]
    results: list[dict[str, Any]]  # of the whole trial, up to the end of this day
    readings: bytes | None  # for the test of the model
    trace: bytes | None


def _columns(layout: np.dtype[Any]) -> list[str]:
    """Parts go by number, so that no name of the user's is ever part of a query."""
    columns = []
    for name in (layout.names or ())[1:]:
        field = layout[name]
        names = [f"{name}_{number}" for number in range(*field.shape)] if field.shape else [name]
        columns += [f"{each} {'REAL' if field.base.kind == 'f' else 'INTEGER'}" for each in names]
    return columns


def _reading(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)
    try:
        connection.execute("PRAGMA schema_version")
    except sqlite3.OperationalError:
        connection.close()
        # A full or read-only disk has no room for the shared-memory file, which a closed journal can do without.
        if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
            raise
        connection = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True, isolation_level=None)
    return connection


class Journal:
    """Reads a journal as it stood when it was opened, whether or not its trial is running."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection
        self.trial = {key: json.loads(value) for key, value in connection.execute("SELECT * FROM trial")}
        if self.trial["format"] != FORMAT:
            raise InputError(
                f"{path} has journal format {self.trial['format']}. Upgrade pumptwin to read it."
            )
        self.plant = Plant.model_validate(self.trial["plant_file"])

    def last_ms(self) -> int | None:
        return self._connection.execute("SELECT max(time_ms) FROM samples").fetchone()[0]

    def samples(self) -> Iterator[Samples]:
        """All of them, a batch at a time."""
        layout, after_ms = sample_layout(self.plant), -(2**62)
        query = "SELECT * FROM samples WHERE time_ms > ? ORDER BY time_ms LIMIT ?"
        while rows := self._connection.execute(query, (after_ms, batch_size(self.plant))).fetchall():
            after_ms = rows[-1][0]
            yield unstructured_to_structured(np.array(rows, np.float64), layout)

    def advice(self, candidate: int, start_ms: int, end_ms: int) -> list[Advised]:
        """What stood at `start_ms`, and each change up to `end_ms`."""
        rows = self._connection.execute(
            "SELECT time_ms, settings, reason FROM advice WHERE candidate = :candidate AND time_ms <= :end AND "
            "time_ms >= (SELECT coalesce(max(time_ms), :start) FROM advice WHERE candidate = :candidate AND "
            "time_ms <= :start) ORDER BY time_ms",
            {"candidate": candidate, "start": start_ms, "end": end_ms},
        )
        return [
            Advised(candidate, time_ms, json.loads(settings), reason) for time_ms, settings, reason in rows
        ]

    def events(self, most: int) -> list[tuple[int, str]]:
        """The latest, in the order in which they happened."""
        return self._connection.execute(
            "SELECT * FROM events ORDER BY rowid DESC LIMIT ?", (most,)
        ).fetchall()[::-1]

    def facts(self) -> list[dict[str, Any]]:
        return [json.loads(facts) for (facts,) in self._days("facts")]

    def results(self) -> list[dict[str, Any]]:
        last = self._connection.execute("SELECT results FROM days ORDER BY start_ms DESC").fetchone()
        return json.loads(last[0]) if last else []

    def readings(self, most_days: int) -> list[bytes]:
        """From days that are spread over the whole trial."""
        starts = self._connection.execute("SELECT start_ms FROM days WHERE readings IS NOT NULL").fetchall()
        chosen = np.linspace(0, len(starts) - 1, min(len(starts), most_days)).round().astype(int)
        query = "SELECT readings FROM days WHERE start_ms = ?"
        return [self._connection.execute(query, starts[place]).fetchone()[0] for place in chosen]

    def traces(self) -> Iterator[bytes]:
        return (trace for (trace,) in self._days("trace") if trace)

    def _days(self, column: str) -> sqlite3.Cursor:
        return self._connection.execute(f"SELECT {column} FROM days ORDER BY start_ms")


def batch_size(plant: Plant) -> int:
    return BATCH_VALUES // len(_columns(sample_layout(plant)))


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """`path` is the file, or the folder that holds it."""
    path = path / JOURNAL if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no journal {path}.")
    try:
        with closing(_reading(path)) as connection:
            connection.execute("BEGIN")
            try:
                journal = Journal(path, connection)
            except InputError:
                raise
            except (KeyError, ValueError):
                raise sqlite3.DatabaseError("its table `trial` is incomplete") from None
            yield journal
    except sqlite3.Error as error:
        raise InputError(f"{path} is not the journal of a trial, or cannot be read: {error}.") from None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        full = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        remedy = "The disk is full or failing. Make room, and run" if full else "Run"
        raise RunError(
            f"Cannot write the journal {path}: {error}. All that was recorded before is safe. "
            f"{remedy} the same command again to resume."
        ) from None


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Two processes would record each moment twice. The lock goes with its process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with _writing(folder / JOURNAL), closing(sqlite3.connect(folder / ".journal.lock", timeout=1)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise InputError(
                f"A trial is already running in {folder}. Stop it, or choose another --out."
            ) from None
        yield


def create_journal(path: Path, plant: Plant, trial: Mapping[str, Any]) -> None:
    """It appears whole or not at all, in place of any journal of that name."""
    columns = _columns(sample_layout(plant))
    if len(columns) >= MAX_COLUMNS:
        raise InputError(
            f"A journal holds up to {MAX_COLUMNS} values a sample: 3 a tank and 2 a pump. Shadow part of the plant."
        )
    described = {
        "format": FORMAT,
        "plant_file": plant.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        "tanks": list(plant.tanks),
        "drives": list(plant.actuators),
        "meters": list(plant.meters),
        "polls": 0,
        "samples": 0,
        "watched_s": 0,
        **trial,
    }
    scratch = path.with_name(f".{path.name}")
    scratch.unlink(missing_ok=True)
    with _writing(path), closing(sqlite3.connect(scratch)) as connection:
        connection.executescript("PRAGMA journal_mode = MEMORY;" + _TABLES.format(columns=", ".join(columns)))
        with connection:
            connection.executemany("INSERT INTO trial VALUES (?, ?)", _encoded(described))
    drop_side_files(path)
    scratch.replace(path)


def drop_side_files(path: Path) -> None:
    """SQLite would apply those of an earlier journal to the one that takes its name."""
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _encoded(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(key, json.dumps(value)) for key, value in values.items()]


class Writer(Journal):
    """With `durable`, each commit waits for the disk, and so outlives a power cut as well as a kill."""

    def __init__(self, path: Path, durable: bool = True) -> None:
        with _writing(path):
            connection = sqlite3.connect(path, timeout=30)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
            super().__init__(path, connection)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _writing(self.path), self._connection:
            yield self._connection

    def record(self, samples: Samples, advice: Iterable[Advised], watched_s: float) -> None:
        rows = structured_to_unstructured(samples, np.float64)
        counts = {
            "polls": self.trial["polls"] + len(samples),
            "samples": self.trial["samples"] + int((samples["quality"] != DEAD).any(axis=1).sum()),
            "watched_s": watched_s,
        }
        with self._transaction() as connection:
            connection.executemany(
                f"INSERT INTO samples VALUES ({','.join('?' * rows.shape[1])})", rows.tolist()
            )
            connection.executemany(
                "INSERT INTO advice VALUES (?, ?, ?, ?)",
                [(each.candidate, each.time_ms, json.dumps(each.settings), each.reason) for each in advice],
            )
            connection.executemany("REPLACE INTO trial VALUES (?, ?)", _encoded(counts))
        self.trial |= counts

    def update(self, **values: Any) -> None:
        with self._transaction() as connection:
            connection.executemany("REPLACE INTO trial VALUES (?, ?)", _encoded(values))
        self.trial |= values

    def note(self, time_ms: int, text: str) -> None:
        with self._transaction() as connection:
            connection.execute("INSERT INTO events VALUES (?, ?)", (time_ms, text))

    def keep(self, days: Sequence[Day]) -> None:
        rows = [
            (
                day.start_ms,
                json.dumps(day.facts),
                json.dumps(day.results, default=str),
                day.readings,
                day.trace,
            )
            for day in days
        ]
        with self._transaction() as connection:
            connection.executemany("REPLACE INTO days VALUES (?, ?, ?, ?, ?)", rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(sqlite3.Error):
            self._connection.close()
