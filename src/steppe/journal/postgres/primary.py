"""The journal's connections to whichever of the URL's hosts is the primary."""

import asyncio
import ssl
from typing import Any

import asyncpg

from steppe.journal.base import JournalError
from steppe.journal.postgres.hosts import FAILURES, Hosts, NoPrimary, cause
from steppe.journal.shared import Denied
from steppe.journal.url import StoreUrl

_BULK_PATIENCE = 5  # times that for a small statement
_DENIALS = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.UndefinedObjectError,  # an option in the URL that is no setting
    ssl.SSLCertVerificationError,
    FileNotFoundError,
    ValueError,
)
# While a synchronous standby is away, a commit waits for ever. Without the lock timeout, each attempt that we gave up
# would queue behind it and use up a connection.
_SET_UP = """
    SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
            WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false),
        set_config('default_transaction_isolation', 'read committed', false),
        set_config('lock_timeout', $1, false),
        set_config('tcp_keepalives_idle', '10', false),
        set_config('tcp_keepalives_interval', '5', false)
"""


class _Unreplicated(OSError):
    """A commit whose wait for the standby is cancelled reports success, with only a warning."""


class Primary:
    def __init__(self, url: StoreUrl, patience_seconds: float, first: int = 0) -> None:
        self.url = url
        self.patience_seconds = patience_seconds
        self._hosts = Hosts(url, "steppe journal", patience_seconds, first)
        self._idle: list[asyncpg.Connection] = []
        self._warned: set[object] = set()

    def twin(self) -> "Primary":
        return Primary(self.url, self.patience_seconds, self._hosts.first)

    async def fetch(self, statement: str, *values: object, bulk: bool = False) -> list[Any]:
        """One statement in a transaction of its own, so that a server that freezes holds no lock."""
        connection = await self._take()
        host = self._hosts.first
        try:
            async with asyncio.timeout(self.patience_seconds * (_BULK_PATIENCE if bulk else 1)):
                rows = await connection.fetch(statement, *values)
            if connection in self._warned:
                self._warned.remove(connection)
                raise _Unreplicated("a commit was not confirmed by the synchronous standby")
        except BaseException as error:
            connection.terminate()
            if not isinstance(error, FAILURES):
                raise
            self.close()
            self._hosts.try_last(host)
            raise self._failure([error], cause(error)) from error
        self._idle.append(connection)
        return rows

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _take(self) -> asyncpg.Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        try:
            return await self._hosts.connect(self._set_up)
        except NoPrimary as error:
            raise self._failure(error.errors, str(error)) from None

    async def _set_up(self, connection: asyncpg.Connection) -> None:
        await connection.fetch(_SET_UP, f"{self.patience_seconds * 1000:.0f}")
        connection.add_log_listener(self._hear)

    def _hear(self, connection: object, message: Any) -> None:
        if message.severity_en == "WARNING":
            self._warned.add(connection)

    def _failure(self, errors: list[Exception], why: str) -> JournalError:
        if any(isinstance(each, _DENIALS) for each in errors):
            return Denied(f"The store {self.url} cannot be used ({why}). Check the URL, and the user's rights.")
        return JournalError(
            f"The store {self.url} is away ({why}). Check that its primary and its synchronous standby are up."
        )
