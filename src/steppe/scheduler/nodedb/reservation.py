"""Room that is reserved for the first blocked job, so that smaller jobs cannot starve it."""

from operator import add

import numpy as np

from steppe.model.allocation import Allocation
from steppe.model.base import NEVER
from steppe.model.job import JobKey
from steppe.scheduler.nodedb.columns import Ints, Rows
from steppe.scheduler.nodedb.table import NodeTable, times_fitting
from steppe.scheduler.scheduling_key import SchedulingKey
from steppe.state.room import cpu_taken


def release_ns(allocation: Allocation) -> int:
    """When the allocation's room should be free, by its run limit."""
    if not allocation.job.runs_to_completion:
        return NEVER
    if not allocation.live:
        return allocation.modify_time_ns
    limit_ns = allocation.group.max_run_duration_ns
    return allocation.create_time_ns + limit_ns if limit_ns else NEVER


class Reservation:
    """Batch work that will have ended by `start_ns` may use any free room. The rest must leave enough for then."""

    def __init__(self, table: NodeTable, job: JobKey, rows: Rows, needs: Ints, start_ns: int) -> None:
        self.job, self.rows, self.start_ns = job, rows, start_ns  # NEVER if the start cannot be foreseen
        self.positions = {table.nodes[row].id: position for position, row in enumerate(rows.tolist())}
        self.has_mattered = False  # whether it has kept any job from its nodes
        self._table, self._needs = table, needs
        self._by_row = np.full(len(table.accepting) + 1, -1)  # the last is for the rows that the table gains
        self._by_row[rows] = np.arange(len(rows))
        self._returning = np.zeros_like(needs)  # the room that running work gives back by the start
        for node_id in self.positions:
            self.recount(node_id)

    def longest_run_ns(self, now_ns: int) -> int:
        """The longest run limit with which work may use the reserved room."""
        return 0 if self.start_ns == NEVER else max(0, self.start_ns - now_ns)

    def binds(self, sched_key: SchedulingKey, now_ns: int) -> bool:
        return not 0 < sched_key.run_ns <= self.longest_run_ns(now_ns)

    def position_of_row(self, rows: Rows) -> Ints:
        """Each one's position among the reserved nodes, or -1."""
        positions: Ints = self._by_row.take(rows, mode="clip")
        return positions

    def spare(self) -> Ints:
        """On each of its nodes, what can be given to work that would still be there at the start."""
        free = self._table.free(self.rows)
        return np.maximum(0, np.minimum(free, free + self._returning - self._needs))

    def times(self, sched_key: SchedulingKey) -> Ints:
        return times_fitting(self.spare(), self._table.needs(sched_key.size, self.rows))

    @property
    def is_ready(self) -> bool:
        return bool((self._table.free(self.rows) >= self._needs).all())

    def recount(self, node_id: str) -> bool:
        """Follow a change to one of the reserved nodes. False if the room will no longer be there."""
        table, position = self._table, self.positions[node_id]
        row = self.rows[position : position + 1]
        if node_id not in table.row_of or not table.accepting[row[0]]:
            return False
        table.refresh()
        if self.start_ns == NEVER:
            return bool((table.obtainable(row) >= self._needs[position]).all())
        leaving = [each for each in table.state.allocations_holding(node_id) if release_ns(each) <= self.start_ns]
        machine, load, returning = table.nodes[row[0]].fingerprint, table.load(node_id), [0, 0, 0, 0]
        for size in (each.group.size for each in leaving):
            amounts = (cpu_taken(machine, load, size), size.memory_mb, size.disk_mb, size.gpu)
            returning = list(map(add, returning, amounts))
        self._returning[position] = returning
        return bool((table.free(row) + self._returning[position] >= self._needs[position]).all())
