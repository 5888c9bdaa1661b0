"""Placing a gang: every member, or none."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from steppe.model.evaluation import GangApart, Shortfall
from steppe.model.job import Job
from steppe.model.placement import Constraint
from steppe.scheduler.nodedb import rules
from steppe.scheduler.place.group import GroupPlacer
from steppe.scheduler.place.limits import AdmissionLimits
from steppe.scheduler.place.proposal import ProposedPlan
from steppe.scheduler.place.result import AttemptResult, PlacementFailure
from steppe.scheduler.reconcile.result import ReconcileResult
from steppe.scheduler.request import PlacementRequest
from steppe.scheduler.scheduling_key import PlacementUnit, SchedulingKey, UnitPart, distinct_rules
from steppe.scheduler.sticky import key_of_request
from steppe.state.state import State

VALUES_TRIED = 16  # of `same`, the tightest fits first


def unit_of(
    state: State, job: Job, requests: Sequence[PlacementRequest]
) -> tuple[PlacementUnit, list[PlacementRequest]]:
    """The gang as one unit, and its requests in the order of that unit's parts: the hardest to fit first."""
    assert job.gang is not None
    split = [each for request in requests for each in (request.one_by_one() if request.is_by_slot else [request])]
    keyed = sorted(((key_of_request(state, each), each) for each in split), key=lambda each: _ease(*each))
    parts = tuple(UnitPart(key, each.count, tuple(distinct_rules(job, each.group))) for key, each in keyed)
    return PlacementUnit(parts, True, job.gang.same), [each for _, each in keyed]


def _ease(sched_key: SchedulingKey, request: PlacementRequest) -> tuple[int, ...]:
    group, size = request.group, request.group.size
    is_pinned = any(need.node_id for need in sched_key.selector.volumes)
    conditions = len(group.constraints) + len(group.volumes) + sum(bool(port.static) for port in group.ports)
    return (-is_pinned, -size.exclusive, -size.gpu, -conditions, -size.cores, -size.memory_mb, -size.cpu)


def attempt_gang(
    begin: Callable[[], ProposedPlan], job: Job, reconciled: ReconcileResult, limits: AdmissionLimits
) -> AttemptResult:
    unit, requests = unit_of(limits.state, job, reconciled.requests)
    allowed, barrier = limits.allowance(unit.size, reconciled.replaces)
    why = Shortfall("", 0, barrier=barrier)
    may_evict = unit.parts[0].sched_key.may_preempt(limits.state.settings)
    if allowed:
        proposal = _open(begin, reconciled)
        try:
            values = list(_same_values(proposal, unit, may_preempt=may_evict or proposal.claim is not None))
        finally:
            proposal.close()
        most = 0
        # With no value that could do, a try across all of them still tells what is lacking.
        for same in values or [None]:
            result, why = _try(_open(begin, reconciled), unit, requests, same)
            if not result.left and values:
                result.superseded += reconciled.replaces
                return result
            most = max(most, result.placed)
        members = sum(part.count for part in unit.parts)
        why = replace(why, barrier=GangApart(members, most if values else 0, unit.same))
    result = AttemptResult()
    for request in reconciled.requests:
        result.fall_short(request, why)
    general = not (reconciled.replaces or reconciled.stops)
    result.failures.append(
        PlacementFailure(unit, why, general, 1, bool(allowed), may_evict, limits.is_own(why.barrier))
    )
    return result


def _open(begin: Callable[[], ProposedPlan], reconciled: ReconcileResult) -> ProposedPlan:
    proposal = begin()
    for allocation in (*(each for each, _ in reconciled.stops), *reconciled.replaces):
        proposal.release(allocation)
    return proposal


def _same_values(proposal: ProposedPlan, unit: PlacementUnit, *, may_preempt: bool) -> Iterator[Constraint | None]:
    """The values of `same` that may have room, as constraints. A gang that can preempt may find room under any."""
    if not unit.same or not proposal.table.nodes:
        yield None
        return
    column = rules.attribute_column(proposal.table, unit.same)
    codes = column.codes()
    enough = np.array([value is not None for value in column.values])
    exists, room = enough.copy(), np.zeros(len(enough))
    for part in unit.parts:
        rows = proposal.fitting(part.sched_key)
        times = np.bincount(
            codes[rows], proposal.capacity(part.sched_key, rows, 1 if part.one_per_node else 1 << 20), len(room)
        )
        enough &= times >= part.count
        exists &= np.bincount(codes, proposal.db.feasible(part.sched_key.selector).open, len(room)) > 0
        room += times
    candidates = sorted(np.flatnonzero(enough).tolist(), key=room.__getitem__)
    if may_preempt:
        candidates += sorted(np.flatnonzero(exists & ~enough).tolist(), key=lambda code: -room[code])
    for code in candidates[:VALUES_TRIED]:
        yield Constraint(unit.same, "=", column.values[code] or "")


def _try(
    proposal: ProposedPlan, unit: PlacementUnit, requests: Sequence[PlacementRequest], same: Constraint | None
) -> tuple[AttemptResult, Shortfall]:
    result, why = AttemptResult(), Shortfall("", 0)
    if proposal.claim:
        proposal.claim.start_over()
    try:
        for part, request in zip(unit.parts, requests, strict=True):
            placer = GroupPlacer(proposal, request, _confined(part.sched_key, same))
            left = placer.fill(request.count)
            result.add(placer.builder)
            if left.count:
                result.left.append(left)
                why = placer.explain(left)[0]
                break
        result.takeovers = proposal.takeovers()
    finally:
        proposal.close()
    return result, why


def _confined(sched_key: SchedulingKey, same: Constraint | None) -> SchedulingKey:
    return (
        replace(sched_key, selector=replace(sched_key.selector, constraints=(*sched_key.selector.constraints, same)))
        if same
        else sched_key
    )
