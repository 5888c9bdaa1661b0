"""One try at all that a job wants."""

from collections.abc import Callable, Iterator, Sequence

from steppe.model.allocation import Allocation
from steppe.model.evaluation import Shortfall
from steppe.model.job import Job
from steppe.scheduler.ask import Ask, ask_of, single
from steppe.scheduler.place.fill import Filler
from steppe.scheduler.place.gang import attempt_gang
from steppe.scheduler.place.result import Attempt, Miss
from steppe.scheduler.place.terms import Terms
from steppe.scheduler.place.trial import Trial
from steppe.scheduler.reconcile.outcome import Outcome
from steppe.scheduler.want import Want


def attempt(
    begin: Callable[[], Trial],
    job: Job,
    outcome: Outcome,
    terms: Terms,
    *,
    limit: int,
    known_miss: Callable[[Ask], Shortfall | None] | None = None,
) -> Attempt:
    """Find nodes for up to `limit` allocations. The room of those that the same plan stops may be reused.

    `known_miss` names asks that have failed with no room freed since; those are not tried again.
    """
    if job.gang:
        return attempt_gang(begin, job, outcome, terms)
    result, trial = Attempt(), begin()
    try:
        for allocation, _ in outcome.stops:
            trial.release(allocation)
        for want in _apart(outcome.wants):
            if result.placed == limit:
                result.left.append(want)
                result.cut_short = True
            else:
                _try(result, trial, want, terms, limit, known_miss)
        result.takeovers = trial.takeovers()
    finally:
        trial.close()
    return result


def _apart(wants: Sequence[Want]) -> Iterator[Want]:
    """Allocations that each have a volume of their own cannot be placed in bulk."""
    for want in wants:
        if want.count > 1 and want.group.volumes and want.is_by_slot:
            yield from want.one_by_one()
        else:
            yield want


def _try(
    result: Attempt,
    trial: Trial,
    want: Want,
    job_terms: Terms,
    limit: int,
    known_miss: Callable[[Ask], Shortfall | None] | None,
) -> None:
    ask, terms = ask_of(want.job, want.group, want.first_slot), job_terms.of_version(want.job)
    replaced = _smallest_predecessor(want) if want.supersedes and terms.binding else []
    allowed, barrier = terms.allowance(ask.size, replaced)
    on_shared_terms = terms is job_terms and not (trial.released or want.supersedes or want.job.runs_on_every_node)
    left, why, general = want, None, on_shared_terms
    if allowed and not (why := known_miss(ask) if known_miss and on_shared_terms else None):
        filler = Filler(trial, want, ask)
        left = filler.fill(min(limit - result.placed, allowed))
        result.add(filler.batch)
        terms.spend(ask.size, len(filler.batch), replaced)
        allowed -= len(filler.batch)
        if not left.count and want.count:
            return
        if allowed and result.placed == limit:
            result.left.append(left)
            result.cut_short = True
            return
        if allowed:
            why, general = filler.explain(left)
    miss = Miss(
        single(ask),
        why or Shortfall("", 0, barrier=barrier),
        general and terms is job_terms,
        times=left.count if why is None else min(left.count, allowed),
        lacks_room=why is not None,
        may_evict=ask.may_preempt(trial.table.state.settings),
    )
    result.fall_short(left, miss.why)
    if left.count:
        result.misses.append(terms.governed(miss) if terms.binding else miss)


def _smallest_predecessor(want: Want) -> list[Allocation]:
    olds = [seat.previous for seat in want.seats if seat.previous]
    return [min(olds, key=lambda each: (each.group.size.cpu, each.group.size.memory_mb))] if olds else []
