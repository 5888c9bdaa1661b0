"""All the work that wants room, and who is next.

Work that found no room is parked under the ask that failed, and that ask sleeps. Freed room wakes only the asks that
it is large enough for, in one vector comparison however many there are. The first in order among them is served, and as
soon as one fails, those too large for what is left of that room go back to sleep untried.
"""

import heapq
from collections.abc import Hashable, Sequence
from itertools import count

import msgspec
import numpy as np

from steppe.model.evaluation import Evaluation, Shortfall
from steppe.model.job import MAX_PRIORITY, JobKey
from steppe.scheduler.ask import Ask
from steppe.scheduler.nodedb.columns import Ints, Mask, grown
from steppe.scheduler.nodedb.table import NodeTable
from steppe.scheduler.place.attempt import Miss

ASLEEP = np.iinfo(np.int64).max
ANY_ROOM = (np.iinfo(np.int64).min,) * 3


def turn_of(evaluation: Evaluation) -> int:
    """Lowest first: forced work, latest first; then services and system jobs, then batch; by priority and arrival."""
    if evaluation.forced:
        return -evaluation.forced
    is_batch = evaluation.job_type == "batch"
    return (is_batch * 128 + MAX_PRIORITY - evaluation.priority) << 48 | evaluation.arrival


class _Ticket(msgspec.Struct, gc=False):
    serial: int
    lines: "list[_Line]"


class _Line(msgspec.Struct, eq=False, gc=False):
    """Tickets for one ask. One that was withdrawn stays in the heap until it comes to the top."""

    key: Hashable
    row: int
    heap: list[tuple[int, int, JobKey]] = []
    length: int = 0
    why: Shortfall | None = None
    why_as_of: int = 0


class WaitingRoom:
    def __init__(self, table: NodeTable) -> None:
        self.table = table
        self._tickets: dict[JobKey, _Ticket] = {}
        self._serials = count()
        self._untried = _Line(None, -1)
        self._lines: dict[Hashable, _Line] = {}
        self._line_of_row: list[_Line | None] = []
        self._spare_rows: list[int] = []
        self._turns: Ints = np.zeros(0, np.int64)  # of each awake line's first ticket
        self._needs: list[Ints] = [np.zeros(0, np.int64) for _ in range(3)]
        self._heads: Ints = np.zeros(0, np.int64)  # of each line's first ticket, awake or not
        self._any_awake = False
        self._freed: set[str] = set()  # since the last time that every line slept
        self._newly_freed = False

    def __len__(self) -> int:
        return len(self._tickets)

    @property
    def has_work(self) -> bool:
        return self._untried.length > 0 or self._any_awake or self._newly_freed

    def add(self, job: JobKey, turn: int) -> None:
        """Have it tried when its turn comes, in place of any ticket that the job had."""
        self._issue(job, turn, [self._untried])

    def park(self, job: JobKey, turn: int, misses: Sequence[Miss]) -> None:
        """It has just been tried, so each ask that failed can sleep."""
        lines = list({line.row: line for line in (self._line_for(job, miss) for miss in misses)}.values())
        self._issue(job, turn, lines)
        for line in lines:
            self._turns[line.row] = ASLEEP
        if self._any_awake and not self._newly_freed:
            self._turns[~self._fit_freed_room()] = ASLEEP

    def withdraw(self, job: JobKey) -> None:
        if ticket := self._tickets.pop(job, None):
            for line in ticket.lines:
                line.length -= 1
                self._tidy(line)

    def room_freed(self, node_id: str) -> None:
        """Or anything else about the node changed that could let more fit."""
        if self._lines:
            self._freed.add(node_id)
            self._newly_freed = True

    def take_next(self) -> JobKey | None:
        if self._newly_freed:
            self._newly_freed = False
            self._turns = np.where(self._fit_freed_room(), self._heads, self._turns)
            self._any_awake = True
        line: _Line | None = self._untried if self._untried.length else None
        if self._any_awake:
            row = int(self._turns.argmin())
            if self._turns[row] == ASLEEP:
                self._any_awake = False
                self._freed.clear()
            elif line is None or self._turns[row] <= line.heap[0][0]:
                line = self._line_of_row[row]
        if line is None:
            return None
        job = line.heap[0][2]
        self.withdraw(job)
        return job

    def known_miss(self, ask: Ask) -> Shortfall | None:
        line = self._lines.get(ask)
        if line is None or self._newly_freed or self._turns[line.row] != ASLEEP:
            return None
        return line.why if line.why_as_of == self.table.described.now else None

    def _issue(self, job: JobKey, turn: int, lines: list[_Line]) -> None:
        earlier = self._tickets.get(job)
        ticket = self._tickets[job] = _Ticket(next(self._serials), lines)
        for line in lines:
            heapq.heappush(line.heap, (turn, ticket.serial, job))
            line.length += 1
        for line in earlier.lines if earlier else ():
            line.length -= 1
        for line in (*lines, *(earlier.lines if earlier else ())):
            self._tidy(line)

    def _line_for(self, job: JobKey, miss: Miss) -> _Line:
        ask = miss.ask
        key = ask if miss.general else (job, ask)
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = _Line(key, self._new_row())
            self._line_of_row[line.row] = line
        # Work that can evict, or reuse its own room, or that its own allocations hold back may need less than its size.
        by_size = miss.general and not ask.may_preempt(self.table.state.settings)
        needs = (ask.size.cpu, ask.size.memory_mb, ask.size.disk_mb) if by_size else ANY_ROOM
        for column, need in zip(self._needs, needs, strict=True):
            column[line.row] = need
        line.why, line.why_as_of = miss.why, self.table.described.now
        return line

    def _tidy(self, line: _Line) -> None:
        """Bring a valid ticket to the top, or give up the line if it has none."""
        heap = line.heap
        if len(heap) > 2 * line.length + 64:
            heap[:] = filter(self._is_valid, heap)
            heapq.heapify(heap)
        while heap and not self._is_valid(heap[0]):
            heapq.heappop(heap)
        if line is self._untried:
            return
        head = self._heads[line.row] = heap[0][0] if heap else ASLEEP
        if self._turns[line.row] != ASLEEP:
            self._turns[line.row] = head
        if not heap and self._lines.get(line.key) is line:
            del self._lines[line.key]
            self._line_of_row[line.row] = None
            self._spare_rows.append(line.row)

    def _is_valid(self, entry: tuple[int, int, JobKey]) -> bool:
        ticket = self._tickets.get(entry[2])
        return ticket is not None and ticket.serial == entry[1]

    def _fit_freed_room(self) -> Mask:
        table = self.table
        table.refresh()
        rows = np.array([row for each in self._freed if (row := table.row_of.get(each)) is not None], np.intp)
        rows = rows[table.accepting[rows]]
        fits = np.ones(len(self._turns), np.bool_)
        for needs, free in zip(self._needs, (table.cpu, table.memory_mb, table.disk_mb), strict=True):
            fits &= needs <= free[rows].max(initial=-1)
        return fits

    def _new_row(self) -> int:
        if self._spare_rows:
            return self._spare_rows.pop()
        self._line_of_row.append(None)
        if len(self._line_of_row) > len(self._turns):
            size = 2 * len(self._line_of_row)
            self._turns, self._heads = grown(self._turns, size, ASLEEP), grown(self._heads, size, ASLEEP)
            self._needs = [grown(column, size) for column in self._needs]
        return len(self._line_of_row) - 1
