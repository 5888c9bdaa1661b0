"""Keeps the journal short. A snapshot is written once the entries since the last one outweigh it.

So the cost of snapshots stays in proportion to the writes, and a restart reads twice the state at most.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

from steppe.journal.base import Journal, JournalError
from steppe.journal.replay import Recovery, pack
from steppe.server.commits import Commits
from steppe.state.snapshot import Snapshot

LEAST_BYTES = 8 << 20
_CHECK_SECONDS = 1.0
_RETRY_SECONDS = 30.0
_log = logging.getLogger(__name__)


class Compactor:
    def __init__(self, journal: Journal, commits: Commits, recovery: Recovery, least_bytes: int = LEAST_BYTES) -> None:
        self.snapshots = 0
        self._journal, self._commits, self._state = journal, commits, recovery.state
        self._least_bytes = least_bytes
        self._snapshot_bytes = recovery.snapshot_bytes
        self._covered_bytes = -recovery.entry_bytes  # how much had been written at the last snapshot

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if self._commits.bytes_written - self._covered_bytes < max(self._least_bytes, self._snapshot_bytes):
                continue
            try:
                await self._compact()
            except JournalError as error:  # the entries are all still there, so scheduling can go on
                _log.warning("Could not write a snapshot: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _compact(self) -> None:
        began, snapshot = time.monotonic(), Snapshot(self._state)
        await self._commits.settle()
        covered_bytes, snapshot_bytes = self._commits.bytes_written, 0

        async def counted() -> AsyncIterator[bytes]:
            nonlocal snapshot_bytes
            async for part in pack(snapshot):
                snapshot_bytes += len(part)
                yield part

        if snapshot.index not in await self._journal.snapshots():
            await self._journal.write_snapshot(snapshot.index, counted())
        self._covered_bytes, self._snapshot_bytes = covered_bytes, snapshot_bytes
        await self._journal.compact(snapshot.index)
        self.snapshots += 1
        _log.debug("Wrote a snapshot at index %d in %.1f s", snapshot.index, time.monotonic() - began)
