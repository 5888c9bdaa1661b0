"""History as the server has it: the feeders that it keeps running, and the store that its routes read."""

import asyncio
from pathlib import Path

from steppe.api.http.access import Caller
from steppe.api.shapes.base import Json
from steppe.config.settings import HistorySettings
from steppe.history.disk import is_short_of_disk
from steppe.history.feed.child import Orders
from steppe.history.feed.supervisor import Supervisor
from steppe.history.read.coverage import Forgotten, read_coverage
from steppe.history.read.past import Past, past_at
from steppe.history.read.reader import Reader
from steppe.history.store.database import open_database
from steppe.journal.location import Location
from steppe.model.errors import Unavailable
from steppe.moment import Moment
from steppe.server.compactor import Hold
from steppe.state.state import FIRST_INDEX

OFF = "off"
CATCH_UP_SECONDS = 5.0  # how long a read waits for the latest entries
_LAST_SECONDS = 2.0


class History:
    def __init__(self, settings: HistorySettings, journal: Location, folder: Path) -> None:
        """Raises a `Refusal` if the settings cannot work. Nothing is started or contacted yet."""
        self.settings = settings
        self.hold = Hold(self._needed_index, settings.max_backlog_mb << 20)
        self._folder = folder
        self._database = None if settings.store == OFF else open_database(settings.store, folder, read_only=True)
        self.store = Supervisor(Orders(journal, str(folder), settings)) if self._database else None
        self.sinks = {name: Supervisor(Orders(journal, str(folder), settings, name)) for name in settings.sinks}
        self.feeders = [*filter(None, [self.store]), *self.sinks.values()]
        for name in self.sinks:
            from steppe.history.feed.sink import find_sink  # slow to import, and seldom needed

            find_sink(name)

    async def run(self) -> None:
        """Until cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                for feeder in self.feeders:
                    group.create_task(feeder.run())
                await asyncio.Future()
        finally:
            if self._database:
                await self._database.close()

    async def finish(self, index: int) -> None:
        """Give the feeders a moment to reach the journal's end. What they miss, they read after the next start."""
        await asyncio.gather(*(feeder.reach(index, _LAST_SECONDS) for feeder in self.feeders))

    async def reader(self, caller: Caller, index: int) -> Reader:
        """Once the store has this index. If that takes too long, the reader's coverage says where it ends."""
        if not (self._database and self.store):
            raise Forgotten("This server keeps no history, since it was started with `-history off`.")
        await self.store.reach(max(index, FIRST_INDEX), CATCH_UP_SECONDS)
        if not self.store.index:
            raise Unavailable(f"History cannot be read yet. {self.store.trouble or 'Try again shortly.'}")
        return Reader(self._database, await read_coverage(self._database), caller)

    async def past(self, caller: Caller, moment: Moment, latest_index: int) -> Past:
        if self._database and not self.settings.snapshots:
            raise Forgotten("This server stores events without their states: it has `history { snapshots = false }`.")
        reader = await self.reader(caller, FIRST_INDEX if moment.is_time else moment.number)
        if not moment.is_time:
            needed = moment.number
        elif reader.coverage.last_time_ns > moment.number:
            needed = FIRST_INDEX
        else:  # any entry that history lacks may be from before then
            reader, needed = await self.reader(caller, latest_index), latest_index
        if reader.coverage.last_index < needed:
            raise self.behind(reader.coverage.last_index)
        return await past_at(reader, moment)

    @property
    def trouble(self) -> str:
        """Why the store is not being written."""
        return self.store.trouble if self.store else ""

    def health(self, latest_index: int) -> Json:
        troubles = [f"{each.name} is not being written. {each.trouble}" for each in self.feeders if each.trouble]
        lag = max(each.lag(latest_index) for each in self.feeders)
        return {"ok": not troubles, "message": " ".join(troubles) or "ok", "lag": lag}

    def behind(self, index: int) -> Unavailable:
        return Unavailable(f"History has only reached index {index}. {self.trouble or 'Try again shortly.'}")

    def _needed_index(self) -> int | None:
        if not self.feeders or is_short_of_disk(self._folder):
            return None
        return min(feeder.index or 0 for feeder in self.feeders)
