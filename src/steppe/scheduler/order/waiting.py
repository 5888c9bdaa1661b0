"""All the jobs that want room, queue by queue, and which of them are worth trying.

Invariant: each queue's demand is what a new leader would work out from the state. A job's demand depends on its own
limits and on its parent's, so the waiting room follows every change to those jobs.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from steppe.model.evaluation import Shortfall
from steppe.model.job import MAX_PRIORITY, Job, JobKey
from steppe.scheduler.nodedb.reservation import Reservation
from steppe.scheduler.nodedb.table import NodeTable
from steppe.scheduler.order.blocked import BlockedJobs
from steppe.scheduler.order.buckets import UNBOUNDED, Bucket, Headroom, Siblings
from steppe.scheduler.order.free_capacity import FreeCapacity
from steppe.scheduler.order.owners import Owners
from steppe.scheduler.place.limits import is_at_limit, limiting_parent, own_allowance
from steppe.scheduler.place.preemption import least_evicting_priority
from steppe.scheduler.place.result import PlacementFailure
from steppe.scheduler.queues.tree import ZERO, QueueAccount, QueueTree, Vector, plus
from steppe.scheduler.queues.usage import Backlog
from steppe.scheduler.scheduling_key import PlacementUnit, SchedulingKey


class Head(msgspec.Struct, frozen=True, gc=False):
    """The first job of a bucket."""

    sort_key: int
    job: JobKey
    unit: Vector
    jobs: BlockedJobs
    bucket: Bucket


def head_of(jobs: BlockedJobs, bucket: Bucket) -> Head:
    sort_key, _, job = bucket.heap[0]
    return Head(sort_key, job, jobs.waiters[job].unit, jobs, bucket)


def _first_head(jobs: BlockedJobs, awake: Bucket | None) -> Head | None:
    bucket = jobs.untried.first if jobs.untried.by_owner else None
    if awake and (bucket is None or jobs.order_of(awake) < jobs.order_of(bucket)):
        bucket = awake
    return head_of(jobs, bucket) if bucket else None


@lru_cache(maxsize=1024)
def _interned(unit: Vector, wanted: Vector, missing: int, jobs: int) -> tuple[Vector, Backlog]:
    """A deep backlog has few sizes, and its jobs need not each have a copy."""
    return unit, Backlog(wanted, missing, jobs)


class WaitingRoom:
    def __init__(self, table: NodeTable, tree: QueueTree) -> None:
        self._table, self._tree = table, tree
        self.queues: dict[str, BlockedJobs] = {}
        self.newly_freed = False  # whether room was freed since the buckets were last reviewed
        self._homes: dict[JobKey, BlockedJobs] = {}
        self._active: dict[BlockedJobs, None] = {}  # the queues that may have a job to try
        self._limited: set[JobKey] = set()  # parked jobs whose limits depend on their own allocations or dependencies
        self._parents: dict[JobKey, dict[BlockedJobs, None]] = {}  # the queues that may hold each parent's `Siblings`
        self._freed: set[str] = set()  # nodes, since the last time that nothing was left to try
        self._has_failed = False  # whether an attempt has found no room since the last review
        self._generation = tree.generation
        self._placed = 0  # allocations, since the last review

    def __len__(self) -> int:
        return len(self._homes)

    def __contains__(self, job: object) -> bool:
        return job in self._homes

    @property
    def has_work(self) -> bool:
        return bool(self._active) or self.newly_freed

    @property
    def has_blocked(self) -> bool:
        return len(self._homes) > 1 and any(jobs.by_key for jobs in self.queues.values())

    def buckets_of(self, job: JobKey) -> tuple[Bucket, ...]:
        return self._homes[job].waiters[job].buckets if job in self._homes else ()

    def sort_keys(self, queue: str) -> dict[JobKey, int]:
        """Of the queue's jobs that wait for room, rather than for other jobs."""
        waiters = self.queues[queue].waiters if queue in self.queues else {}
        return {job: each.sort_key for job, each in waiters.items() if each.wants_room}

    def first_jobs(self, most: int) -> list[JobKey]:
        """The first job of each of the first buckets that lack room."""
        buckets = (
            each for jobs in self._parked() for each in jobs.by_key.values() if each.failure and each.failure.lacks_room
        )
        return list(dict.fromkeys(job for _, _, job in heapq.nsmallest(most, (each.heap[0] for each in buckets))))

    def wanted_by(self, job: JobKey) -> list[tuple[PlacementUnit, int]]:
        """What the job last failed to place, and how many times over."""
        units = [bucket.failure.unit for bucket in self.buckets_of(job) if bucket.failure]
        missing = self._homes[job].waiters[job].backlog.allocations if units else 0
        return [(each, 1 if each.is_gang else -(-missing // len(units))) for each in units]

    def add(self, job: JobKey, queue: str, owner: str, sort_key: int, unit: Vector, backlog: Backlog) -> None:
        """Have the job tried in its order, whatever is known of its earlier failures."""
        jobs = self._home(job, queue)
        jobs.put(job, sort_key, unit, backlog, (jobs.untried_bucket(owner),))
        self._limited.discard(job)
        self._active[jobs] = None

    def retry(self, job: JobKey) -> None:
        if jobs := self._homes.get(job):
            waiter = jobs.waiters[job]
            owner = found.owner if (found := self._table.state.job(job)) else ""
            self.add(job, jobs.queue, owner, waiter.sort_key, waiter.unit, waiter.backlog)

    def park(self, job: Job, sort_key: int, failures: Sequence[PlacementFailure], missing: int) -> None:
        """The job has just been tried, and the state holds whatever that placed. It waits in a bucket per failure."""
        state, charge = self._table.state, self._tree.charge
        key = state.job_scope(job.key).key
        jobs, siblings, allowed = self._home(key, job.queue_name), None, missing
        if job.held or job.after or job.max_concurrent or job.parent_id:
            allowed = own_allowance(state, job)
            parent = limiting_parent(state, job)
            if parent and not state.job_scope(key).live_allocations:
                siblings = jobs.siblings.setdefault(parent.key, Siblings(parent.key, is_at_limit(state, parent.key)))
                self._parents.setdefault(parent.key, {})[jobs] = None
            if job.after or job.max_concurrent or (parent and not siblings):
                self._limited.add(key)
        buckets: dict[Bucket, None] = {}
        wanted = ZERO
        for failure in failures:
            unit = charge(failure.unit.size)
            wanted = plus(wanted, unit, min(failure.times, allowed))
            if not failure.awaits_own_limit:
                bucket_key = (
                    failure.key,
                    siblings and siblings.parent,
                    None if failure.general else key,
                    job.owner,
                    job.is_firm,
                )
                buckets[jobs.bucket_for(bucket_key, failure, job, unit, self._table.described.now, siblings)] = None
            self._has_failed |= failure.lacks_room and bool(self._active)
        unit, backlog = _interned(charge(failures[0].unit.size), wanted, missing, 1 + state.runs.behind(key))
        jobs.put(key, sort_key, unit, backlog, tuple(buckets), siblings)

    def withdraw(self, job: JobKey) -> None:
        if jobs := self._homes.pop(job, None):
            jobs.withdraw(job)
            if not jobs.waiters:
                del self.queues[jobs.queue]
            self._limited.discard(job)

    def room_taken(self, allocations: int) -> None:
        self._placed += allocations

    def room_freed(self, node_id: str) -> None:
        """Also for any other change to the node that could let more fit."""
        if self._homes:
            self._freed.add(node_id)
            self.newly_freed = True

    def jobs_changed(self, keys: Iterable[JobKey]) -> None:
        for key in keys if self._limited or self._parents else ():
            if key in self._limited:
                self.retry(key)
            for jobs in self._parents.pop(key, ()):
                if siblings := jobs.siblings.get(key):
                    jobs.set_gate(siblings, is_at_limit(self._table.state, key))
                    self._parents.setdefault(key, {})[jobs] = None
                    if not siblings.is_gated:
                        self._active[jobs] = None

    def note_use(self, changed: Mapping[str, Iterable[str]]) -> None:
        """The owners whose use has changed, by queue. A cap above that queue covers the queues beside it too."""
        if self._generation != self._tree.generation:
            self._generation = self._tree.generation
            for jobs in self.queues.values():
                jobs.note_owners(None)
        for name, owners in changed.items():
            has_caps = bool(self._tree.account_for(name).owner_limiters)
            for jobs in self.queues.values() if has_caps else filter(None, [self.queues.get(name)]):
                jobs.note_owners(owners)

    def note_firm_use(self) -> None:
        """A queue that has taken up its guarantee needs no room kept for it, so other queues' firm work may start."""
        self._active.update((jobs, None) for jobs in self._parked() if jobs.may_be_awake)

    def headroom(self, account: QueueAccount) -> Headroom:
        if not (account.limiters or account.owner_limiters or self._tree.guarantees):
            return UNBOUNDED
        return Headroom(account.headroom, self._tree.firm_headroom(account), bool(account.owner_limiters))

    def note_priorities(self, queues: Iterable[str]) -> None:
        """Retry a queue's jobs when work of a lower priority starts in it, since more of them may then preempt."""
        for jobs in filter(None, map(self.queues.get, queues)):
            earlier, jobs.evicting_priority = jobs.evicting_priority, self._evicting_priority(jobs)
            if jobs.evicting_priority < earlier and jobs.by_key:
                jobs.retry_all()
                self._active[jobs] = None

    def retry_all(self) -> None:
        for jobs in self._parked():
            jobs.retry_all()
            self._active[jobs] = None

    def known_failure(self, job: Job, sched_key: SchedulingKey) -> Shortfall | None:
        """Why this key finds no room, if a bucket of the queue has shown that and nothing has changed since."""
        jobs = self.queues.get(job.queue_name)
        bucket = jobs.by_key.get((sched_key, None, None, job.owner, job.is_firm)) if jobs else None
        if jobs is None or bucket is None or bucket.failure is None or self.newly_freed or not jobs.is_blocked(bucket):
            return None
        is_current = bucket.failure.lacks_room and bucket.failed_at == self._table.described.now
        return bucket.failure.why if is_current else None

    def heads(self, reservation: Reservation | None, now_ns: int) -> list[Head]:
        """Each queue's first job that is worth trying."""
        may_be_used_up = self._has_failed or 0 < len(self._freed) <= self._placed
        if self.newly_freed or (may_be_used_up and any(jobs.by_key for jobs in self._active)):
            self._review(reservation, now_ns)
            self._placed = 0
        self._has_failed = False
        heads, any_awake = [], False
        for jobs in list(self._active):
            awake = self._first_awake(jobs)
            any_awake |= awake is not None
            if head := _first_head(jobs, awake):
                heads.append(head)
            else:
                del self._active[jobs]
        if self._freed and not any_awake:
            self._freed.clear()
            for jobs in self._parked():
                jobs.forget_freed()
        return heads

    def head(self, jobs: BlockedJobs) -> Head | None:
        """One queue's, with no review of freed room."""
        return _first_head(jobs, self._first_awake(jobs))

    def reservable_heads(self, awake: Mapping[BlockedJobs, Head], now_ns: int) -> Iterator[Head]:
        """Each queue's first blocked job that room may be reserved for, unless it is behind the queue's awake head."""
        for jobs in self._parked():
            if (rival := awake.get(jobs)) and rival.bucket is jobs.foremost:
                continue
            account = self._tree.account_for(jobs.queue)
            bucket = None if account.paused_by else jobs.first_reservable(self.headroom(account), now_ns)
            if bucket and (rival is None or jobs.order_of(bucket) < jobs.order_of(rival.bucket)):
                yield head_of(jobs, bucket)

    def _first_awake(self, jobs: BlockedJobs) -> Bucket | None:
        if not (jobs.may_be_awake and jobs.by_key):
            return None
        account = self._tree.account_for(jobs.queue)
        return None if account.paused_by else jobs.first_awake(self.headroom(account))

    def _review(self, reservation: Reservation | None, now_ns: int) -> None:
        """Wake the buckets that newly freed room may fit or, as that room is used up, block them again untried."""
        table = self._table
        if not (self.newly_freed or any(jobs.may_be_awake for jobs in self._active)):
            return
        rows = np.array([row for each in self._freed if (row := table.row_of.get(each)) is not None], np.intp)
        freed, anywhere = FreeCapacity(table, rows, reservation, now_ns), None
        if self.newly_freed:
            self.newly_freed = False
            for jobs in self._parked():
                jobs.wake(freed, self._evicting_priority(jobs))
                if jobs.may_be_awake:
                    self._active[jobs] = None
            return
        for jobs in self._active:
            if jobs.reblock_woken(freed, self._evicting_priority(jobs)):
                anywhere = anywhere or FreeCapacity(table, np.flatnonzero(table.accepting), reservation, now_ns)
                jobs.reblock_all(anywhere, self._evicting_priority(jobs))

    def _evicting_priority(self, jobs: BlockedJobs) -> int:
        state = self._table.state
        return least_evicting_priority(state, jobs.queue) if state.settings.preempt_batch else MAX_PRIORITY + 1

    def _parked(self) -> list[BlockedJobs]:
        return [jobs for jobs in self.queues.values() if jobs.by_key]

    def _home(self, job: JobKey, queue: str) -> BlockedJobs:
        """The queue's jobs, with this job withdrawn from any other queue's."""
        if job in self._homes and self._homes[job].queue != queue:
            self.withdraw(job)
        jobs = self._homes[job] = self.queues.get(queue) or self.queues.setdefault(
            queue, BlockedJobs(queue, Owners(self._table.state, self._tree, queue))
        )
        return jobs
