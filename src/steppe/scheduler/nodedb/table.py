"""The rows of the node database, and the columns that every request reads."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from steppe.model.group import Size
from steppe.model.node import Node
from steppe.scheduler.nodedb.columns import CodedColumn, Floats, Ints, LazyColumn, LruCache, Mask, Rows, Stamps, grown
from steppe.state.room import Load, free_gpus, free_room, whole_cpu
from steppe.state.state import State


def times_fitting(room: Ints, needs: Ints) -> Ints:
    times: Ints = np.where(needs > 0, np.maximum(room, 0) // np.maximum(needs, 1), 1 << 30).min(axis=1)
    return times


class NodeTable:
    """Follows the state's nodes and their loads. Call `refresh` before reading a column.

    While a plan is being tried, `overlay` holds the loads that it would lead to, and the columns show those.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self.nodes: list[Node] = []  # a removed node stays until its row is used again, but accepts nothing
        self.row_of: dict[str, int] = {}
        self.overlay: dict[str, Load] = {}
        self.described = Stamps()  # changes to what a node is
        self.loaded = Stamps()  # those, and changes to what it holds
        self._devices_changed = Stamps()  # the former, and the latter on nodes that have devices

        self.accepting: Mask = np.zeros(0, np.bool_)
        self._free: Ints = np.zeros((4, 0), np.int64)
        self.cpu, self.memory_mb, self.disk_mb, self.gpu = self._free
        self.core_mhz: Ints = np.zeros(0, np.int64)
        self.devices: Ints = np.zeros(0, np.int64)  # how many each has, free or not
        self.has_devices = False  # whether any node ever had one
        self.fullness: Floats = np.zeros(0, np.float64)  # 0 to 1; of two empty nodes the smaller counts as fuller

        self._stale: set[str] = set()
        self._spare_rows: list[int] = []
        self._by_load: LruCache[Hashable, LazyColumn] = LruCache(256)
        self._by_description: LruCache[Hashable, CodedColumn[Any]] = LruCache(256)
        for node in state.nodes.values():
            self.put(node)

    def put(self, node: Node) -> None:
        row = self.row_of.get(node.id)
        if row is None:
            row = self.row_of[node.id] = self._new_row(node)
        self.nodes[row] = node
        self.accepting[row], self.core_mhz[row] = node.accepts_work, node.fingerprint.core_mhz
        self.gpu[row] = 0
        self.devices[row] = sum(len(group.ids) for group in node.fingerprint.devices)
        self.has_devices |= bool(node.fingerprint.devices)
        self.described.touch(row)
        self._devices_changed.touch(row)
        self._stale.add(node.id)

    def remove(self, node_id: str) -> None:
        row = self.row_of.pop(node_id)
        self.accepting[row] = False
        self.described.touch(row)
        self.loaded.touch(row)
        self._spare_rows.append(row)

    def load_changed(self, node_id: str) -> None:
        self._stale.add(node_id)

    def drop_overlay(self) -> None:
        self._stale.update(self.overlay)
        self.overlay.clear()

    def distrust(self) -> None:
        """Work every row out again, and forget every column that was made on demand."""
        self.drop_overlay()
        self._by_load.clear()
        self._by_description.clear()
        for node in self.state.nodes.values():
            self.put(node)

    def load(self, node_id: str) -> Load:
        return self.overlay.get(node_id) or self.state.node_scope(node_id).load

    def refresh(self) -> None:
        for node_id in self._stale:
            row = self.row_of.get(node_id)
            if row is None:
                continue
            machine, load = self.nodes[row].fingerprint, self.load(node_id)
            cpu, memory_mb, disk_mb = free_room(machine, load)
            self.cpu[row], self.memory_mb[row], self.disk_mb[row] = cpu, memory_mb, disk_mb
            if machine.devices:
                self.gpu[row] = free_gpus(machine, load)
                self._devices_changed.touch(row)
            cpu_used = 1 - max(cpu, 0) / (machine.capacity.cpu - machine.reserved.cpu + 1)
            memory_used = (load.memory_mb + 1) / (max(memory_mb, 0) + load.memory_mb + 1)
            self.fullness[row] = (cpu_used + memory_used) / 2
            self.loaded.touch(row)
        self._stale.clear()

    def free(self, rows: Rows) -> Ints:
        """Each of these nodes' free CPU, memory, disk and GPUs."""
        return self._free.take(rows, 1).T

    def needs(self, size: Size, rows: Rows) -> Ints:
        needs = np.empty((len(rows), 4), np.int64)
        needs[:] = (size.cpu, size.memory_mb, size.disk_mb, size.gpu)
        if size.cores or size.exclusive:
            needs[:, 0] = self.cpu_taken(size)[rows]
        return needs

    def cpu_taken(self, size: Size) -> Ints:
        """By one allocation, on each node."""
        least: Ints = size.cpu + size.cores * self.core_mhz
        if not size.exclusive:
            return least
        return np.maximum(least, self.by_load("whole CPU", lambda node, load: whole_cpu(node.fingerprint, load)))

    def obtainable(self, rows: Rows) -> Ints:
        """What would be free if all batch work ended."""

        def column(number: int) -> Ints:
            def of_node(node: Node, _: Load) -> int:
                machine, lasting = node.fingerprint, self.state.node_scope(node.id).lasting
                return free_room(machine, lasting)[number] if number < 3 else free_gpus(machine, lasting)

            return self.by_load(("obtainable", number), of_node)[rows]

        return np.column_stack([column(number) for number in range(4)])

    def by_load(self, name: Hashable, compute: Callable[[Node, Load], int]) -> Ints:
        """A column that depends on what each node holds. Equal names must come with equivalent functions."""

        def of_row(row: int) -> int:
            node = self.nodes[row]
            return compute(node, self.load(node.id))

        return self._by_load.get(name, LazyColumn, self.loaded, of_row).values()

    def by_devices(self, name: Hashable, compute: Callable[[Node, Load], int]) -> Ints:
        """As `by_load`, for a column that is 0 on a node without devices."""

        def of_row(row: int) -> int:
            node = self.nodes[row]
            return compute(node, self.load(node.id)) if node.fingerprint.devices else 0

        return self._by_load.get(name, LazyColumn, self._devices_changed, of_row).values()

    def by_description(self, name: Hashable, read: Callable[[Node], Hashable]) -> CodedColumn[Any]:
        """A column that depends only on what each node is."""
        return self._by_description.get(name, CodedColumn, self.described, lambda row: read(self.nodes[row]))

    def _new_row(self, node: Node) -> int:
        if self._spare_rows:
            return self._spare_rows.pop()
        self.nodes.append(node)
        if len(self.nodes) > len(self.accepting):
            size = len(self.nodes) * 9 // 8 + 16  # spare rows are scanned too, so keep them few
            self.accepting, self.fullness = grown(self.accepting, size), grown(self.fullness, size)
            self._free = np.array([grown(column, size) for column in self._free])
            self.cpu, self.memory_mb, self.disk_mb, self.gpu = self._free
            self.core_mhz, self.devices = grown(self.core_mhz, size), grown(self.devices, size)
            self.described.length = self.loaded.length = self._devices_changed.length = size
        return len(self.nodes) - 1
