"""Which nodes a scheduling key fits, how many times, and if none, why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steppe.model.allocation import Port
from steppe.model.evaluation import Exhausted, Full, PortTaken, Rejection, Shortfall, VolumeTaken
from steppe.model.node import Node
from steppe.model.volume import VolumeWrite
from steppe.scheduler import devices
from steppe.scheduler.nodedb.columns import Ints, LruCache, Mask, Rows
from steppe.scheduler.nodedb.feasible import FeasibleNodes
from steppe.scheduler.nodedb.table import NodeTable
from steppe.scheduler.scheduling_key import NodeSelector, SchedulingKey, static_port
from steppe.state.effects import Effects
from steppe.state.room import Load, port_is_free, room_for_writers
from steppe.state.state import State

NO_ROWS: Rows = np.zeros(0, np.intp)
CPU, MEMORY, DISK = Exhausted("cpu"), Exhausted("memory"), Exhausted("disk")


class NearMiss(NamedTuple):
    node: Node
    lacks: list[int]  # CPU, memory, disk and GPUs


class NodeDatabase:
    def __init__(self, state: State) -> None:
        self.table = NodeTable(state)
        self._feasible: LruCache[NodeSelector, FeasibleNodes] = LruCache(512)
        self._views_as_of = 0

    def follow(self, effects: Effects) -> None:
        for before, after in effects.nodes:
            if after:
                self.table.put(after)
            elif before:
                self.table.remove(before.id)
        for node_id in effects.node_scopes:
            self.table.load_changed(node_id)

    def feasible(self, selector: NodeSelector) -> FeasibleNodes:
        table = self.table
        table.refresh()
        if self._views_as_of != table.described.now:
            self._feasible.clear()
            self._views_as_of = table.described.now
        return self._feasible.get(selector, FeasibleNodes, table, selector)

    def suits(self, selector: NodeSelector, node_id: str) -> bool:
        row = self.table.row_of.get(node_id)
        return row is not None and bool(self.feasible(selector).suitable[row])

    def open_nodes(self, selector: NodeSelector) -> list[str]:
        nodes = self.table.nodes
        return [nodes[row].id for row in np.flatnonzero(self.feasible(selector).open).tolist()]

    def fitting(self, sched_key: SchedulingKey) -> Rows:
        """The nodes that have room for one allocation."""
        feasible = self.feasible(sched_key.selector)
        if not self.table.nodes or feasible.known_shortage(sched_key.size):
            return NO_ROWS
        mask = feasible.open.copy()
        for _, free, wanted in self._dimensions(sched_key):
            mask &= free >= wanted
        rows = mask.nonzero()[0]
        if not len(rows):
            feasible.note_refusal()
        return rows

    def capacity(self, sched_key: SchedulingKey, rows: Rows, at_most: int) -> Ints:
        """How many allocations fit on each of these nodes."""
        times = np.full(len(rows), at_most)
        for _, free, wanted in self._dimensions(sched_key):
            if wanted:
                np.minimum(times, free[rows] // wanted, out=times)
        return times

    def explain(self, sched_key: SchedulingKey, among: Mask | None = None) -> Shortfall:
        """Why no node has room. The caller adds the group and the count."""
        feasible = self.feasible(sched_key.selector)
        full: list[tuple[Rejection, int]] = []
        if among is None and (shortage := feasible.known_shortage(sched_key.size)):
            full += zip((CPU, MEMORY), shortage, strict=True)
        elif self.table.nodes:
            left = feasible.open.copy() if among is None else feasible.open & among
            count = int(np.count_nonzero(left))
            for reason, free, wanted in self._dimensions(sched_key):
                left &= free >= wanted
                remaining = int(np.count_nonzero(left))
                full.append((reason, count - remaining))
                if not (count := remaining):
                    break
        rejections = feasible.rejections + tuple(each for each in full if each[1])
        return Shortfall("", 0, feasible.nodes_in_pool, feasible.nodes_by_datacenter, rejections)

    def nearest_miss(self, sched_key: SchedulingKey) -> NearMiss | None:
        """Of the suitable nodes, the one that lacks the smallest part of the size. None if one lacks nothing."""
        table, rows = self.table, np.flatnonzero(self.feasible(sched_key.selector).open)
        if not len(rows):
            return None
        needs = table.needs(sched_key.size, rows)
        lacks = np.clip(needs - table.free(rows), 0, needs)
        nearest = int((lacks / np.maximum(needs, 1)).sum(axis=1).argmin())
        return NearMiss(table.nodes[rows[nearest]], lacks[nearest].tolist()) if lacks[nearest].any() else None

    def _dimensions(self, sched_key: SchedulingKey) -> Iterator[tuple[Full, Ints, int]]:
        """Each thing that can run out: the reason to give, what each node has left, and what one allocation takes."""
        table, size = self.table, sched_key.size
        if size.cores or size.exclusive:  # their MHz differ from node to node, so count how many fit
            yield CPU, table.cpu // np.maximum(1, table.cpu_taken(size)), 1
        else:
            yield CPU, table.cpu, size.cpu
        yield MEMORY, table.memory_mb, size.memory_mb
        yield DISK, table.disk_mb, size.disk_mb
        same_number: dict[int, tuple[Port, ...]] = {}
        for port in map(static_port, sched_key.static_ports):
            earlier = same_number.get(port.value, ())
            yield PortTaken(port.label, port.value), self._port_free(port, earlier), 1
            same_number[port.value] = (*earlier, port)
        if sched_key.dynamic_ports:
            # A static port may lie in the dynamic range, so leave room for those too.
            wanted = sched_key.dynamic_ports + len(sched_key.static_ports)
            yield Exhausted("dynamic ports"), table.by_load("dynamic ports", free_dynamic_ports), wanted
        if requests := sched_key.selector.devices:
            times = table.by_devices(
                requests, lambda node, load: devices.times_assignable(requests, node.fingerprint.devices, load.devices)
            )
            yield Exhausted("devices"), times, 1
        for need in sched_key.selector.volumes:
            if need.writable:
                yield VolumeTaken(need.source), self._writers_admitted((need.source, need.writes_alone)), 1

    def _writers_admitted(self, write: VolumeWrite) -> Ints:
        return self.table.by_load(("writers", write), lambda _, load: room_for_writers(load, write))

    def _port_free(self, port: Port, earlier: tuple[Port, ...]) -> Ints:
        name = (port.value, port.host_network, *(each.host_network for each in earlier))
        return self.table.by_load(name, lambda node, load: port_is_free(node.fingerprint, load, port, earlier))


def free_dynamic_ports(node: Node, load: Load) -> int:
    machine = node.fingerprint
    low, high = machine.min_dynamic_port, machine.max_dynamic_port
    if not load.ports and not machine.reserved_ports:
        return high - low + 1
    return high - low + 1 - sum(low <= port <= high for port in {*load.ports, *machine.reserved_ports})
