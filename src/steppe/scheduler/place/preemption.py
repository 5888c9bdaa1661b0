"""Making room by evicting work of much lower priority."""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np

from steppe.model.allocation import Allocation
from steppe.model.job import MAX_PRIORITY, Job
from steppe.model.node import Node
from steppe.model.queue import NOTHING, lineage
from steppe.scheduler.place.proposal import ProposedPlan, grant
from steppe.scheduler.place.spread import SpreadState
from steppe.scheduler.request import PlacementRequest
from steppe.scheduler.scheduling_key import SchedulingKey, distinct_rules
from steppe.state.room import Load
from steppe.state.state import State

PRIORITY_GAP = 10  # as in Nomad, so that jobs of nearly the same priority leave each other alone
NODES_COMPARED = 64

_Cost = tuple[int, int, int]  # the highest priority evicted, how many, and their memory


def least_evicting_priority(state: State, queue: str) -> int:
    """With less than this, a batch job could evict nothing of its queue's."""
    return min(state.queue_scope(queue).priorities, default=MAX_PRIORITY) + PRIORITY_GAP


def _may_evict(state: State, job: Job, other: Job) -> bool:
    """Between queues it is shares that count, not a batch job's priority."""
    if not other.preemptible or other.key == job.key:
        return False
    if other.queue_name == job.queue_name or job.runs_on_every_node:
        return True
    return job.type != "batch" and not (other.is_firm and _is_guaranteed(state, other.queue_name, job.queue_name))


def _is_guaranteed(state: State, queue: str, against: str) -> bool:
    """Firm work stands in the place of its queue's guarantee, which could not take the room back from a service."""
    queues = (state.queues.get(name) for name in set(lineage(queue)).difference(lineage(against)))
    return any(each and each.guaranteed != NOTHING for each in queues)


def victims_on(proposal: ProposedPlan, request: PlacementRequest, row: int) -> list[Allocation] | None:
    """What must go from this node for one allocation to fit, with none to spare; None if even that is not enough.

    Allocations that are stopping anyway come first, and are only waited for. Then the lowest priority, newest first.
    """
    node, group, slot = proposal.table.nodes[row], request.group, request.first_slot
    removable = [
        each
        for each in reversed(proposal.table.state.allocations_holding(node.id))
        if each.id not in proposal.released
        and _rank(each) <= max(0, request.job.priority - PRIORITY_GAP)
        and (not each.live or _may_evict(proposal.table.state, request.job, each.job))
    ]
    removable.sort(key=_rank)
    load = proposal.table.load(node.id).copy()
    victims: list[Allocation] = []
    while grant(node, load, group, proposal.rng, slot) is None:
        if len(victims) == len(removable):
            return None
        victims.append(removable[len(victims)])
        load.add_allocation(victims[-1], -1)
    needed = victims[-1:]
    for victim in reversed(victims[:-1]):
        load.add_allocation(victim)
        if grant(node, load, group, proposal.rng, slot) is None:
            load.add_allocation(victim, -1)
            needed.append(victim)
    return needed[::-1]


def openings(
    proposal: ProposedPlan, request: PlacementRequest, sched_key: SchedulingKey
) -> Iterator[tuple[int, list[Allocation]]]:
    """Rows and their victims, the cheapest first. The caller takes each opening before it asks for the next."""
    table = proposal.table
    if not table.nodes:
        return
    is_open = proposal.db.feasible(sched_key.selector).open
    if reservation := proposal.reservation_for(sched_key):
        is_open = is_open.copy()
        is_open[reservation.rows] = False
    state = table.state
    lowest = table.by_load("lowest rank", lambda node, load: _lowest_rank(state, node, load))
    rows = np.flatnonzero(is_open & (lowest <= max(0, sched_key.priority - PRIORITY_GAP)))
    unseen = iter(rows[np.argsort(lowest[rows], kind="stable")].tolist())
    feasible = (option for row in unseen if (option := _option(proposal, request, row)))
    options = list(islice(feasible, NODES_COMPARED))
    heapq.heapify(options)
    limited = bool(distinct_rules(request.job, request.group))
    while options:
        _, row, victims = heapq.heappop(options)
        again = None
        if any(each.id in proposal.released for each in victims):  # they went with a gang that was evicted elsewhere
            again = _option(proposal, request, row)
        elif not (limited and any(barred[row] for _, barred in SpreadState(proposal, request).barred)):
            yield row, victims
            again = _option(proposal, request, row)
        if option := again or next(feasible, None):
            heapq.heappush(options, option)


def _option(proposal: ProposedPlan, request: PlacementRequest, row: int) -> tuple[_Cost, int, list[Allocation]] | None:
    victims = victims_on(proposal, request, row)
    if victims is None:
        return None
    evicted = [each for each in victims if each.live]
    count = sum(len(each.roster.hosts) if each.roster else 1 for each in evicted)
    cost = (max(map(_rank, evicted), default=0), count, sum(each.group.size.memory_mb for each in evicted))
    return cost, row, victims


def _rank(allocation: Allocation) -> int:
    return allocation.job.priority if allocation.desired_status == "run" else 0


def _lowest_rank(state: State, node: Node, _: Load) -> int:
    return min(map(_rank, state.allocations_holding(node.id)), default=MAX_PRIORITY)
