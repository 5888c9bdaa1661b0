"""What some nodes' free room could take, asked of many sizes at once. A size is CPU, memory, disk and GPUs."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from operator import le

import numpy as np

from steppe.model.base import NEVER
from steppe.model.node import Node
from steppe.scheduler.nodedb.columns import Ints, Mask, Rows
from steppe.scheduler.nodedb.reservation import Reservation
from steppe.scheduler.nodedb.table import NodeTable
from steppe.state.room import Load

_FEW_NODES = 4  # to compare each with every size costs less than to sort them
_FEW_SIZES = 24  # to compare them one by one costs less than a vector comparison


class Frontier:
    """Never refuses a size that fits. Of more than a few nodes it is exact only in CPU, memory and having a GPU."""

    def __init__(self, free: Ints, total: Callable[[], Ints]) -> None:
        self._free, self._total = free, total
        self._few: list[list[int]] | None = free.tolist() if 0 < len(free) <= _FEW_NODES else None
        self.most: list[int] = (
            list(map(max, *self._few, self._few[0])) if self._few else free.max(0, initial=-1).tolist()
        )

    def admits(self, sizes: Ints) -> Mask:
        """Each column is a size."""
        if len(self._free) == 1:
            admitted: Mask = np.logical_and.reduce(sizes <= self._free.T)
        elif self._few is not None:
            admitted = np.logical_or.reduce(np.logical_and.reduce(sizes <= self._free[:, :, None], 1))
        else:
            cpu, memory_mb, disk_mb, gpu = sizes
            most_memory = np.where(gpu > 0, self._with_gpus.most_memory(cpu), self._all.most_memory(cpu))
            admitted = (memory_mb <= most_memory) & (disk_mb <= self.most[2]) & (gpu <= self.most[3])
        return admitted

    def may_take_any(self, sizes: Collection[tuple[int, ...]]) -> bool:
        """False only if it takes none. It is a shortcut, which gives up where the answer would be dear."""
        if self._few is None or len(sizes) > _FEW_SIZES:
            return True
        for free_cpu, free_memory_mb, free_disk_mb, free_gpu in self._few:
            for cpu, memory_mb, disk_mb, gpu in sizes:
                if cpu <= free_cpu and gpu <= free_gpu and memory_mb <= free_memory_mb and disk_mb <= free_disk_mb:
                    return True
        return False

    def takes(self, size: Sequence[int]) -> bool:
        cpu, memory_mb, disk_mb, gpu = self.most
        if size[0] > cpu or size[1] > memory_mb or size[2] > disk_mb or size[3] > gpu:
            return False
        if self._few is None:
            return bool(size[1] <= (self._with_gpus if size[3] > 0 else self._all).most_memory(size[0]))
        return len(self._few) == 1 or any(all(map(le, size, each)) for each in self._few)

    @cached_property
    def total(self) -> Ints:
        """The whole cluster's free CPU and memory, for gangs."""
        return self._total()

    @cached_property
    def _all(self) -> "_Staircase":
        return _Staircase(self._free)

    @cached_property
    def _with_gpus(self) -> "_Staircase":
        return _Staircase(self._free[self._free[:, 3] > 0])


class _Staircase:
    def __init__(self, free: Ints) -> None:
        order = np.argsort(free[:, 0])
        self._cpu = free[order, 0]
        self._memory = np.append(np.maximum.accumulate(free[order[::-1], 1])[::-1], -1)

    def most_memory(self, cpu: Ints | int) -> Ints:
        """On any node that has so much CPU free."""
        most: Ints = self._memory[self._cpu.searchsorted(cpu)]
        return most


class FreeCapacity:
    """Good until the table changes."""

    def __init__(self, table: NodeTable, rows: Rows, reservation: Reservation | None, now_ns: int) -> None:
        table.refresh()
        rows = rows[table.accepting[rows]]
        free = table.free(rows)
        if table.has_devices:
            free[:, 3] = table.by_devices("idle GPUs", _idle_gpus)[rows]
        self.reservation = reservation
        self.for_short_work = self.for_long_work = Frontier(free, partial(_total, table, None))
        self.longest_run_ns = NEVER
        self.is_reserved = False  # whether any of these nodes is
        if reservation:
            positions = reservation.position_of_row(rows)
            if np.count_nonzero(is_held := positions >= 0):
                free, self.is_reserved = np.where(is_held[:, None], reservation.spare()[positions], free), True
            self.for_long_work = Frontier(free, partial(_total, table, reservation))
            self.longest_run_ns = reservation.longest_run_ns(now_ns)


def _idle_gpus(node: Node, load: Load) -> int:
    """GPUs are granted by id, so one that is being taken over counts once, unlike in the table's own column."""
    groups = (each for each in node.fingerprint.devices if each.type == "gpu")
    return sum((each.vendor, each.type, each.model, id) not in load.devices for each in groups for id in each.ids)


def _total(table: NodeTable, reservation: Reservation | None) -> Ints:
    total = np.array([np.maximum(each, 0) @ table.accepting for each in (table.cpu, table.memory_mb)])
    if reservation:
        total -= (np.maximum(0, table.free(reservation.rows)) - reservation.spare()).sum(axis=0)[:2]
    return total
