"""Connections to whichever of the URL's hosts is the primary.

asyncpg can search the hosts itself, but gives them one time limit together, so a dead machine hides those after it.
"""

import asyncio
import ssl
from typing import Any
from urllib.parse import quote, urlencode

import asyncpg

from steppe.journal.base import JournalError
from steppe.journal.shared import Denied
from steppe.journal.url import StoreUrl

_BULK_PATIENCE = 5  # times that for a small statement
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError, ValueError)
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
    SELECT pg_is_in_recovery(),
        set_config('synchronous_commit', CASE current_setting('synchronous_commit')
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
        self._hosts = url.hosts or ("",)  # without any, the URL's options name a socket or a service
        self._first = first  # the host to try first
        self._idle: list[asyncpg.Connection] = []
        self._warned: set[object] = set()

    def twin(self) -> "Primary":
        return Primary(self.url, self.patience_seconds, self._first)

    async def fetch(self, statement: str, *values: object, bulk: bool = False) -> list[Any]:
        """One statement in a transaction of its own, so that a server that freezes holds no lock."""
        connection = await self._take()
        host = self._first
        try:
            async with asyncio.timeout(self.patience_seconds * (_BULK_PATIENCE if bulk else 1)):
                rows = await connection.fetch(statement, *values)
            if connection in self._warned:
                self._warned.remove(connection)
                raise _Unreplicated("a commit was not confirmed by the synchronous standby")
        except BaseException as error:
            connection.terminate()
            if not isinstance(error, _FAILURES):
                raise
            self.close()
            self._first = (host + 1) % len(self._hosts)  # one that has been replaced may still call itself the primary
            raise self._failure([error], _cause(error)) from error
        self._idle.append(connection)
        return rows

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _take(self) -> asyncpg.Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        errors: dict[str, Exception] = {}
        for number in [*range(self._first, len(self._hosts)), *range(self._first)]:
            try:
                async with asyncio.timeout(self.patience_seconds):
                    connection = await self._connect(self._hosts[number])
            except _FAILURES as error:
                errors[self._hosts[number]] = error
            else:
                self._first = number
                return connection
        causes = [f"{host}: {_cause(error)}" if len(errors) > 1 else _cause(error) for host, error in errors.items()]
        raise self._failure(list(errors.values()), "; ".join(sorted(causes)))

    async def _connect(self, host: str) -> asyncpg.Connection:
        url = self.url
        options = urlencode({"application_name": "steppe journal", **url.options, "target_session_attrs": "any"})
        connection = await asyncpg.connect(
            f"postgresql://{host}/{quote(url.path, safe='')}?{options}",
            user=url.user or None,
            password=url.password or None,
        )
        try:
            if await connection.fetchval(_SET_UP, f"{self.patience_seconds * 1000:.0f}"):
                raise ConnectionError("it is a standby")
        except BaseException:
            connection.terminate()
            raise
        connection.add_log_listener(self._hear)
        return connection

    def _hear(self, connection: object, message: Any) -> None:
        if message.severity_en == "WARNING":
            self._warned.add(connection)

    def _failure(self, errors: list[Exception], cause: str) -> JournalError:
        if any(isinstance(each, _DENIALS) for each in errors):
            return Denied(f"The store {self.url} cannot be used ({cause}). Check the URL, and the user's rights.")
        return JournalError(
            f"The store {self.url} is away ({cause}). Check that its primary and its synchronous standby are up."
        )


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError | asyncpg.LockNotAvailableError):
        return "it does not answer"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
