"""The history store as a follower of the journal."""

import logging
import time

from steppe.config.settings import HistorySettings
from steppe.history.disk import is_short_of_disk
from steppe.history.feed.follower import Cursor
from steppe.history.store.database import Database, StoreError
from steppe.history.store.progress import read_progress
from steppe.history.store.retention import prune
from steppe.history.store.writer import Writer, read_numbers

_TIDY_SECONDS = 5.0
_log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, database: Database, settings: HistorySettings) -> None:
        self._database, self._settings = database, settings
        self._is_prepared = False
        self._tidy_at = 0.0
        self._has_pruned = False

    async def cursor(self) -> Cursor:
        was_prepared, self._is_prepared = self._is_prepared, False
        if not was_prepared:
            await self._database.prepare()
        progress = await read_progress(self._database)
        self._is_prepared = True
        return Cursor(progress.last_index, progress.last_time_ns)

    async def intake(self) -> tuple[Cursor, Writer]:
        await self._leave_room()
        progress = await read_progress(self._database)
        writer = Writer(self._database, progress, await read_numbers(self._database), self._settings.snapshots)
        return Cursor(progress.last_index, progress.last_time_ns), writer

    async def tidy(self) -> bool:
        await self._leave_room()
        if time.monotonic() < self._tidy_at:
            return False
        age_ns, size_mb = self._settings.max_age_ns, self._settings.max_size_mb
        if await prune(self._database, time.time_ns() - age_ns if age_ns else 0, size_mb << 20 or None):
            self._has_pruned = True
            return True
        if self._has_pruned:
            await self._database.release_space()
        self._has_pruned, self._tidy_at = False, time.monotonic() + _TIDY_SECONDS
        return False

    async def close(self) -> None:
        await self._database.close()

    async def _leave_room(self) -> None:
        while (folder := self._database.folder) and is_short_of_disk(folder):
            pruned = await prune(self._database, 0, max_bytes=0)
            await self._database.release_space()
            if not pruned:
                raise StoreError(f"The disk of {folder} is nearly full, so the rest is left to the journal. Free some.")
            _log.warning("The disk of %s is nearly full, so the oldest events were removed.", folder)
