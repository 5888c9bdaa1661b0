"""One attempt to place all that a job requests."""

from collections.abc import Callable, Iterator, Sequence

from steppe.model.evaluation import Shortfall
from steppe.model.job import Job
from steppe.scheduler.place.gang import attempt_gang
from steppe.scheduler.place.group import GroupPlacer
from steppe.scheduler.place.limits import AdmissionLimits
from steppe.scheduler.place.proposal import ProposedPlan
from steppe.scheduler.place.result import AttemptResult, PlacementFailure
from steppe.scheduler.reconcile.result import ReconcileResult
from steppe.scheduler.request import PlacementRequest
from steppe.scheduler.scheduling_key import SchedulingKey, single
from steppe.scheduler.sticky import key_of_request


def place_job(
    begin: Callable[[], ProposedPlan],
    job: Job,
    reconciled: ReconcileResult,
    limits: AdmissionLimits,
    *,
    limit: int,
    known_failure: Callable[[SchedulingKey], Shortfall | None] | None = None,
) -> AttemptResult:
    """Find nodes for up to `limit` allocations. The room of those that the same plan stops may be reused.

    `known_failure` names the scheduling keys that have failed with no room freed since; those are not tried again.
    """
    if job.gang:
        return attempt_gang(begin, job, reconciled, limits)
    result, proposal = AttemptResult(), begin()
    try:
        for allocation, _ in reconciled.stops:
            proposal.release(allocation)
        for request in _apart(reconciled.requests, is_limited=limits.binding):
            if result.placed == limit:
                result.left.append(request)
                result.cut_short = True
            else:
                _try(result, proposal, request, limits, limit, known_failure)
        result.takeovers = proposal.takeovers()
    finally:
        proposal.close()
    return result


def _apart(requests: Sequence[PlacementRequest], *, is_limited: bool) -> Iterator[PlacementRequest]:
    """Allocations cannot be placed in bulk if each has a volume or a claim of its own.

    Nor, under a limit, can those that replace different versions, which give back other amounts to other accounts.
    """
    for request in requests:
        if request.count > 1 and request.group.volumes and request.is_by_slot:
            yield from request.one_by_one()
        elif request.count > 1 and request.supersedes and is_limited:
            yield from request.by_replaced_version()
        else:
            yield request


def _try(
    result: AttemptResult,
    proposal: ProposedPlan,
    request: PlacementRequest,
    job_limits: AdmissionLimits,
    limit: int,
    known_failure: Callable[[SchedulingKey], Shortfall | None] | None,
) -> None:
    sched_key = key_of_request(proposal.table.state, request)
    limits = job_limits.of_version(request.job)
    first = request.replacements[0].previous if request.supersedes and request.replacements else None
    replaced = [first] if first and limits.binding else []
    allowed, barrier = limits.allowance(sched_key.size, replaced)
    has_shared_limits = limits is job_limits and not (
        proposal.released or request.supersedes or request.job.runs_on_every_node
    )
    left, why, general = request, None, has_shared_limits
    if allowed and not (why := known_failure(sched_key) if known_failure and has_shared_limits else None):
        placer = GroupPlacer(proposal, request, sched_key)
        left = placer.fill(min(limit - result.placed, allowed))
        result.add(placer.builder)
        limits.spend(sched_key.size, len(placer.builder), replaced)
        allowed -= len(placer.builder)
        if not left.count and request.count:
            return
        if allowed and result.placed == limit:
            result.left.append(left)
            result.cut_short = True
            return
        if allowed:
            why, general = placer.explain(left)
    failure = PlacementFailure(
        single(sched_key),
        why or Shortfall("", 0, barrier=barrier),
        general and limits is job_limits,
        times=left.count,
        lacks_room=why is not None,
        may_evict=sched_key.may_preempt(proposal.table.state.settings),
        awaits_own_limit=why is None and limits.is_own(barrier),
    )
    result.fall_short(left, failure.why)
    if left.count:
        result.failures.append(failure)
