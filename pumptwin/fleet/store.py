"""What a study has finished so far, kept in its folder so that it can resume."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pumptwin.fleet.work import Row
from twin.errors import InputError, RunError

FILE = "cases.sqlite"
FORMAT = 1


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, key: str) -> Row | None:
        found = self._connection.execute("SELECT result FROM cases WHERE key = ?", [key]).fetchone()
        return json.loads(found[0]) if found else None

    def put(self, key: str, row: Row) -> None:
        self._connection.execute("INSERT OR REPLACE INTO cases VALUES (?, ?)", [key, json.dumps(row)])


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """It is locked while open, so that two studies cannot share a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(folder / FILE, timeout=1, isolation_level=None)) as connection:
            connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            )
            if connection.execute("PRAGMA user_version").fetchone()[0] not in (0, FORMAT):
                raise InputError(
                    f"{folder / FILE} has a newer format. Upgrade pumptwin, or choose another --out."
                )
            connection.executescript(
                f"PRAGMA user_version = {FORMAT};"
                "CREATE TABLE IF NOT EXISTS cases (key TEXT PRIMARY KEY, result TEXT NOT NULL);"
            )
            yield Store(connection)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"Another study is running in {folder}. Wait, or choose another --out."
            ) from None
        raise RunError(
            f"{folder / FILE}: {error}. If it is damaged, delete it to run every case again."
        ) from None
