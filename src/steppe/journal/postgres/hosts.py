"""Finding the primary among a URL's hosts.

asyncpg can search them itself, but gives them one time limit together, so a dead machine hides those after it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote, urlencode

import asyncpg

from steppe.journal.url import StoreUrl

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError, ValueError)
SetUp = Callable[[asyncpg.Connection], Awaitable[object]]


class NoPrimary(ConnectionError):
    def __init__(self, errors: dict[str, Exception]) -> None:
        causes = [f"{host}: {cause(error)}" if len(errors) > 1 else cause(error) for host, error in errors.items()]
        super().__init__("; ".join(sorted(causes)))
        self.errors = list(errors.values())


class Hosts:
    def __init__(self, url: StoreUrl, application: str, patience_seconds: float, first: int = 0) -> None:
        self.first = first  # the host to try first, which after a search is the one that was found
        self._url, self._application, self._patience_seconds = url, application, patience_seconds
        self._hosts = url.hosts or ("",)  # without any, the URL's options name a socket or a service

    async def connect(self, set_up: SetUp | None = None, **options: Any) -> asyncpg.Connection:
        """`options` are asyncpg's. Raises `NoPrimary`."""
        errors: dict[str, Exception] = {}
        for number in [*range(self.first, len(self._hosts)), *range(self.first)]:
            try:
                async with asyncio.timeout(self._patience_seconds):
                    connection = await self._connect(self._hosts[number], set_up, options)
            except FAILURES as error:
                errors[self._hosts[number]] = error
            else:
                self.first = number
                return connection
        raise NoPrimary(errors)

    def try_last(self, number: int) -> None:
        """For one that failed: if it has been replaced, it may still call itself the primary."""
        self.first = (number + 1) % len(self._hosts)

    async def _connect(self, host: str, set_up: SetUp | None, options: dict[str, Any]) -> asyncpg.Connection:
        url = self._url
        query = urlencode({"application_name": self._application, **url.options, "target_session_attrs": "any"})
        connection: asyncpg.Connection = await asyncpg.connect(
            f"postgresql://{host}/{quote(url.path, safe='')}?{query}",
            user=url.user or None,
            password=url.password or None,
            **options,
        )
        try:
            if await connection.fetchval("SELECT pg_is_in_recovery()"):
                raise ConnectionError("it is a standby")
            if set_up:
                await set_up(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection


def cause(error: Exception) -> str:
    if isinstance(error, TimeoutError | asyncpg.LockNotAvailableError):
        return "it does not answer"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
