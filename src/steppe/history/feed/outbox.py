"""The entries that some feeder still lacks, packed, in the server's memory.

Invariant: the parcels and then the unpacked effects hold every entry after `start`, up to `last`. Nothing here is
needed for safety: a feeder that is further back reads the journal. So the outbox may drop its oldest at any time, and
has a bound.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from steppe.history.feed.parcel import Packer, Parcel
from steppe.model.base import NEVER
from steppe.server.effects_buffer import EffectsFollower, weight_of
from steppe.state.effects import Effects
from steppe.state.state import State

MAX_BYTES = 256 << 20
HINT_NAME = "history.hint"
_PARCEL_WEIGHT, _BEHIND_WEIGHT, _MAX_WEIGHT = 4000, 200_000, 1_000_000  # of effects that wait to be packed
_GATHER_SECONDS = 0.25  # entries that gather meanwhile share one transaction
_PAUSE_SECONDS = 0.0016  # a real one, in which the journal's thread can run
_QUIET_SECONDS, _QUIET_TURN_SECONDS = 0.05, 0.004  # this long after the last write, a burst is taken to be over
_SHORT_TURN_SECONDS, _HURRIED_TURN_SECONDS, _LONG_TURN_SECONDS = 0.0004, 0.012, 0.03
_log = logging.getLogger(__name__)


class Outbox(EffectsFollower):
    def __init__(self, folder: Path, cursors: Callable[[], Sequence[int | None]], *, with_nodes: bool) -> None:
        """`cursors` gives each feeder's index, or None while that is not known."""
        self.start = self.last = NEVER  # until the server has a state
        self.epoch = 0  # rises whenever the entries do not go on from the last
        self.cluster_id = ""
        self.bytes = 0
        self._cursors, self._with_nodes = cursors, with_nodes
        self._hint = _Hint(folder / HINT_NAME)
        self._parcels: deque[Parcel] = deque()
        self._unpacked: deque[tuple[Effects, State]] = deque()
        self._weight = self._wanted = 0
        self._is_packing, self._followed_at = False, 0.0
        self._has_work, self._is_urgent = asyncio.Event(), asyncio.Event()
        self._listeners: list[Callable[[], None]] = []

    def listen(self, listener: Callable[[], None]) -> None:
        """It is called when there is a new parcel, or a new epoch."""
        self._listeners.append(listener)

    def follow(self, state: State, batch: Sequence[Effects]) -> None:
        before = batch[0].index - 1 if batch else state.index
        if before != self.last or self._weight > _MAX_WEIGHT:
            self._start_after(before)
        self.cluster_id = state.cluster_id
        if batch:
            self._unpacked += [(effects, state) for effects in batch]
            self._weight += sum(map(weight_of, batch))
            self.last, self._followed_at = batch[-1].index, time.monotonic()
            self._has_work.set()
            if self._weight > _BEHIND_WEIGHT or self._wanted > before:
                self._is_urgent.set()

    def replay(self, state: State, effects: Effects) -> None:
        if effects.index <= self._hint.index:
            if self.start != self._hint.index or self.last != self.start:
                self._start_after(self._hint.index)
            return
        if self._is_packing:  # the parcel in the making would come after this one
            self._start_after(effects.index - 1)
        self.follow(state, [effects])
        if self._weight >= _PARCEL_WEIGHT:
            deque(self._pack(), 0)

    def hurry(self, index: int) -> None:
        """Somebody waits for this entry to be stored."""
        self._wanted = index
        if self._unpacked:
            self._is_urgent.set()

    def parcels_after(self, index: int, most_bytes: int) -> list[Parcel]:
        found = []
        for parcel in self._parcels if index >= self.start else ():
            if parcel.last > index:
                found.append(parcel)
                if (most_bytes := most_bytes - parcel.size) <= 0:
                    break
        return found

    def trim(self) -> None:
        """Drop what every feeder has."""
        cursors = self._cursors()
        floor = min(self._hint.index if each is None else each for each in cursors)
        if None not in cursors:
            self._hint.write(floor)
        while self._parcels and (self._parcels[0].last <= floor or self.bytes > MAX_BYTES):
            dropped = self._parcels.popleft()
            self.start, self.bytes = dropped.last, self.bytes - dropped.size

    async def run(self) -> None:
        """Until cancelled."""
        with contextlib.closing(self._hint):
            while True:
                await self._has_work.wait()
                await self._gather()
                self._has_work.clear()
                self._is_urgent.clear()
                await self._pack_in_turns()

    async def _gather(self) -> None:
        """Wait for more entries, but not once a burst that filled a parcel is over."""
        for _ in range(round(_GATHER_SECONDS / _QUIET_SECONDS)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_QUIET_SECONDS):
                    await self._is_urgent.wait()
            if self._is_urgent.is_set() or (self._weight >= _PARCEL_WEIGHT and self._is_quiet()):
                return

    def _is_quiet(self) -> bool:
        return time.monotonic() - self._followed_at > _QUIET_SECONDS

    async def _pack_in_turns(self) -> None:
        """While writes go on it takes short turns, unless it is behind, and fewer the busier the loop is."""
        until, pause = time.monotonic() + _SHORT_TURN_SECONDS, _PAUSE_SECONDS
        for _ in self._pack():
            if (paused := time.monotonic()) > until:
                is_wanted = bool(self._unpacked) and self._wanted >= self._unpacked[0][0].index
                is_hurried = is_wanted or self._weight > _BEHIND_WEIGHT
                self._is_packing = True
                await asyncio.sleep(0 if is_hurried else pause)
                self._is_packing = False
                now = time.monotonic()
                pause = min(max(_PAUSE_SECONDS, 4 * (now - paused - pause)), _LONG_TURN_SECONDS)
                hurried = max((now - paused) / 4, _HURRIED_TURN_SECONDS * (1 + 4 * self._weight / _MAX_WEIGHT))
                is_idle = self._is_quiet() and pause < _QUIET_TURN_SECONDS
                usual = _QUIET_TURN_SECONDS if is_idle else _SHORT_TURN_SECONDS
                until = now + (min(hurried, _LONG_TURN_SECONDS) if is_hurried else usual)

    def _pack(self) -> Iterator[None]:
        """What has gathered by now. It yields wherever the caller may pause, and ends if the epoch has."""
        try:
            yield from self._pack_in_parcels()
        except Exception:  # a fault of history's must not stop the server
            _log.exception("Events could not be packed for history, which will read them from the journal.")
            self._start_after(self.last)

    def _pack_in_parcels(self) -> Iterator[None]:
        epoch, last, packer, weight = self.epoch, self.last, Packer(self._with_nodes), 0
        while self.epoch == epoch and self._unpacked and self._unpacked[0][0].index <= last:
            effects, state = self._unpacked.popleft()
            self._weight -= (own_weight := weight_of(effects))
            yield from packer.add(effects, state)
            weight += own_weight
            if self.epoch == epoch and (weight >= _PARCEL_WEIGHT or effects.index == last):
                self._keep(packer.parcel())
                weight = 0
            yield

    def _keep(self, parcel: Parcel) -> None:
        self._parcels.append(parcel)
        self.bytes += parcel.size
        self.trim()
        for listener in self._listeners:
            listener()

    def _start_after(self, index: int) -> None:
        self._parcels.clear()
        self._unpacked.clear()
        self.start = self.last = index
        self.bytes, self._weight, self._is_packing = 0, 0, False
        self.epoch += 1
        for listener in self._listeners:
            listener()


class _Hint:
    """How far every feeder had got, so that a restart packs only later entries. A wrong hint costs only time."""

    def __init__(self, path: Path) -> None:
        self._path, self.index = path, 0
        self._descriptor: int | None = None
        with contextlib.suppress(OSError, ValueError):
            self.index = int(path.read_bytes())

    def write(self, index: int) -> None:
        if index != self.index:
            self.index = index
            with contextlib.suppress(OSError):
                if self._descriptor is None:
                    self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
                os.pwrite(self._descriptor, b"%20d\n" % index, 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
