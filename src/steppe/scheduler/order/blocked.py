"""One queue's waiting jobs.

A job that found no room waits in a bucket, with the other jobs whose scheduling key failed alike. Freed room wakes
only the buckets that it is large enough for, in one vector comparison however many there are.

Invariant: a bucket is `BLOCKED` only while its first job would fail if it were tried.
"""

import heapq
from collections.abc import Hashable, Iterable, Iterator
from enum import IntEnum
from itertools import count

import numpy as np
from numpy.typing import NDArray

from steppe.model.base import NEVER
from steppe.model.job import MAX_PRIORITY, Job, JobKey
from steppe.model.run import run_number
from steppe.scheduler.nodedb.columns import Ints, Mask, grown
from steppe.scheduler.order.buckets import UNBOUNDED, Bucket, Headroom, Siblings, WaitingJob
from steppe.scheduler.order.free_capacity import FreeCapacity, Frontier
from steppe.scheduler.order.owners import Owners
from steppe.scheduler.order.sort_key import ARRIVAL_BITS, FIRST_BATCH_KEY, Order
from steppe.scheduler.order.untried import UntriedJobs
from steppe.scheduler.place.result import PlacementFailure
from steppe.scheduler.queues.tree import NO_LIMITS, ZERO, Vector, plus
from steppe.scheduler.queues.usage import Backlog
from steppe.state.room import tally

_ANY_ROOM = (-NEVER,) * 4
# The columns kept for each bucket: one allocation's size; the least that its queue is charged at once; its run limit;
# the priority with which it may preempt; its first job's sort key; from when room may be reserved for it; its jobs'
# owner; and whether they are firm.
_CPU, _MEMORY, _DISK, _GPU, _UNIT_CPU, _UNIT_MEMORY, _UNIT_GPU, _RUN, _PRIORITY, _HEAD, _RESERVE_FROM = range(11)
_OWNER, _FIRM = range(11, 13)

_NO_COLUMNS, _NO_STATES = np.zeros((13, 0), np.int64), np.zeros(0, np.int8)


class BucketState(IntEnum):
    GATED = 0  # its jobs' parent is at its `max_concurrent`, so no room would help
    BLOCKED = 1  # no node has room for it
    WOKEN = 2  # one of the nodes where room was lately freed may fit it, and no other does
    RETRY = 3  # nothing is known of room, so any node may fit it


# As plain numbers, with which NumPy compares several times faster.
_GATED, _BLOCKED, _WOKEN, _RETRY = map(int, BucketState)


class BlockedJobs:
    def __init__(self, queue: str, owners: Owners) -> None:
        self.queue, self.owners = queue, owners
        self.waiters: dict[JobKey, WaitingJob] = {}
        self.missing = 0  # allocations, of all the waiters
        self.rows = 0  # the runs that wait behind the waiters
        self.untried = UntriedJobs(self.order_of)
        self.by_key: dict[Hashable, Bucket] = {}
        self.siblings: dict[JobKey, Siblings] = {}  # by parent
        self.evicting_priority = NEVER  # the least with which a job could preempt here, when last noted
        self.may_be_awake = False  # whether any bucket may be `WOKEN` or `RETRY`
        self._wanted = self._gated = ZERO  # by all the waiters, and by the gated ones among them
        self._serials = count()
        self._by_row: list[Bucket | None] = []
        self._spare_rows: list[int] = []
        self._columns: Ints = _NO_COLUMNS
        self._stored_states = _NO_STATES  # a spare row is `GATED`, so that nothing wakes it
        # Every `BLOCKED` bucket is `WOKEN`, but that is not stored yet: another queue will most likely take the room.
        self._is_all_woken = False
        self._sizes: dict[tuple[int, ...], int] = {}  # with the number of buckets that need each
        self._least = (NEVER, NEVER)  # no bucket needs less CPU or less memory
        self._most: tuple[int, ...] = _ANY_ROOM  # or more of anything
        self._has_gangs = False
        self._firsts: dict[tuple[bool, Headroom], Bucket | None] = {}  # a cache, until anything changes
        self._firsts_expire_ns = NEVER  # when another bucket may reserve room
        self._foremost: Bucket | None = None  # a cache too

    @property
    def wanted(self) -> Vector:
        """The queue's unmet demand: what its jobs would start if there were room."""
        return plus(self._wanted, self._gated, -1)

    # Jobs

    def put(
        self,
        job: JobKey,
        sort_key: int,
        unit: Vector,
        backlog: Backlog,
        buckets: tuple[Bucket, ...],
        siblings: Siblings | None = None,
    ) -> None:
        """Enter the job in these buckets, in place of any that it was in."""
        earlier = self.waiters.get(job)
        if len(buckets) == 1 and buckets[0].heap and (first := self.waiters[buckets[0].heap[0][2]]).buckets == buckets:
            buckets = first.buckets  # a deep backlog need not have a tuple for each job
        serial = run_number(job[1]) << 48 | next(self._serials)  # runs of one batch arrived together, and go by number
        waiter = self.waiters[job] = WaitingJob(sort_key, serial, unit, backlog, buckets, siblings)
        self._count(waiter, 1)
        for bucket in buckets:
            heapq.heappush(bucket.heap, (sort_key, waiter.serial, job))
            bucket.length += 1
        if earlier:
            self._cancel(earlier)
        for bucket in buckets:
            self._tidy(bucket)

    def untried_bucket(self, owner: str) -> Bucket:
        self.owners.number(owner)
        return self.untried.bucket(owner)

    def withdraw(self, job: JobKey) -> None:
        self._cancel(self.waiters.pop(job))

    def bucket_for(
        self, key: Hashable, failure: PlacementFailure, job: Job, unit: Vector, stamp: int, siblings: Siblings | None
    ) -> Bucket:
        """The bucket for a failure that has just happened, in the state that the failure proves."""
        bucket = self.by_key.get(key)
        is_new = bucket is None
        if bucket is None:
            bucket = self.by_key[key] = Bucket(key, self._new_row(), job.owner, siblings.parent if siblings else None)
            self._by_row[bucket.row] = bucket
            self._describe(bucket.row, failure, job, unit)
            if siblings:
                siblings.rows.add(bucket.row)
        if siblings and siblings.is_gated:
            self._move(bucket.row, to=_GATED)
        elif failure.lacks_room or not failure.general:
            self._move(bucket.row, to=_BLOCKED)
        elif is_new:  # only a limit or its queue's pause stood in its way
            self._move(bucket.row, to=_RETRY)
        else:  # a limit refused what `_heads` let through, so cores are charged at another rate than they were
            self._columns[_UNIT_CPU : _UNIT_GPU + 1, bucket.row] = unit
            self._firsts.clear()
        if failure.lacks_room or is_new:
            bucket.failure, bucket.failed_at = failure, stamp
        return bucket

    # States

    @property
    def _states(self) -> NDArray[np.int8]:
        if self._is_all_woken:
            self._stored_states[self._stored_states == _BLOCKED], self._is_all_woken = _WOKEN, False
        return self._stored_states

    def is_blocked(self, bucket: Bucket) -> bool:
        return bool(self._states[bucket.row] == _BLOCKED)

    def set_gate(self, siblings: Siblings, is_gated: bool) -> None:
        """The parent has reached its limit, or fallen below it. Gated jobs are no part of the queue's demand."""
        if is_gated != siblings.is_gated:
            siblings.is_gated = is_gated
            self._gated = plus(self._gated, siblings.wanted, 1 if is_gated else -1)
            self._move(list(siblings.rows), to=_GATED if is_gated else _RETRY)

    def retry_all(self) -> None:
        self._move(self._states != _GATED, to=_RETRY)

    def wake(self, freed: FreeCapacity, lowest_priority: int) -> None:
        """Wake each blocked bucket that the freed nodes may fit."""
        if not (self.may_be_awake or self._has_gangs or freed.is_reserved) and freed.for_short_work.takes(self._most):
            self._is_all_woken = self.may_be_awake = True
            self._firsts.clear()
        elif (fitting := self._fitting(freed, lowest_priority)) is not None:
            self._move(fitting & (self._states == _BLOCKED), to=_WOKEN)

    def reblock_woken(self, freed: FreeCapacity, lowest_priority: int) -> bool:
        """Block each woken bucket that the freed nodes no longer fit. Returns whether any bucket is in `RETRY`."""
        if not self.may_be_awake:
            return False
        fitting = self._fitting(freed, lowest_priority)
        if fitting is None and self._is_all_woken:
            self._is_all_woken = self.may_be_awake = False
            self._firsts.clear()
            return False
        woken = self._states == _WOKEN
        self._move(woken if fitting is None else woken & ~fitting, to=_BLOCKED)
        highest = self._states.max(initial=_GATED)
        self.may_be_awake = bool(highest >= _WOKEN)
        return bool(highest == _RETRY)

    def reblock_all(self, anywhere: FreeCapacity, lowest_priority: int) -> None:
        """Block each bucket that no node fits."""
        fitting, awake = self._fitting(anywhere, lowest_priority), self._states >= _WOKEN
        self._move(awake if fitting is None else awake & ~fitting, to=_BLOCKED)

    def forget_freed(self) -> None:
        """The set of freed nodes starts anew, so it cannot speak for a woken bucket that was never tried."""
        if self.may_be_awake:
            self._move(self._states == _WOKEN, to=_RETRY)

    def _move(self, rows: int | list[int] | Mask, *, to: int) -> None:
        """Every change of state goes through here, so that no cache outlives one."""
        self._states[rows] = to
        self.may_be_awake |= to >= _WOKEN
        self._firsts.clear()

    # Reservations

    def defer_reserving(self, bucket: Bucket, until_ns: int) -> None:
        self._columns[_RESERVE_FROM, bucket.row] = until_ns
        self._firsts_expire_ns = min(self._firsts_expire_ns, until_ns)
        self._firsts.clear()

    def reconsider_reserving(self) -> None:
        """Nodes or services have changed, so buckets that were deferred for good may now be able to reserve room."""
        columns = self._columns
        columns[_RESERVE_FROM, (columns[_RESERVE_FROM] == NEVER) & (columns[_RUN] > 0)] = 0
        self._firsts.clear()

    # Which bucket is first

    def note_owners(self, owners: Iterable[str] | None) -> None:
        """The ranks or limits of these owners may have changed; with None, those of all."""
        known = None if owners is None else list(filter(self.owners.note_change, owners))
        if known == []:
            return
        self._firsts.clear()
        if len(self.owners) > 1:
            self._foremost = None
            if known is None:
                self.untried.forget_order()
            for bucket in filter(None, map(self.untried.by_owner.get, known or ())):
                self.untried.note(bucket)

    def order_of(self, bucket: Bucket) -> Order:
        sort_key, serial, _ = bucket.heap[0]
        is_ranked = len(self.owners) > 1 and sort_key >= FIRST_BATCH_KEY
        rank = float(self.owners.ranks[self.owners.numbers[bucket.owner]]) if is_ranked else 0.0
        return (sort_key >> ARRIVAL_BITS, rank, sort_key, serial)

    def rival_rank(self, bucket: Bucket, headroom: Headroom) -> float | None:
        """The lowest rank of the other owners who have a job of the same priority that is worth trying."""
        priority, number = bucket.heap[0][0] >> ARRIVAL_BITS, self.owners.numbers[bucket.owner]
        heads = self._heads(headroom, (self._states >= _WOKEN) & (self._columns[_OWNER] != number))
        rivals = self._columns[_OWNER, heads >> ARRIVAL_BITS == priority].tolist()
        untried = (each for each in self.untried.by_owner.values() if each.heap[0][0] >> ARRIVAL_BITS == priority)
        rivals += (self.owners.numbers[each.owner] for each in untried if each.owner != bucket.owner)
        return float(self.owners.ranks[rivals].min()) if rivals else None

    @property
    def foremost(self) -> Bucket | None:
        """The first bucket, whatever its state."""
        if self._foremost is None and self.by_key:
            self._foremost = self._first_of(self._columns[_HEAD])
        return self._foremost

    def first_awake(self, headroom: Headroom) -> Bucket | None:
        if not self.may_be_awake:
            return None
        awake = _BLOCKED if self._is_all_woken else _WOKEN
        if headroom == UNBOUNDED and (bucket := self.foremost) and self._stored_states[bucket.row] >= awake:
            return bucket
        if (True, headroom) not in self._firsts:
            self._remember_first(True, headroom, self._states >= _WOKEN)
        return self._firsts[True, headroom]

    def first_reservable(self, headroom: Headroom, now_ns: int) -> Bucket | None:
        """The first blocked bucket that room may be reserved for."""
        times = self._columns[_RESERVE_FROM]
        if now_ns >= self._firsts_expire_ns:
            self._firsts.clear()
            self._firsts_expire_ns = int(times.min(initial=NEVER, where=times > now_ns))
        if (False, headroom) not in self._firsts:
            self._remember_first(False, headroom, (self._states == _BLOCKED) & (times <= now_ns))
        return self._firsts[False, headroom]

    def first_blocked(self, headroom: Headroom, most: int) -> Iterator[Bucket]:
        """The first blocked buckets of batch work, in order."""
        heads = self._heads(headroom, self._states == _BLOCKED)
        heads[(heads >= 0) & (heads < FIRST_BATCH_KEY)] = NEVER
        for _ in range(most):
            if (bucket := self._first_of(heads)) is None:
                return
            heads[bucket.row] = NEVER
            yield bucket

    def _remember_first(self, awake: bool, headroom: Headroom, among: Mask) -> None:
        if len(self._firsts) > 8:
            self._firsts.clear()
        self._firsts[awake, headroom] = self._first_of(self._heads(headroom, among))

    def _first_of(self, heads: Ints) -> Bucket | None:
        if not len(heads) or (lowest := int(heads[row := int(heads.argmin())])) == NEVER:
            return None
        if len(self.owners) > 1 and lowest >= FIRST_BATCH_KEY:
            tied = (heads < (lowest >> ARRIVAL_BITS) + 1 << ARRIVAL_BITS).nonzero()[0]
            ranks = self.owners.ranks[self._columns[_OWNER][tied]]
            tied = tied[ranks == ranks[ranks.argmin()]]
            row = int(tied[heads[tied].argmin()])
        return self._by_row[row]

    def _heads(self, headroom: Headroom, among: Mask) -> Ints:
        """Each bucket's sort key, or `NEVER` if the bucket is left out or a limit stands in its way."""
        units = self._columns[_UNIT_CPU : _UNIT_GPU + 1]
        if headroom.any_work != NO_LIMITS:
            among &= (units <= np.maximum(headroom.any_work, 0)[:, None]).all(axis=0)
        if headroom.firm_work != NO_LIMITS:
            among &= (self._columns[_FIRM] == 0) | (units <= np.maximum(headroom.firm_work, 0)[:, None]).all(axis=0)
        if headroom.by_owner:
            rows = np.flatnonzero(among)
            allowed = np.maximum(self.owners.headroom[:, self._columns[_OWNER, rows]], 0)
            among[rows] = (units[:, rows] <= allowed).all(axis=0)
        return np.where(among, self._columns[_HEAD], NEVER)

    def _fitting(self, capacity: FreeCapacity, lowest_priority: int) -> Mask | None:
        """The buckets that may fit, or None if none does. `lowest_priority` is the least that can preempt here."""
        columns, short, long = self._columns, capacity.for_short_work, capacity.for_long_work
        preempting = columns[_PRIORITY] >= lowest_priority if lowest_priority <= MAX_PRIORITY else None
        if short.most[0] < self._least[0] or short.most[1] < self._least[1] or not short.may_take_any(self._sizes):
            return preempting
        fitting = self._admitted(short)
        if capacity.reservation and (capacity.is_reserved or self._has_gangs):
            kept_out = fitting & (columns[_RUN] > capacity.longest_run_ns) & ~self._admitted(long)
            fitting &= ~kept_out
            capacity.reservation.has_mattered |= bool((kept_out & (columns[_HEAD] < NEVER)).any())
        return fitting if preempting is None else fitting | preempting

    def _admitted(self, frontier: Frontier) -> Mask:
        columns = self._columns
        admitted = frontier.admits(columns[_CPU : _GPU + 1])
        if self._has_gangs:
            enough = (columns[_UNIT_CPU] <= frontier.total[0]) & (columns[_UNIT_MEMORY] <= frontier.total[1])
            admitted &= enough | (columns[_CPU] <= 0)  # a bucket may need no room, or cores, which have no exact MHz
        return admitted

    # Housekeeping

    def _describe(self, row: int, failure: PlacementFailure, job: Job, unit: Vector) -> None:
        """A job that can reuse its own room, or that its own allocations hold back, may need less than its size."""
        keys = [part.sched_key for part in failure.unit.parts]
        sizes, needs = [key.size for key in keys], _ANY_ROOM
        if failure.general and (failure.is_batch or not failure.may_evict):
            cpu = 0 if any(size.cores or size.exclusive for size in sizes) else min(size.cpu for size in sizes)
            gpu = min(size.gpu for size in sizes) or -NEVER  # fewer than none may be free, if one has failed
            needs = (cpu, min(size.memory_mb for size in sizes), min(size.disk_mb for size in sizes), gpu)
        backfills = failure.is_batch and failure.general
        run_ns = min(key.run_ns or NEVER for key in keys) if backfills else 0
        priority, charge = keys[0].priority if failure.may_evict else 0, unit if failure.general else ZERO
        self._columns[:, row] = (
            *needs,
            *charge,
            run_ns,
            priority,
            NEVER,
            0 if backfills else NEVER,
            self.owners.number(job.owner),
            job.is_firm,
        )
        tally(self._sizes, needs, 1)
        self._least = (min(self._least[0], needs[0]), min(self._least[1], needs[1]))
        self._most = tuple(map(max, self._most, needs))
        self._has_gangs |= failure.unit.is_gang

    def _count(self, waiter: WaitingJob, times: int) -> None:
        backlog = waiter.backlog
        if backlog.allocations:
            self._wanted = plus(self._wanted, backlog.amounts, times)
            self.missing += backlog.allocations * times
            self.rows += (backlog.jobs - 1) * times
        if siblings := waiter.siblings:
            siblings.jobs += times
            siblings.wanted = plus(siblings.wanted, backlog.amounts, times)
            self._gated = plus(self._gated, backlog.amounts, times * siblings.is_gated)

    def _cancel(self, waiter: WaitingJob) -> None:
        self._count(waiter, -1)
        for bucket in waiter.buckets:
            bucket.length -= 1
            self._tidy(bucket)
        if waiter.siblings and not waiter.siblings.jobs:
            del self.siblings[waiter.siblings.parent]

    def _tidy(self, bucket: Bucket) -> None:
        """Bring a job that still waits to the top of the bucket, or give up the bucket if it has none."""
        heap = bucket.heap
        if len(heap) > 2 * bucket.length + 64:
            heap[:] = filter(self._is_current, heap)
            heapq.heapify(heap)
        while heap and not self._is_current(heap[0]):
            heapq.heappop(heap)
        if bucket.row < 0:
            self.untried.note(bucket)
            return
        self._columns[_HEAD, bucket.row] = heap[0][0] if heap else NEVER
        self._firsts.clear()
        self._foremost = None
        if not heap and self.by_key.get(bucket.key) is bucket:
            del self.by_key[bucket.key]
            tally(self._sizes, tuple(self._columns[_CPU : _GPU + 1, bucket.row].tolist()), -1)
            self._by_row[bucket.row] = None
            self._spare_rows.append(bucket.row)
            self._move(bucket.row, to=_GATED)
            if bucket.parent:
                self.siblings[bucket.parent].rows.remove(bucket.row)

    def _is_current(self, entry: tuple[int, int, JobKey]) -> bool:
        waiter = self.waiters.get(entry[2])
        return waiter is not None and waiter.serial == entry[1]

    def _new_row(self) -> int:
        if self._spare_rows:
            return self._spare_rows.pop()
        self._by_row.append(None)
        if len(self._by_row) > len(self._states):
            size = len(self._by_row) * 5 // 4 + 2
            self._columns = np.array([grown(column, size, NEVER) for column in self._columns])
            self._stored_states = grown(self._states, size)
        return len(self._by_row) - 1
