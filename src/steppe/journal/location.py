"""Where a journal is, in a form that can be handed to another process, and the one way to open it."""

from importlib.util import find_spec
from pathlib import Path

import msgspec

from steppe.journal.base import Journal
from steppe.journal.shared import SharedJournal
from steppe.journal.sqlite import SqliteJournal
from steppe.journal.url import parse_store
from steppe.model.errors import Invalid

_PATIENCE_SECONDS = 5.0


class Location(msgspec.Struct, frozen=True):
    folder: str
    store: str = ""  # a URL, which may hold a password; empty for SQLite in the folder

    def __repr__(self) -> str:
        return f"Location({parse_store(self.store) if self.store else self.folder!r})"


async def open_journal(location: Location, *, read_only: bool = False) -> Journal:
    """A shared journal is read-only until it is given the lease."""
    if location.store:
        return open_shared(location.store)
    return SqliteJournal(Path(location.folder), read_only=read_only)


def open_shared(store: str, patience_seconds: float = _PATIENCE_SECONDS) -> SharedJournal:
    """Nothing is contacted yet. A host that takes longer than `patience_seconds` over a small request is passed by."""
    url = parse_store(store)
    if url.kind == "etcd":
        from steppe.journal.etcd.gateway import Gateway
        from steppe.journal.etcd.journal import EtcdJournal

        return EtcdJournal(Gateway(url, patience_seconds))
    if not find_spec("asyncpg"):
        raise Invalid("A journal in PostgreSQL needs the package asyncpg. Install Steppe with its `postgres` extra.")
    from steppe.journal.postgres.journal import PostgresJournal
    from steppe.journal.postgres.primary import Primary

    return PostgresJournal(Primary(url, patience_seconds))
