"""Where a journal is, in a form that can be handed to another process, and the one way to open it."""

from pathlib import Path

import msgspec

from steppe.journal.base import Journal
from steppe.journal.sqlite import SqliteJournal


class Location(msgspec.Struct, frozen=True):
    folder: str


async def open_journal(location: Location, *, read_only: bool = False) -> Journal:
    return SqliteJournal(Path(location.folder), read_only=read_only)
