"""Making room by evicting work of much lower priority."""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np

from steppe.model.allocation import Allocation
from steppe.model.job import MAX_PRIORITY, Job
from steppe.model.node import Node
from steppe.scheduler.ask import Ask, distinct_rules
from steppe.scheduler.place.company import Company
from steppe.scheduler.place.trial import Trial, grant
from steppe.scheduler.want import Want
from steppe.state.room import Load
from steppe.state.state import State

PRIORITY_GAP = 10  # as in Nomad, so that jobs of nearly the same priority leave each other alone
NODES_COMPARED = 64

_Cost = tuple[int, int, int]  # the highest priority evicted, how many, and their memory


def least_evicting_priority(state: State, queue: str) -> int:
    """With less than this, a batch job could evict nothing of its queue's."""
    return min(state.queue_scope(queue).priorities, default=MAX_PRIORITY) + PRIORITY_GAP


def _may_evict(job: Job, other: Job) -> bool:
    """Between queues it is shares that count, not a batch job's priority."""
    return other.preemptible and other.key != job.key and (job.type != "batch" or other.queue_name == job.queue_name)


def victims_on(trial: Trial, want: Want, row: int) -> list[Allocation] | None:
    """What must go from this node for one allocation to fit, with none to spare; None if even that is not enough.

    Allocations that are stopping anyway come first, and are only waited for. Then the lowest priority, newest first.
    """
    node, group = trial.table.nodes[row], want.group
    removable = [
        each
        for each in reversed(trial.table.state.allocations_holding(node.id))
        if each.id not in trial.released
        and _rank(each) <= max(0, want.job.priority - PRIORITY_GAP)
        and (not each.live or _may_evict(want.job, each.job))
    ]
    removable.sort(key=_rank)
    load = trial.table.load(node.id).copy()
    victims: list[Allocation] = []
    while grant(node, load, group, trial.rng) is None:
        if len(victims) == len(removable):
            return None
        victims.append(removable[len(victims)])
        load.add_allocation(victims[-1], -1)
    for victim in reversed(victims[:-1]):
        load.add_allocation(victim)
        if grant(node, load, group, trial.rng) is None:
            load.add_allocation(victim, -1)
        else:
            victims.remove(victim)
    return victims


def openings(trial: Trial, want: Want, ask: Ask) -> Iterator[tuple[int, list[Allocation]]]:
    """Rows and their victims, the cheapest first. The caller takes each opening before it asks for the next."""
    table = trial.table
    if not table.nodes:
        return
    is_open = trial.db.view(ask.site).open
    if hold := trial.hold_on(ask):
        is_open = is_open.copy()
        is_open[hold.rows] = False
    state = table.state
    lowest = table.by_load("lowest rank", lambda node, load: _lowest_rank(state, node, load))
    rows = np.flatnonzero(is_open & (lowest <= max(0, ask.priority - PRIORITY_GAP)))
    unseen = iter(rows[np.argsort(lowest[rows], kind="stable")].tolist())
    feasible = (option for row in unseen if (option := _option(trial, want, row)))
    options = list(islice(feasible, NODES_COMPARED))
    heapq.heapify(options)
    limited = bool(distinct_rules(want.job, want.group))
    while options:
        _, row, victims = heapq.heappop(options)
        again = None
        if any(each.id in trial.released for each in victims):  # they went with a gang that was evicted elsewhere
            again = _option(trial, want, row)
        elif not (limited and any(barred[row] for _, barred in Company(trial, want).barred)):
            yield row, victims
            again = _option(trial, want, row)
        if option := again or next(feasible, None):
            heapq.heappush(options, option)


def _option(trial: Trial, want: Want, row: int) -> tuple[_Cost, int, list[Allocation]] | None:
    victims = victims_on(trial, want, row)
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
