"""The one placer. It serves all that is wanted, new or long waiting, in one order.

Forced work goes first, then services and system jobs by priority, and then batch work: of the queue that is furthest
under its share, by priority and arrival.
"""

from collections.abc import Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from steppe.model.base import NEVER
from steppe.model.evaluation import Shortfall
from steppe.model.group import Size
from steppe.model.job import Job, JobKey
from steppe.scheduler.ask import ask_of
from steppe.scheduler.nodedb.database import NodeDatabase
from steppe.scheduler.order.claims import Claims
from steppe.scheduler.order.holding import Holding
from steppe.scheduler.order.lines import FIRST_BATCH_TURN
from steppe.scheduler.order.waiting import Head, WaitingRoom
from steppe.scheduler.place.attempt import attempt
from steppe.scheduler.place.result import Attempt
from steppe.scheduler.place.terms import Terms
from steppe.scheduler.place.trial import Trial
from steppe.scheduler.queues.claim import Claim
from steppe.scheduler.queues.contest import Contest
from steppe.scheduler.queues.standing import Backlog, Standing, recorded_backlog, standings
from steppe.scheduler.queues.tree import ZERO, QueueTree, Vector, plus, times_within
from steppe.scheduler.reconcile.outcome import Outcome
from steppe.scheduler.want import Want
from steppe.state.effects import Effects
from steppe.state.state import State

WANTS_PROBED = 64
LONG_STRIDE = 32  # allocations; a shorter one is not worth working out


class Turn(NamedTuple):
    job: JobKey
    allocations: int = NEVER  # at most, before another job should go
    claim: Claim | None = None


class Placer:
    def __init__(self, state: State) -> None:
        self._state = state
        self.nodes = NodeDatabase(state)
        self.tree = QueueTree(state)
        self.waiting = WaitingRoom(self.nodes.table, self.tree)
        self.holding = Holding(self.nodes, self.tree, self.waiting)
        self._claims = Claims(state, self.tree, self.waiting)

    def follow(self, effects: Effects) -> None:
        if effects.node_scopes:
            self.nodes.follow(effects)
        if effects.queue_scopes or effects.nodes or effects.queues or effects.namespaces:
            self.tree.follow(effects)
        if not len(self.waiting):
            return
        self.holding.follow(effects, self._note_freed_room(effects))
        self.waiting.jobs_changed(effects.job_scopes)
        if effects.queues:
            self.waiting.rouse_all()
        if effects.queue_scopes or effects.nodes or effects.queues or effects.settings:
            self._claims.note_change()

    @property
    def next_ns(self) -> int:
        return 0 if self.waiting.has_work else min(self.holding.lapse_ns, self._claims.next_ns)

    def add(self, key: JobKey, turn: int, left: Sequence[Want] = ()) -> None:
        """Have the job tried when its turn comes."""
        job = self._state.job(key)
        queue, unit = (job.queue_name, self._unit(job, left)) if job else (key[0], ZERO)
        self.holding.yield_to(key, queue, turn, unit)
        self.waiting.add(key, queue, turn, unit, recorded_backlog(self._state, self.tree, key))

    def settle(self, key: JobKey, turn: int, tried: Attempt) -> None:
        """After its turn: it goes on later, waits, or is done."""
        self.waiting.room_taken(tried.placed)
        if tried.placed or not tried.left:
            self.holding.served(key)
            self._claims.served(key)
        if tried.cut_short:
            self.add(key, turn, tried.left)
        elif tried.left:
            queue, missing = self._state.jobs[key].job.queue_name, sum(want.count for want in tried.left)
            self.waiting.park(key, queue, turn, tried.misses, missing)
            hold = self.holding.hold
            if hold and hold.job == key and (hold.is_ready or not any(miss.lacks_room for miss in tried.misses)):
                self.holding.release()
            self._claims.note_change()
        else:
            self.waiting.withdraw(key)

    def withdraw(self, key: JobKey) -> None:
        self.waiting.withdraw(key)
        self.holding.served(key)

    def next_turn(self, now_ns: int) -> Turn | None:
        """The job keeps its ticket until it is settled, added again or withdrawn."""
        if self.holding.lapse_ns <= now_ns:
            self.holding.lapse(now_ns)
        if self.waiting.newly_freed and (hold := self.holding.hold):
            if not hold.has_mattered:
                self.holding.release()  # another job may be first by now
            elif found := self.waiting.ticket(hold.job):
                lines, ticket = found
                self.waiting.add(hold.job, lines.queue, ticket.turn, ticket.unit, ticket.backlog)
        heads = self.waiting.heads(self.holding.hold, now_ns)
        if not heads:
            claimant = self._claims.take_next(now_ns) if self._claims.next_ns <= now_ns else None
            return Turn(*claimant) if claimant else None
        first = heads[0] if len(heads) == 1 else min(heads, key=lambda head: head.turn)
        if first.turn < FIRST_BATCH_TURN:
            return Turn(first.job)
        if self.holding.hold is None and len(self.waiting) > 1:
            self.holding.consider(heads, now_ns)
        return Turn(first.job) if len(heads) == 1 else self._contested(heads)

    def attempt(self, job: Job, outcome: Outcome, turn: Turn, *, now_ns: int, rng: Random) -> Attempt:
        hold = self.holding.hold
        exempt = job.type != "batch" or turn.claim is not None or (hold is not None and hold.job == job.key)
        has_own_chance = turn.claim is not None or (exempt and job.type == "batch")
        return attempt(
            lambda: Trial(self.nodes, rng, None if exempt else hold, now_ns, turn.claim),
            job,
            outcome,
            Terms(self._state, self.tree, job, outcome),
            limit=turn.allocations,
            known_miss=None if has_own_chance else partial(self.waiting.known_miss, job.queue_name),
        )

    def probe(self, job: Job, outcome: Outcome, *, now_ns: int, rng: Random) -> list[Shortfall]:
        """Why its next allocations would find no node, if nothing else stood in their way."""
        hold, terms = self.holding.hold, Terms(self._state, self.tree, job, outcome)
        terms.binding = False
        begin = partial(Trial, self.nodes, rng, hold if hold and job.type == "batch" and hold.job != job.key else None)
        parts = [outcome] if job.gang else [Outcome(stops=outcome.stops, wants=[want]) for want in outcome.wants]
        found = Attempt()
        for part in parts[:WANTS_PROBED]:
            for why in attempt(partial(begin, now_ns), job, part, terms, limit=1).shortfalls.values():
                found.fall_short(next(want for want in part.wants if want.group.name == why.group), why)
        return list(found.shortfalls.values())

    def standings(self) -> list[Standing]:
        queues = self.waiting.queues.items()
        backlogs = {
            name: Backlog(each.wanted, each.missing, len(each.tickets)) for name, each in queues if each.tickets
        }
        return standings(self.tree, backlogs)

    def _contested(self, heads: Sequence[Head]) -> Turn:
        by_leaf = {self.tree.account_for(head.lines.queue): head for head in heads}
        contest = Contest(self.tree, {leaf: (head.unit, head.turn) for leaf, head in by_leaf.items()})
        head = by_leaf[contest.winner]
        job = self._state.job(head.job)
        if job is None or job.gang or sum(group.count for group in job.groups) <= 1:
            return Turn(head.job)
        if len(job.groups) > 1 and len({group.size for group in job.groups}) > 1:
            return Turn(head.job, min(contest.stride(), min(group.count for group in job.groups) or 1))
        return Turn(head.job, contest.stride() + self._head_start(contest, head, heads))

    def _head_start(self, contest: Contest, head: Head, heads: Sequence[Head]) -> int:
        """While there is room for all, strict turns would only be slow. It can safely take half of its part."""
        part = contest.weight_fraction() / 2 / (self.tree.share(head.unit) or 1)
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
        ask = ask_of(job, job.groups[0])
        fitting = int(self.nodes.capacity(ask, self.nodes.fitting(ask), 1 << 30).sum())
        allowed = times_within(self.tree.account_for(head.lines.queue).headroom, head.unit)
        return self.tree.share(head.unit) * min(fitting, allowed)

    def _unit(self, job: Job, left: Sequence[Want]) -> Vector:
        if not job.gang:
            size: Size = (left[0].group if left else job.groups[0]).size
            return self.tree.charge(size)
        unit = ZERO
        for group in job.groups:
            unit = plus(unit, self.tree.charge(group.size), group.count)
        return unit

    def _note_freed_room(self, effects: Effects) -> bool:
        """Returns whether any was a service's."""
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
        return services_left
