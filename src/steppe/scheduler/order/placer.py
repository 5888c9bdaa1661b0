"""The one placer. It serves every job that wants room, new or long blocked, in one order.

Forced work goes first, then services and system jobs by priority, and then batch work: of the queue that is furthest
under its share, by priority, then of the owner who has least, and then by arrival.
"""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from random import Random

import msgspec

from steppe.model.base import NEVER
from steppe.model.evaluation import Shortfall
from steppe.model.group import Size
from steppe.model.job import Job, JobKey
from steppe.scheduler.nodedb.database import NodeDatabase
from steppe.scheduler.nodedb.reservation import Reservation
from steppe.scheduler.order.backfill import Backfill
from steppe.scheduler.order.claims import Claims
from steppe.scheduler.order.sort_key import FIRST_BATCH_KEY
from steppe.scheduler.order.waiting import Head, WaitingRoom
from steppe.scheduler.place.job import place_job
from steppe.scheduler.place.limits import AdmissionLimits
from steppe.scheduler.place.proposal import ProposedPlan
from steppe.scheduler.place.result import AttemptResult
from steppe.scheduler.queues.claim import Claim
from steppe.scheduler.queues.ranking import QueueRanking
from steppe.scheduler.queues.tree import ZERO, QueueTree, Vector, plus, times_within
from steppe.scheduler.queues.usage import Backlog, QueueUsage, UnevaluatedJobs, queue_usage, recorded_backlog
from steppe.scheduler.reconcile.result import ReconcileResult
from steppe.scheduler.request import PlacementRequest
from steppe.scheduler.scheduling_key import scheduling_key_of
from steppe.state.effects import Effects
from steppe.state.state import State

REQUESTS_PROBED = 64
LONG_STRIDE = 32  # allocations; a shorter one is not worth working out


class Attempt(msgspec.Struct, frozen=True, gc=False):
    """Leave for one job to place what it can."""

    job: JobKey
    allocations: int = NEVER  # at most, before another job should go
    claim: Claim | None = None


class Placer:
    def __init__(self, state: State) -> None:
        self._state = state
        self.nodes = NodeDatabase(state)
        self.tree = QueueTree(state)
        self.waiting = WaitingRoom(self.nodes.table, self.tree)
        self.backfill = Backfill(self.nodes, self.tree, self.waiting)
        self.claims = Claims(state, self.tree, self.waiting)
        self._last_hopeless = (0, 0, -1)  # a size, and the node table's stamp when no node had room for it

    def follow(self, effects: Effects) -> None:
        if effects.node_scopes:
            self.nodes.follow(effects)
        firm = self.tree.root.firm
        if effects.queue_scopes or effects.nodes or effects.queues or effects.namespaces:
            self.tree.follow(effects)
        if not len(self.waiting):
            return
        if self.tree.root.firm != firm:
            self.waiting.note_firm_use()
        self.waiting.note_use(effects.queue_scopes)
        self.backfill.follow(effects, self._note_freed_room(effects))
        self.waiting.jobs_changed(effects.job_scopes)
        for before, after in effects.jobs:
            if after and after.job.max_concurrent and not (before and before.job.max_concurrent):
                self._regroup_children(after.job)
        if self._state.settings.preempt_batch:
            self.waiting.note_priorities(effects.queue_scopes)
        if effects.queues:
            self.waiting.retry_all()
        if effects.queue_scopes or effects.nodes or effects.queues or effects.settings:
            self.claims.note_change()

    @property
    def next_ns(self) -> int:
        return 0 if self.waiting.has_work else min(self.backfill.lapse_ns, self.claims.next_ns)

    def add(self, key: JobKey, sort_key: int, left: Sequence[PlacementRequest] = ()) -> None:
        """Have the job tried in its order. `left` is what an attempt that was cut short did not get to."""
        job = self._state.job(key)
        queue, owner, unit = (job.queue_name, job.owner, self._unit(job, left)) if job else (key[0], "", ZERO)
        self.backfill.yield_to(key, queue, sort_key, unit)
        self.waiting.add(key, queue, owner, sort_key, unit, recorded_backlog(self._state, self.tree, key))

    def record_result(self, attempt: Attempt, sort_key: int, tried: AttemptResult) -> None:
        """After an attempt has been committed: the job goes on later, is parked, or has all that it requested."""
        key = attempt.job
        self.waiting.room_taken(tried.placed)
        if tried.placed or not tried.left:
            self.backfill.served(key)
            self.claims.served(key)
        if tried.cut_short:
            self.add(key, sort_key, tried.left)
        elif tried.left:
            missing = sum(request.count for request in tried.left)
            self.waiting.park(self._state.jobs[key].job, sort_key, tried.failures, missing)
            own = self._own_reservation(key)
            if own and (own.is_ready or not any(failure.lacks_room for failure in tried.failures)):
                self.backfill.release()  # the job waits for something other than room
        else:
            self.waiting.withdraw(key)
        if attempt.claim is None:
            self.claims.note_change()  # demand has changed, and fair shares with it

    def withdraw(self, key: JobKey) -> None:
        self.waiting.withdraw(key)
        self.backfill.served(key)
        self.claims.note_change()

    def next_attempt(self, now_ns: int) -> Attempt | None:
        """The job to try next. It goes on waiting until `record_result`, `add` or `withdraw` says otherwise."""
        if self.backfill.lapse_ns <= now_ns:
            self.backfill.lapse(now_ns)
        if self.waiting.newly_freed and (reservation := self.backfill.reservation):
            if not reservation.has_mattered:
                self.backfill.release()  # another job may be first by now
            else:
                self.waiting.retry(reservation.job)  # its bucket does not count the reserved room
        self.tree.weigh_past(now_ns)
        heads = self.waiting.heads(self.backfill.reservation, now_ns)
        if not heads:
            claimant = self.claims.take_next(now_ns) if self.claims.next_ns <= now_ns else None
            return Attempt(*claimant) if claimant else None
        first = heads[0] if len(heads) == 1 else min(heads, key=lambda head: head.sort_key)
        if first.sort_key < FIRST_BATCH_KEY:
            return Attempt(first.job)
        if self.backfill.reservation is None and self.waiting.has_blocked and not self._is_hopeless(heads):
            self.backfill.consider(heads, now_ns)
        ranking = None
        if len(heads) > 1:
            by_leaf = {self.tree.account_for(head.jobs.queue): head for head in heads}
            ranking = QueueRanking(self.tree, {leaf: (head.unit, head.sort_key) for leaf, head in by_leaf.items()})
            first = by_leaf[ranking.winner]
        if first.jobs.owners.weigh_past(now_ns):  # only for the queue whose turn it is, since it looks at each owner
            first.jobs.note_owners(None)
            if self.waiting.head(first.jobs) != first:
                return self.next_attempt(now_ns)
        return Attempt(first.job, self._stride(first, heads, ranking))

    def _is_hopeless(self, heads: Sequence[Head]) -> bool:
        """Whether the only head is too large for any node's free room, and so is about to pass nobody."""
        job = self._state.job(heads[0].job) if len(heads) == 1 and heads[0].bucket.row < 0 else None
        if job is None or len(job.groups) > 1 or self._state.job_scope(job.key).allocations:
            return False
        table, size = self.nodes.table, job.groups[0].size
        table.refresh()
        if self._state.settings.preempt_batch:
            return False
        if self._last_hopeless != (question := (size.cpu, size.memory_mb, table.loaded.now)):
            has_room = (table.cpu >= size.cpu) & (table.memory_mb >= size.memory_mb) & table.accepting
            if has_room.any():
                return False
            self._last_hopeless = question
        return True

    def place(
        self, job: Job, reconciled: ReconcileResult, attempt: Attempt, *, now_ns: int, rng: Random
    ) -> AttemptResult:
        has_own_room = attempt.claim is not None or self._own_reservation(job.key) is not None
        reservation = None if has_own_room or job.type != "batch" else self.backfill.reservation
        return place_job(
            lambda: ProposedPlan(self.nodes, rng, reservation, now_ns, attempt.claim),
            job,
            reconciled,
            AdmissionLimits(self._state, self.tree, job, reconciled),
            limit=attempt.allocations,
            known_failure=None if has_own_room else partial(self.waiting.known_failure, job),
        )

    def probe(self, job: Job, reconciled: ReconcileResult, *, now_ns: int, rng: Random) -> list[Shortfall]:
        """Why the job's next allocations would find no node, if no limit stood in their way."""
        limits = AdmissionLimits(self._state, self.tree, job, reconciled)
        limits.binding = False
        reservation = None if self._own_reservation(job.key) or job.type != "batch" else self.backfill.reservation
        begin = partial(ProposedPlan, self.nodes, rng, reservation, now_ns)
        singly = (ReconcileResult(stops=reconciled.stops, requests=[request]) for request in reconciled.requests)
        found = AttemptResult()
        for part in [reconciled] if job.gang else islice(singly, REQUESTS_PROBED):
            for why in place_job(begin, job, part, limits, limit=1).shortfalls.values():
                found.fall_short(next(request for request in part.requests if request.group.name == why.group), why)
        return list(found.shortfalls.values())

    def queue_usage(self, now_ns: int, unevaluated: UnevaluatedJobs | None = None) -> list[QueueUsage]:
        self.tree.weigh_past(now_ns)
        queues = self.waiting.queues.items()
        backlogs = {
            name: Backlog(each.wanted, each.missing, len(each.waiters) + each.rows)
            for name, each in queues
            if each.waiters
        }
        if unevaluated:
            backlogs = unevaluated.added_to(backlogs, self.tree, self.waiting)
        return queue_usage(self.tree, backlogs)

    def _own_reservation(self, key: JobKey) -> Reservation | None:
        reservation = self.backfill.reservation
        return reservation if reservation and reservation.job == key else None

    def _regroup_children(self, parent: Job) -> None:
        """The parent has just been given a limit, which the buckets of its waiting children know nothing of."""
        children = self._state.job_scope(parent.key).children
        for child_id in children.ids if children else ():
            self.waiting.retry((parent.namespace, child_id))

    def _stride(self, head: Head, heads: Sequence[Head], ranking: QueueRanking | None) -> int:
        """How many allocations the job may place before another queue or another owner should go."""
        owners = head.jobs.owners
        job = self._state.job(head.job) if ranking or len(owners) > 1 else None
        if job is None or job.gang or sum(each.count for each in job.groups) + self._state.runs.behind(job.key) <= 1:
            return NEVER
        stride, is_mixed = NEVER, len(job.groups) > 1 and len({group.size for group in job.groups}) > 1
        if ranking:
            stride = ranking.stride() + (0 if is_mixed else self._head_start(ranking, head, heads))
        headroom = self.waiting.headroom(self.tree.account_for(head.jobs.queue))
        if stride > 1 and len(owners) > 1 and (rival := head.jobs.rival_rank(head.bucket, headroom)) is not None:
            room = self._free_share(head) / (self.tree.share(head.unit) or 1) if not is_mixed else 0
            part = int(room * (ranking.weight_fraction() if ranking else 1) / 2 / len(owners))
            stride = min(stride, owners.times_until(job.owner, head.unit, rival) + (part if part >= LONG_STRIDE else 0))
        return min(stride, min(group.count for group in job.groups) or 1) if is_mixed and stride < NEVER else stride

    def _head_start(self, ranking: QueueRanking, head: Head, heads: Sequence[Head]) -> int:
        """Allocations beyond the stride: while there is room for every queue, the winner may take half its part."""
        part = ranking.weight_fraction() / 2 / (self.tree.share(head.unit) or 1)
        room = self._free_share(head)
        for other in heads:
            if part * room < LONG_STRIDE:
                return 0
            room = min(room, self._free_share(other))
        return int(part * room)

    def _free_share(self, head: Head) -> float:
        job = self._state.job(head.job)
        if job is None or job.gang:
            return 0
        sched_key = scheduling_key_of(job, job.groups[0])
        fitting = int(self.nodes.capacity(sched_key, self.nodes.fitting(sched_key), 1 << 30).sum())
        allowed = times_within(self.tree.account_for(head.jobs.queue).headroom, head.unit)
        return self.tree.share(head.unit) * min(fitting, allowed)

    def _unit(self, job: Job, left: Sequence[PlacementRequest]) -> Vector:
        if not job.gang:
            size: Size = (left[0].group if left else job.groups[0]).size
            return self.tree.charge(size)
        unit = ZERO
        for group in job.groups:
            unit = plus(unit, self.tree.charge(group.size), group.count)
        return unit

    def _note_freed_room(self, effects: Effects) -> bool:
        """Tell the waiting room where room was freed. Returns whether any of it was a service's."""
        for _, node in effects.nodes:
            if node:
                self.waiting.room_freed(node.id)
        preempting, services_left = any(self._state.settings.preempting), False
        for before, after in effects.allocations:
            if before is None or before.ended:
                continue
            if after is None or after.ended:
                self.waiting.room_freed(before.node_id)
                services_left |= not before.job.runs_to_completion
            elif preempting and (after.live != before.live or after.job.priority < before.job.priority):
                self.waiting.room_freed(before.node_id)  # for work that may preempt, this is as good as room
            elif after.job is not before.job and _is_charged_otherwise(before.job, after.job):
                self.waiting.room_freed(before.node_id)  # what a limit held back may now start
        return services_left


def _is_charged_otherwise(old: Job, new: Job) -> bool:
    return (old.owner, old.is_firm) != (new.owner, new.is_firm)
