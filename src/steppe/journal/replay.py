"""From a journal back to a state, and from a state to a stored snapshot."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator

from steppe.journal.base import Batch, Journal, Outrun
from steppe.state.apply.entry import apply
from steppe.state.effects import Effects
from steppe.state.entry import Entry, UnreadableData, decode_entries
from steppe.state.snapshot import Snapshot, restore
from steppe.state.state import State


class Gap(UnreadableData):
    """The entries that follow a state are no longer in the journal."""


async def pack(snapshot: Snapshot) -> AsyncIterator[bytes]:
    """The parts as they are stored. The loop is free between them, and zlib's checksum guards each."""
    for part in snapshot.parts():
        yield await asyncio.to_thread(zlib.compress, part, 1)


def unpack(parts: Iterable[bytes]) -> State:
    try:
        return restore(map(zlib.decompress, parts))
    except zlib.error as error:
        raise UnreadableData(f"The snapshot is damaged ({error}). Use another backup.") from error


def replay(state: State, batch: Batch) -> Iterator[tuple[Entry, Effects]]:
    """Apply those of the batch's entries that the state lacks."""
    if batch.first > state.index + 1:
        raise Gap(f"The journal lacks entries {state.index + 1} to {batch.first - 1}. Restore it from a backup.")
    for entry in decode_entries(batch.data):
        if entry.index > state.index:
            yield entry, apply(state, entry)


class Recovery:
    """The latest state that a journal holds, and how much had to be read for it."""

    def __init__(self, state: State | None = None, snapshot_bytes: int = 0, entry_bytes: int = 0) -> None:
        self.state, self.snapshot_bytes, self.entry_bytes = state or State(), snapshot_bytes, entry_bytes
        self._latest: Batch | None = None

    def take(self, batch: Batch) -> Iterator[tuple[Entry, Effects]]:
        if batch.last > self.state.index:
            yield from replay(self.state, batch)
            self._latest, self.entry_bytes = batch, self.entry_bytes + len(batch.data)

    def agrees_with(self, batch: Batch) -> bool:
        """Whether the journal's batch for the state's index is still the one that the state was built from."""
        return batch.first > self.state.index or self._latest in (None, batch)


async def recover(journal: Journal) -> Recovery:
    found = Recovery()
    if indexes := await journal.snapshots():
        parts = [part async for part in journal.read_snapshot(indexes[-1])]
        found = Recovery(await asyncio.to_thread(unpack, parts), sum(map(len, parts)))
    while batches := await journal.read(found.state.index):
        for batch in batches:
            if batch.first > found.state.index + 1 and await journal.snapshots() != indexes:
                raise Outrun(found.state.index + 1)  # by another server, which leads
            for _ in found.take(batch):
                pass
    return found
