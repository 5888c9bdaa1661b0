"""Where, and if run limits tell, when, there will be room for work that does not fit now."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from steppe.model.base import NEVER
from steppe.scheduler.nodedb import rules
from steppe.scheduler.nodedb.columns import Floats, Ints, Mask, Rows
from steppe.scheduler.nodedb.database import NodeDatabase
from steppe.scheduler.nodedb.reservation import release_ns
from steppe.scheduler.nodedb.table import NodeTable, times_fitting
from steppe.scheduler.scheduling_key import PlacementUnit
from steppe.state.room import cpu_taken

NODES_LOOKED_AT = 128  # at first, of those where something ends soonest
WORK_OF_AN_ESTIMATE = 500_000  # nodes looked at, in all

_Release = tuple[int, int, int, int, int, int]  # the time, the node's position, and four amounts


class StartEstimate(NamedTuple):
    rows: Rows
    needs: Ints  # the room needed on each of those nodes
    start_ns: int  # NEVER if it depends on work that has no run limit


def estimate_start(db: NodeDatabase, unit: PlacementUnit) -> StartEstimate | None:
    """Where and when the unit could start; None if it would not fit even once all batch work has ended."""
    table = db.table
    if not table.nodes:
        return None
    opens = [db.feasible(part.sched_key.selector).open for part in unit.parts]
    rows = (opens[0] if len(opens) == 1 else np.logical_or.reduce(opens)).nonzero()[0]
    packer = _Packer(table, unit, rows, [each[rows] for each in opens])
    firsts = table.by_load(
        "first release", lambda node, _: min(map(release_ns, table.state.allocations_holding(node.id)), default=NEVER)
    )[rows]
    soonest = firsts.argsort(kind="stable")[: np.count_nonzero(firsts < NEVER)].tolist()
    if packer.alone is not None and (found := _earliest_alone(table, packer.alone, rows, soonest, firsts.tolist())):
        return found
    eventually = packer.pack(table.obtainable(rows), table.fullness[rows])
    if eventually is None:
        return None
    return _by_run_limits(table, packer, rows, soonest) or _estimate(rows, eventually, NEVER)


def start_after(db: NodeDatabase, ahead: Sequence[tuple[PlacementUnit, int]], unit: PlacementUnit, now_ns: int) -> int:
    """When the unit would start if what is ahead went first and all work ran to its limit. NEVER if unknown."""
    table = db.table
    if not ahead:
        estimate = estimate_start(db, unit)
        return max(now_ns, estimate.start_ns) if estimate else NEVER
    if len(table.state.allocations) > WORK_OF_AN_ESTIMATE // 10:
        return NEVER
    table.refresh()
    rows = np.flatnonzero(table.accepting)
    room, tries = table.free(rows), WORK_OF_AN_ESTIMATE // max(len(rows), 1000)
    releases = sorted(each for position in range(len(rows)) for each in _releases(table, rows, position))
    for wanted, times in (*ahead, (unit, 1)):
        packer = _Packer(
            table, wanted, rows, [db.feasible(part.sched_key.selector).open[rows] for part in wanted.parts]
        )
        if wanted is not unit and packer.pack(table.obtainable(rows), table.fullness[rows]) is None:
            continue  # a unit that can never fit holds up no other
        limit_ns = max(part.sched_key.run_ns or NEVER for part in wanted.parts)
        while times:
            needs = packer.pack(room, -table.fullness[rows])
            if not (tries := tries - 1) or (needs is None and not releases):
                return NEVER
            if needs is None:
                time_ns, position, *amounts = heapq.heappop(releases)
                room[position] += amounts
                now_ns = max(now_ns, time_ns)
                continue
            room, times = room - needs, times - 1
            for position in np.flatnonzero(needs.any(axis=1)).tolist() if limit_ns < NEVER else ():
                cpu, memory_mb, disk_mb, gpu = needs[position].tolist()
                heapq.heappush(releases, (now_ns + limit_ns, position, cpu, memory_mb, disk_mb, gpu))
    return now_ns


def _releases(table: NodeTable, rows: Rows, position: int, until_ns: int = NEVER - 1) -> Iterator[_Release]:
    node = table.nodes[rows[position]]
    load = table.load(node.id)
    for each in table.state.allocations_holding(node.id):
        if (time_ns := release_ns(each)) <= until_ns:
            size = each.group.size
            cpu = cpu_taken(node.fingerprint, load, size)
            yield (time_ns, position, cpu, size.memory_mb, size.disk_mb, size.gpu)


def _by_run_limits(table: NodeTable, packer: "_Packer", rows: Rows, soonest: list[int]) -> StartEstimate | None:
    releases: list[_Release] = []
    seen, count = 0, NODES_LOOKED_AT + 2 * packer.members
    while seen < len(soonest):
        for position in soonest[seen:count]:
            releases += _releases(table, rows, position)
        if found := _earliest(table, packer, rows, np.array(sorted(releases))):
            return found
        seen, count = count, 4 * count
    return None


def _earliest_alone(
    table: NodeTable, needs: Ints, rows: Rows, soonest: list[int], firsts: list[int]
) -> StartEstimate | None:
    """One allocation needs one node, so a node on which nothing ends before the best time so far is not looked at."""
    lacks = np.where(needs > 0, needs - table.free(rows), 0)
    if (lacks <= 0).all(axis=1).any():
        return None
    best = (NEVER - 1, 0.0, -1)  # the time; then the fullest node, so that the least free room is held
    for position in soonest[:NODES_LOOKED_AT]:
        if firsts[position] > best[0]:
            break
        cpu, memory_mb, disk_mb, gpu = lacks[position].tolist()
        for release in sorted(_releases(table, rows, position, best[0])):
            cpu, memory_mb, disk_mb, gpu = (
                cpu - release[2],
                memory_mb - release[3],
                disk_mb - release[4],
                gpu - release[5],
            )
            if max(cpu, memory_mb, disk_mb, gpu) <= 0:
                best = min(best, (release[0], -table.fullness[rows[position]], position))
                break
    start_ns, _, position = best
    return None if position < 0 else StartEstimate(rows[[position]], needs[[position]], start_ns)


def _earliest(table: NodeTable, packer: "_Packer", rows: Rows, releases: Ints) -> StartEstimate | None:
    free, fullest_first = table.free(rows), -table.fullness[rows]  # so that the least free room is held

    def packed(last: int) -> Ints | None:
        room, gone = free.copy(), releases[: np.searchsorted(releases[:, 0], releases[last, 0], "right")]
        np.add.at(room, gone[:, 1], gone[:, 2:])
        return packer.pack(room, fullest_first)

    last = bisect_left(range(len(releases)), True, key=lambda last: packed(last) is not None)
    needs = packed(last) if last < len(releases) else None
    return None if needs is None else _estimate(rows, needs, int(releases[last, 0]))


def _estimate(rows: Rows, needs: Ints, start_ns: int) -> StartEstimate:
    used = needs.any(axis=1)
    return StartEstimate(rows[used], needs[used], start_ns)


class _Packer:
    """Puts a unit on the fewest nodes, by size alone."""

    def __init__(self, table: NodeTable, unit: PlacementUnit, rows: Rows, opens: list[Mask]) -> None:
        self.members = sum(part.count for part in unit.parts)
        self._parts = [
            (part, table.needs(part.sched_key.size, rows), mask) for part, mask in zip(unit.parts, opens, strict=True)
        ]
        self.alone = self._parts[0][1] if self.members == 1 and not unit.is_gang else None  # its needs on each node
        self._codes: Ints | None = None
        if unit.same:
            column = rules.attribute_column(table, unit.same)
            self._codes = column.codes()[rows]
            has_value = column.judge("is set", lambda value: value is not None)[rows]
            self._parts = [(part, needs, mask & has_value) for part, needs, mask in self._parts]

    def pack(self, room: Ints, tie_break: Floats) -> Ints | None:
        if self._codes is None:
            return self._pack(room, tie_break, True)
        possible = np.ones(self._codes.max(initial=0) + 1, np.bool_)
        for part, needs, mask in self._parts:
            possible &= np.bincount(self._codes, times_fitting(room, needs) * mask, len(possible)) >= part.count
        options = (self._pack(room, tie_break, self._codes == code) for code in np.flatnonzero(possible)[:8])
        return min(
            (each for each in options if each is not None), key=lambda each: each.any(axis=1).sum(), default=None
        )

    def _pack(self, room: Ints, tie_break: Floats, among: Mask | bool) -> Ints | None:
        taken = np.zeros_like(room)
        for part, needs, mask in self._parts:
            times = (
                np.minimum(times_fitting(room - taken, needs), 1 if part.one_per_node else part.count) * mask * among
            )
            if times.sum() < part.count:
                return None
            order = np.lexsort((tie_break, ~taken.any(axis=1), -times))
            before = times[order].cumsum() - times[order]
            times[order] = np.clip(part.count - before, 0, times[order])
            taken += needs * times[:, None]
        return taken
