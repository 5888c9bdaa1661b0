"""Choosing nodes for many allocations at once.

Each node that fits has a merit. In falling order of say: not having failed this work before; affinities and spread
blocks, by their weights; having no devices, for work that wants none; holding fewer of the group already; for GPU
work, having few GPUs left; and fullness, high for bin-packing and low for spreading.
"""

import heapq
from collections.abc import Collection, Sequence

import numpy as np

from steppe.model.cluster import Algorithm
from steppe.scheduler.nodedb import rules
from steppe.scheduler.nodedb.columns import Floats, Ints, Rows
from steppe.scheduler.place.proposal import ProposedPlan
from steppe.scheduler.place.spread import SpreadState, Tally, needs_spread_state
from steppe.scheduler.request import PlacementRequest
from steppe.scheduler.scheduling_key import SchedulingKey

FAILED_HERE = -1e7
STRANDS_DEVICES = -0.1
PER_SIBLING = -1e-4
GPUS_PACKED = 4e-5
FULLNESS = 5e-5

_Heap = list[tuple[float, int, int]]  # negated merit, row, and how many more fit


def choose(
    proposal: ProposedPlan,
    request: PlacementRequest,
    sched_key: SchedulingKey,
    count: int,
    algorithm: Algorithm,
    avoid: Collection[str],
) -> list[int]:
    """A row for each of up to `count` allocations. Nothing is taken."""
    table = proposal.table
    rows = proposal.fitting(sched_key)
    if not len(rows):
        return []
    spread_state = SpreadState(proposal, request) if needs_spread_state(request) else None
    for _, barred in spread_state.barred if spread_state else ():
        rows = rows[~barred[rows]]
    if not len(rows):
        return []
    if len(rows) == count == 1 and not spread_state:  # as is usual in a full cluster
        return [int(rows[0])]

    merit = table.fullness[rows] * (FULLNESS if algorithm == "binpack" else -FULLNESS)
    if table.has_devices and not sched_key.selector.devices:
        merit += STRANDS_DEVICES * (table.devices[rows] > 0)
    elif sched_key.size.gpu:
        # A node that is already in use comes before any that is whole, however small.
        in_use = table.by_devices("GPUs in use", lambda _, load: load.gpu)[rows] > 0
        merit = merit / 1000 + GPUS_PACKED * (in_use + 1 / (1 + np.maximum(0, table.gpu[rows])))
    affinities = request.job.affinities + request.group.affinities
    for task in request.group.tasks:
        affinities += task.affinities
    if affinities or sched_key.selector.devices:
        merit += rules.affinity_weights(table, affinities, sched_key.selector.devices)[rows]
    if avoid:
        merit += FAILED_HERE * np.isin(rows, [table.row_of[each] for each in avoid if each in table.row_of])
    if spread_state:
        merit += PER_SIBLING * spread_state.of_group[rows]

    if count == 1 and not (spread_state and spread_state.tallies):
        return [int(rows[merit.argmax()])]
    capacity = proposal.capacity(sched_key, rows, 1 if spread_state and spread_state.one_per_node else count)
    if spread_state and spread_state.tallies:
        return _by_tallies(rows, merit, capacity, count, spread_state.tallies)
    best = _best_first(merit, count)
    if spread_state or (algorithm == "spread" and not sched_key.size.gpu):
        heap = _heap(rows[best], merit[best], capacity[best])
        return [_take_next(heap) for _ in range(min(count, int(capacity[best].sum())))]
    needed = best[: int(np.searchsorted(capacity[best].cumsum(), count)) + 1]
    filled: list[int] = np.repeat(rows[needed], capacity[needed])[:count].tolist()
    return filled


def _best_first(merit: Floats, count: int) -> Rows:
    """Positions of the best `count`; no more nodes than that can be needed."""
    if count >= len(merit):
        return np.argsort(-merit, kind="stable")
    contenders = np.flatnonzero(merit >= np.partition(merit, -count)[-count])
    return contenders[np.argsort(-merit[contenders], kind="stable")[:count]]


def _heap(rows: Rows, merit: Floats, capacity: Ints) -> _Heap:
    heap = list(zip((-merit).tolist(), rows.tolist(), capacity.tolist(), strict=True))
    heapq.heapify(heap)
    return heap


def _take_next(heap: _Heap) -> int:
    demerit, row, room = heap[0]
    if room > 1:
        heapq.heapreplace(heap, (demerit - PER_SIBLING, row, room - 1))
    else:
        heapq.heappop(heap)
    return row


def _by_tallies(rows: Rows, merit: Floats, capacity: Ints, count: int, tallies: Sequence[Tally]) -> list[int]:
    """Nodes that share every bucket form a cell. Each step picks among the cells, and takes that one's best node."""
    cell_of = np.zeros(len(rows), np.int64)
    for tally in tallies:
        combined = cell_of * len(tally.merit) + tally.bucket_of_row[rows]
        _, samples, cell_of = np.unique(combined, return_index=True, return_inverse=True)
    order = np.lexsort((-merit, cell_of))
    starts = np.searchsorted(cell_of[order], np.arange(len(samples) + 1))
    buckets = [tally.bucket_of_row[rows[samples]] for tally in tallies]
    cell_merit: Floats = sum((t.merit[b] for t, b in zip(tallies, buckets, strict=True)), np.zeros(len(samples)))
    head_merit = merit[order[starts[:-1]]]

    heaps: dict[int, _Heap] = {}
    chosen: list[int] = []
    while len(chosen) < count:
        total = cell_merit + head_merit
        cell = int(total.argmax())
        if total[cell] == -np.inf:
            break
        if cell not in heaps:
            members = order[starts[cell] : starts[cell + 1]][:count]
            heaps[cell] = _heap(rows[members], merit[members], capacity[members])
        heap = heaps[cell]
        chosen.append(_take_next(heap))
        head_merit[cell] = -heap[0][0] if heap else -np.inf
        for tally, of_cell in zip(tallies, buckets, strict=True):
            bucket = of_cell[cell]
            tally.room[bucket] -= 1
            cell_merit[of_cell == bucket] -= tally.step[bucket] if tally.room[bucket] > 0 else np.inf
    return chosen
