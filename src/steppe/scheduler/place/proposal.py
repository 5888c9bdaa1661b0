"""One job's plan while it is being worked out: room taken and given back on paper only."""

from collections.abc import Iterator
from random import Random

import numpy as np

from steppe.model.allocation import Allocation, DeviceGrant, Port
from steppe.model.group import Group
from steppe.model.ids import pack_ids
from steppe.model.node import Fingerprint, Node
from steppe.scheduler import devices
from steppe.scheduler.nodedb.columns import Ints, Rows
from steppe.scheduler.nodedb.database import NodeDatabase, free_dynamic_ports
from steppe.scheduler.nodedb.reservation import Reservation
from steppe.scheduler.queues.claim import Claim
from steppe.scheduler.scheduling_key import SchedulingKey, static_port
from steppe.state.room import Load, misfit, room_for_writers

Grants = tuple[tuple[Port, ...], tuple[DeviceGrant, ...]]
NO_GRANTS: Grants = ((), ())
RANDOM_PORT_TRIES = 16


class ProposedPlan:
    """While it is open, the node database shows the cluster as the plan would leave it."""

    def __init__(
        self,
        db: NodeDatabase,
        rng: Random,
        reservation: Reservation | None = None,
        now_ns: int = 0,
        claim: Claim | None = None,
    ) -> None:
        """`reservation` is room that this job must respect, and `claim` what it may take from other queues."""
        self.db, self.table, self.rng, self.claim = db, db.table, rng, claim
        self._reservation, self._now_ns = reservation, now_ns
        self.released: dict[str, Allocation] = {}
        self.placed: dict[str, list[list[int]]] = {}  # by group and request, a row for each new allocation

    def close(self) -> None:
        self.table.drop_overlay()

    def reservation_for(self, sched_key: SchedulingKey) -> Reservation | None:
        return self._reservation if self._reservation and self._reservation.binds(sched_key, self._now_ns) else None

    def fitting(self, sched_key: SchedulingKey) -> Rows:
        rows = self.db.fitting(sched_key)
        if len(rows) and (reservation := self.reservation_for(sched_key)):
            positions = reservation.position_of_row(rows)
            if (kept := positions >= 0).any():
                kept &= reservation.times(sched_key)[positions] == 0
                reservation.has_mattered |= bool(kept.any())
                return rows[~kept]
        return rows

    def capacity(self, sched_key: SchedulingKey, rows: Rows, at_most: int) -> Ints:
        times = self.db.capacity(sched_key, rows, at_most)
        if reservation := self.reservation_for(sched_key):
            spare = np.full(len(self.table.accepting), at_most)
            spare[reservation.rows] = reservation.times(sched_key)
            np.minimum(times, spare[rows], out=times)
        return times

    def release(self, allocation: Allocation) -> None:
        """Count the allocation's room as free. Whatever this plan puts on its node will wait for it to end."""
        self.released[allocation.id] = allocation
        self._editable(allocation.node_id).add_allocation(allocation, -1)

    def restore(self, allocation: Allocation) -> None:
        del self.released[allocation.id]
        self._editable(allocation.node_id).add_allocation(allocation)

    def take(self, row: int, group: Group, times: int) -> None:
        self._editable(self.table.nodes[row].id).add(group.size, times)

    def take_volumes(self, row: int, group: Group, slot: int) -> None:
        self._editable(self.table.nodes[row].id).add_writers(group.volume_writes(slot))

    def take_with_grants(self, row: int, group: Group, slot: int) -> Grants:
        node = self.table.nodes[row]
        load = self._editable(node.id)
        grants = grant(node, load, group, self.rng, slot)
        assert grants is not None, "the node database offered a node that has no room"
        load.add(group.size)
        load.add_grants(*grants)
        return grants

    def takeovers(self) -> dict[str, bytes]:
        if not self.released:
            return {}
        used = {self.table.nodes[row].id for lists in self.placed.values() for rows in lists for row in rows}
        by_node: dict[str, list[str]] = {}
        for allocation in self.released.values():
            if allocation.node_id in used:
                by_node.setdefault(allocation.node_id, []).append(allocation.id)
        return {node_id: pack_ids(ids) for node_id, ids in by_node.items()}

    def _editable(self, node_id: str) -> Load:
        table = self.table
        table.load_changed(node_id)
        if node_id not in table.overlay:
            table.overlay[node_id] = table.load(node_id).copy()
        return table.overlay[node_id]


def needs_grants(group: Group) -> bool:
    return bool(group.ports) or any(task.resources.devices for task in group.tasks)


def grant(node: Node, load: Load, group: Group, rng: Random, slot: int = 0) -> Grants | None:
    """The ports and devices for one more allocation of the group, or None if it does not fit."""
    machine = node.fingerprint
    static = [static_port(port) for port in group.ports if port.static]
    if misfit(machine, load, group.size, ports=static):
        return None
    if group.volumes and not all(room_for_writers(load, each) for each in group.volume_writes(slot)):
        return None
    if len(static) < len(group.ports) and not _has_dynamic_ports(node, load, len(group.ports)):
        return None
    requests = [(task.name, request) for task in group.tasks for request in task.resources.devices]
    granted = devices.assign(requests, machine.devices, load.devices) if requests else ()
    if granted is None:
        return None
    free = _free_ports(machine, load, {port.value for port in static}, rng)
    ports = (static_port(port) if port.static else Port(port.label, next(free), port.to) for port in group.ports)
    return tuple(ports), granted


def _has_dynamic_ports(node: Node, load: Load, count: int) -> bool:
    machine = node.fingerprint
    at_least = machine.max_dynamic_port - machine.min_dynamic_port + 1 - len(load.ports) - len(machine.reserved_ports)
    return at_least >= count or free_dynamic_ports(node, load) >= count


def _free_ports(machine: Fingerprint, load: Load, chosen: set[int], rng: Random) -> Iterator[int]:
    """At random, so that a port that has just come free is seldom the next one given out."""
    ports = range(machine.min_dynamic_port, machine.max_dynamic_port + 1)
    for candidates in ((rng.choice(ports) for _ in range(RANDOM_PORT_TRIES)), ports):
        for port in candidates:
            if port not in load.ports and port not in chosen and port not in machine.reserved_ports:
                chosen.add(port)
                yield port
