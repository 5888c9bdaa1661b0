"""The embedded journal: one SQLite file, with one row and one fsync for each batch."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterable, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from steppe.journal.base import READ_BYTES, Batch, JournalError, Outrun
from steppe.journal.folder import SQLITE_NAME, claim_for_sqlite
from steppe.state.entry import UnreadableData

LAYOUT = 1  # of the tables; entries and snapshots carry a level of their own
_ROWS_PER_DELETE = 500  # appends wait behind each statement, so none may be long
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE batches (last INTEGER PRIMARY KEY, first INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE snapshots (at INTEGER PRIMARY KEY, parts INTEGER NOT NULL);
    CREATE TABLE snapshot_parts (at INTEGER, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (at, number));
    PRAGMA user_version = {LAYOUT};
    COMMIT;
"""

T = TypeVar("T")


class SqliteJournal:
    """All statements run on one thread of its own, so that a slow disk never holds the loop."""

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self._path = folder / SQLITE_NAME
        self._lock = None if read_only else claim_for_sqlite(folder)
        try:
            self._db = _connect(self._path, read_only)
        except BaseException:
            self._release()
            raise
        self._thread = ThreadPoolExecutor(1, "journal")

    async def append(self, batch: Batch) -> None:
        await self._execute("INSERT INTO batches (first, last, data) VALUES (?, ?, ?)", *batch)

    async def read(self, after: int) -> list[Batch]:
        return await self._run(self._read, after)

    async def snapshots(self) -> list[int]:
        return [at for (at,) in await self._execute("SELECT at FROM snapshots ORDER BY at")]

    async def read_snapshot(self, index: int) -> AsyncIterator[bytes]:
        query = "SELECT parts, data FROM snapshots JOIN snapshot_parts USING (at) WHERE at = ? AND number = ?"
        number, count = 0, 1
        while number < count:
            if not (rows := await self._execute(query, index, number)):
                raise Outrun(index)
            number, (count, data) = number + 1, rows[0]
            yield data

    async def write_snapshot(self, index: int, parts: AsyncIterable[bytes]) -> None:
        await self._delete("snapshot_parts", "at NOT IN (SELECT at FROM snapshots)", rows=8)  # left by a crash
        count = 0
        async for part in parts:
            await self._execute("INSERT INTO snapshot_parts VALUES (?, ?, ?)", index, count, part)
            count += 1
        await self._execute("INSERT INTO snapshots VALUES (?, ?)", index, count)

    async def compact(self, index: int) -> None:
        await self._delete("snapshots", "at < ?", index)
        await self._delete("snapshot_parts", "at < ?", index, rows=8)
        await self._delete("batches", "last <= ?", index)

    async def reclaimable(self, index: int) -> int:
        sums = [
            f"(SELECT total(length(data)) FROM {each})"
            for each in ("snapshot_parts WHERE at < ?", "batches WHERE last <= ?")
        ]
        return int((await self._execute(f"SELECT {' + '.join(sums)}", index, index))[0][0])

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown()
        self._release()

    def _read(self, after: int) -> list[Batch]:
        batches, size = [], 0
        rows = self._db.execute("SELECT first, last, data FROM batches WHERE last > ? ORDER BY last", (after,))
        while size < READ_BYTES and (row := rows.fetchone()):
            batches.append(Batch(*row))
            size += len(row[2])
        rows.close()
        return batches

    async def _delete(self, table: str, condition: str, *arguments: object, rows: int = _ROWS_PER_DELETE) -> None:
        statement = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT {rows})"
        while await self._run(lambda: self._db.execute(statement, arguments).rowcount):
            pass

    async def _execute(self, statement: str, *arguments: object) -> list[Any]:
        return await self._run(lambda: self._db.execute(statement, arguments).fetchall())

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
        except sqlite3.Error as error:
            raise JournalError(f"The journal at {self._path} failed: {error}. Check that disk's space.") from error

    def _release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _connect(path: Path, read_only: bool) -> sqlite3.Connection:
    try:
        if not path.exists() and not read_only:
            path.touch(0o600)  # SQLite gives its other files the same mode
        uri = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rw'}"
        db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        (layout,) = db.execute("PRAGMA user_version").fetchone()
        if layout > LAYOUT:
            raise UnreadableData(f"{path} was written by a later Steppe. Upgrade to that version.")
        if not read_only:
            # `fullfsync` is for macOS, where a plain fsync leaves the data in the drive's cache.
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "secure_delete = FAST"):
                db.execute(f"PRAGMA {pragma}")
            if not layout:
                db.executescript(_SCHEMA)
    except (sqlite3.Error, OSError) as error:
        raise UnreadableData(f"Cannot open {path}: {error}. Check its disk, or restore it from a backup.") from error
    return db
