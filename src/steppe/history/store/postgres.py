"""History in PostgreSQL, in a schema of its own."""

import asyncio
import contextlib
import itertools
import re
from collections.abc import AsyncIterator, Sequence
from functools import lru_cache
from pathlib import Path

import asyncpg

from steppe.history.store.database import Row, StoreError
from steppe.history.store.schema import Dialect, schema
from steppe.journal.postgres.hosts import FAILURES, Hosts, cause
from steppe.journal.url import StoreUrl

SCHEMA = "steppe_history"
_CONNECTIONS = 4
_CONNECT_SECONDS, _STATEMENT_SECONDS = 5.0, 120.0
_SESSION = {
    "search_path": SCHEMA,
    "idle_in_transaction_session_timeout": "60s",  # a frozen feeder must not lock out the next for ever
    "plan_cache_mode": "force_custom_plan",  # one job has ten events, and another a million
    "jit": "off",
}
_DIALECT = Dialect(
    number="bigint",
    text='text COLLATE "C"',
    events_by_object="object, id",
    time=lambda column: f"to_timestamp({column} / 1e9)",
    now_ns="extract(epoch FROM now()) * 1000000000",
    json=lambda column: rf"replace({column}, '\u0000', '\ufffd')::jsonb",  # which can hold no NUL
)


class PostgresDatabase:
    row_bytes = 190
    folder: Path | None = None

    def __init__(self, url: StoreUrl) -> None:
        self._hosts = Hosts(url, "steppe history", _CONNECT_SECONDS)
        self._idle: list[asyncpg.Connection] = []
        self._turns = asyncio.Semaphore(_CONNECTIONS)

    async def prepare(self) -> None:
        async with self._connection() as connection, connection.transaction():
            await connection.execute(f"SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}'))")
            if not await connection.fetchval("SELECT 1 FROM pg_namespace WHERE nspname = $1", SCHEMA):
                await connection.execute(f"CREATE SCHEMA {SCHEMA}")
            found = "SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'progress'"
            if not await connection.fetchval(found, SCHEMA):
                await connection.execute(schema(_DIALECT))

    async def query(self, statement: str, *values: object) -> Sequence[Row]:
        async with self._connection() as connection:
            return await _Session(connection).query(statement, *values)

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator["_Session"]:
        async with self._connection() as connection:
            await connection.execute("BEGIN")
            yield _Session(connection)
            await connection.execute("COMMIT")

    async def release_space(self) -> None:
        """Autovacuum sees to that."""

    async def close(self) -> None:
        while self._idle:
            with contextlib.suppress(*FAILURES):
                await self._idle.pop().close(timeout=1)

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[asyncpg.Connection]:
        async with self._turns:
            try:
                self._idle = [each for each in self._idle if not each.is_closed()]
                connection = self._idle.pop() if self._idle else await self._connect()
                host = self._hosts.first
                try:
                    yield connection
                except BaseException as error:
                    connection.terminate()  # which rolls back
                    if isinstance(error, OSError):
                        self._leave(host)
                    raise
            except FAILURES as error:
                words = f"The history store in PostgreSQL failed: {cause(error)}. Check that server."
                raise StoreError(words) from error
            self._idle.append(connection)

    async def _connect(self) -> asyncpg.Connection:
        return await self._hosts.connect(command_timeout=_STATEMENT_SECONDS, server_settings=_SESSION)

    def _leave(self, host: int) -> None:
        """Or each idle connection to a silent host would take its own time to fail."""
        self._hosts.try_last(host)
        while self._idle:
            self._idle.pop().terminate()


class _Session:
    def __init__(self, connection: asyncpg.Connection) -> None:
        self._connection = connection

    async def query(self, statement: str, *values: object) -> Sequence[Row]:
        return list(map(tuple, await self._connection.fetch(_numbered(statement), *_storable(values))))

    async def each(self, statement: str, rows: Sequence[Row]) -> None:
        if rows:
            await self._connection.executemany(_numbered(statement), map(_storable, rows))

    async def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            await self._connection.copy_records_to_table(table, records=map(_storable, rows))


def _storable(row: Row) -> list[object]:
    """PostgreSQL's text can hold no NUL, and one odd name must not stop all history."""
    return [each.replace("\0", "\ufffd") if type(each) is str else each for each in row]


@lru_cache(maxsize=256)
def _numbered(statement: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
