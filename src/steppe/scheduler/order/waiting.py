"""All the work that wants room, queue by queue, and which of it is worth trying."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from steppe.model.evaluation import Shortfall
from steppe.model.job import MAX_PRIORITY, JobKey
from steppe.scheduler.ask import Ask, Bundle
from steppe.scheduler.nodedb.hold import Hold
from steppe.scheduler.nodedb.table import NodeTable
from steppe.scheduler.order.lines import Line, Lines, Ticket
from steppe.scheduler.order.vacancy import Vacancy
from steppe.scheduler.place.preemption import least_evicting_priority
from steppe.scheduler.place.result import Miss
from steppe.scheduler.queues.standing import Backlog
from steppe.scheduler.queues.tree import ZERO, QueueTree, Vector, plus


class Head(NamedTuple):
    """The first ticket of a line."""

    turn: int
    job: JobKey
    unit: Vector
    lines: Lines
    line: Line


def head_of(lines: Lines, line: Line) -> Head:
    turn, _, job = line.heap[0]
    return Head(turn, job, lines.tickets[job].unit, lines, line)


@lru_cache(maxsize=1024)
def _shared(unit: Vector, wanted: Vector, missing: int) -> tuple[Vector, Backlog]:
    """A deep backlog has few sizes, and its tickets need not each have a copy."""
    return unit, Backlog(wanted, missing, 1)


class WaitingRoom:
    def __init__(self, table: NodeTable, tree: QueueTree) -> None:
        self._table, self._tree = table, tree
        self.queues: dict[str, Lines] = {}
        self._homes: dict[JobKey, Lines] = {}
        self._active: dict[Lines, None] = {}  # those that may have something to try
        self._shut: dict[JobKey, dict[Line, Lines]] = {}  # by the job whose next change opens them
        self._freed: set[str] = set()  # since the last time that nothing was left to try
        self.newly_freed = False
        self._has_failed = False
        self._placed = 0  # since the last review

    def __len__(self) -> int:
        return len(self._homes)

    @property
    def has_work(self) -> bool:
        return bool(self._active) or self.newly_freed

    def ticket(self, job: JobKey) -> tuple[Lines, Ticket] | None:
        lines = self._homes.get(job)
        return (lines, lines.tickets[job]) if lines else None

    def turns(self, queue: str) -> dict[JobKey, int]:
        """Of the queue's jobs, but for those that wait for other jobs rather than for room."""
        tickets = self.queues[queue].tickets if queue in self.queues else {}
        return {
            job: each.turn for job, each in tickets.items() if each.backlog.amounts != ZERO or not each.backlog.jobs
        }

    def wanted_by(self, job: JobKey) -> list[tuple[Bundle, int]]:
        """What it last failed to place, and how many times over."""
        found = self.ticket(job)
        if found is None:
            return []
        bundles = [line.miss.bundle for line in found[1].lines if line.miss]
        return [(each, 1 if each.is_gang else -(-found[1].backlog.allocations // len(bundles))) for each in bundles]

    def add(self, job: JobKey, queue: str, turn: int, unit: Vector, backlog: Backlog) -> None:
        """Have it tried when its turn comes, in place of any ticket that the job had."""
        lines = self._move(job, queue)
        lines.issue(job, turn, unit, backlog, (lines.untried,))
        self._active[lines] = None

    def park(self, job: JobKey, queue: str, turn: int, misses: Sequence[Miss], missing: int) -> None:
        """It has just been tried, so each ask that failed can sleep."""
        lines, charge = self._move(job, queue), self._tree.charge
        joined: dict[Line, None] = {}
        wanted = ZERO
        for miss in misses:
            unit = charge(miss.bundle.size)
            key = (miss.key, miss.governor) if miss.general else (miss.key, job)
            line = lines.line_for(key, miss, unit, self._table.described.now)
            joined[line] = None
            if miss.shut_until:
                self._shut.setdefault(miss.shut_until, {})[line] = lines
            wanted = plus(wanted, unit, miss.times)
            self._has_failed |= miss.lacks_room and bool(self._active)
        lines.issue(job, turn, *_shared(charge(misses[0].bundle.size), wanted, missing), tuple(joined))

    def withdraw(self, job: JobKey) -> None:
        if lines := self._homes.pop(job, None):
            lines.withdraw(job)

    def room_taken(self, allocations: int) -> None:
        self._placed += allocations

    def room_freed(self, node_id: str) -> None:
        """Or anything else about the node changed that could let more fit."""
        if self._homes:
            self._freed.add(node_id)
            self.newly_freed = True

    def jobs_changed(self, jobs: Iterable[JobKey]) -> None:
        if self._shut:
            for job in self._shut.keys() & jobs:
                for line, lines in self._shut.pop(job).items():
                    if line.length:
                        lines.rouse(line)
                        self._active[lines] = None

    def rouse_all(self) -> None:
        for lines in self._parked():
            lines.rouse_all()
            self._active[lines] = None

    def known_miss(self, queue: str, ask: Ask) -> Shortfall | None:
        lines = self.queues.get(queue)
        line = lines.by_key.get((ask, None)) if lines else None
        if lines is None or line is None or line.miss is None or self.newly_freed or not lines.is_asleep(line):
            return None
        return line.miss.why if line.miss.lacks_room and line.missed_at == self._table.described.now else None

    def heads(self, hold: Hold | None, now_ns: int) -> list[Head]:
        """Each queue's first job that is worth trying."""
        may_be_used_up = self._has_failed or 0 < len(self._freed) <= self._placed
        if self.newly_freed or (may_be_used_up and any(lines.by_key for lines in self._active)):
            self._review(hold, now_ns)
            self._placed = 0
        self._has_failed = False
        heads, any_awake = [], False
        for lines in list(self._active):
            line = lines.untried if lines.untried.length else None
            if lines.may_be_awake and lines.by_key:
                account = self._tree.account_for(lines.queue)
                if not account.paused_by and (awake := lines.first_awake(account.headroom)):
                    line, any_awake = line if line and line.heap[0] < awake.heap[0] else awake, True
            if line:
                heads.append(head_of(lines, line))
            else:
                del self._active[lines]
        if self._freed and not any_awake:
            self._freed.clear()
            for lines in self._parked():
                lines.forget_freed()
        return heads

    def sleeping_heads(self, awake: Mapping[Lines, Head]) -> Iterator[Head]:
        """Each queue's first job that lacks only room and that room could be held for, unless it is behind `awake`."""
        for lines in self._parked():
            if (rival := awake.get(lines)) and rival.line is lines.foremost:
                continue
            account = self._tree.account_for(lines.queue)
            if not account.paused_by and (line := lines.first_holdable(account.headroom)):
                head = head_of(lines, line)
                if rival is None or head.turn < rival.turn:
                    yield head

    def _review(self, hold: Hold | None, now_ns: int) -> None:
        table = self._table
        rows = np.array([row for each in self._freed if (row := table.row_of.get(each)) is not None], np.intp)
        if not (self.newly_freed or any(lines.may_be_awake for lines in self._active)):
            return
        freed, anywhere = Vacancy(table, rows, hold, now_ns), None
        if self.newly_freed:
            self.newly_freed = False
            for lines in self._parked():
                lines.wake(freed, self._evicting_priority(lines))
                if lines.may_be_awake:
                    self._active[lines] = None
            return
        for lines in self._active:
            if lines.narrow(freed, self._evicting_priority(lines)):
                anywhere = anywhere or Vacancy(table, np.flatnonzero(table.accepting), hold, now_ns)
                lines.narrow_by_all(anywhere, self._evicting_priority(lines))

    def _evicting_priority(self, lines: Lines) -> int:
        state = self._table.state
        return least_evicting_priority(state, lines.queue) if state.settings.preempt_batch else MAX_PRIORITY + 1

    def _parked(self) -> list[Lines]:
        return [lines for lines in self.queues.values() if lines.by_key]

    def _move(self, job: JobKey, queue: str) -> Lines:
        lines = self.queues.get(queue) or self.queues.setdefault(queue, Lines(queue))
        if self._homes.get(job, lines) is not lines:
            self.withdraw(job)
        self._homes[job] = lines
        return lines
