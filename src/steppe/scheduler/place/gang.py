"""Placing a gang: every member, or none."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from steppe.model.evaluation import GangApart, Shortfall
from steppe.model.job import Job
from steppe.model.placement import Constraint
from steppe.scheduler.ask import Ask, Bundle, Part, ask_of, distinct_rules
from steppe.scheduler.nodedb import rules
from steppe.scheduler.place.fill import Filler
from steppe.scheduler.place.result import Attempt, Miss
from steppe.scheduler.place.terms import Terms
from steppe.scheduler.place.trial import Trial
from steppe.scheduler.reconcile.outcome import Outcome
from steppe.scheduler.want import Want

VALUES_TRIED = 16  # of `same`, the tightest fits first


def bundle_of(job: Job, wants: Sequence[Want]) -> tuple[Bundle, list[Want]]:
    """With the wants in the order of its parts: the hardest to fit first."""
    assert job.gang is not None
    split = [each for want in wants for each in (want.one_by_one() if want.is_by_slot else [want])]
    split.sort(key=_ease)
    parts = tuple(
        Part(
            ask_of(job, want.group, want.first_slot),
            want.count,
            tuple((rule, spans_job) for rule, spans_job in distinct_rules(job, want.group)),
        )
        for want in split
    )
    return Bundle(parts, True, job.gang.same), split


def _ease(want: Want) -> tuple[int, ...]:
    size = want.group.size
    return (-size.gpu, -len(want.group.constraints), -size.cores, -size.memory_mb, -size.cpu)


def attempt_gang(begin: Callable[[], Trial], job: Job, outcome: Outcome, terms: Terms) -> Attempt:
    bundle, wants = bundle_of(job, outcome.wants)
    allowed, barrier = terms.allowance(bundle.size, outcome.replaces)
    why = Shortfall("", 0, barrier=barrier)
    may_evict = False
    if allowed:
        trial = _open(begin, outcome)
        try:
            may_evict = bundle.parts[0].ask.may_preempt(trial.table.state.settings)
            sites = list(_sites(trial, bundle, hopeful=may_evict or trial.claim is not None))
        finally:
            trial.close()
        most = 0
        # With no value that could do, a try across all of them still tells what is lacking.
        for same in sites or [None]:
            result, why = _try(_open(begin, outcome), bundle, wants, same)
            if not result.left and sites:
                result.superseded += outcome.replaces
                return result
            most = max(most, result.placed)
        members = sum(part.count for part in bundle.parts)
        why = replace(why, barrier=GangApart(members, most if sites else 0, bundle.same))
    result = Attempt()
    for want in outcome.wants:
        result.fall_short(want, why)
    general = not (outcome.replaces or outcome.stops)
    miss = Miss(bundle, why, general, lacks_room=bool(allowed), may_evict=may_evict)
    result.misses.append(terms.governed(miss))
    return result


def _open(begin: Callable[[], Trial], outcome: Outcome) -> Trial:
    trial = begin()
    for allocation in (*(each for each, _ in outcome.stops), *outcome.replaces):
        trial.release(allocation)
    return trial


def _sites(trial: Trial, bundle: Bundle, *, hopeful: bool) -> Iterator[Constraint | None]:
    """The values of `same` that may have room, as constraints. Work that can evict may hope for any value."""
    if not bundle.same or not trial.table.nodes:
        yield None
        return
    column = rules.attribute_column(trial.table, bundle.same)
    codes = column.codes()
    enough = np.array([value is not None for value in column.values])
    exists, room = enough.copy(), np.zeros(len(enough))
    for part in bundle.parts:
        rows = trial.fitting(part.ask)
        times = np.bincount(codes[rows], trial.capacity(part.ask, rows, 1 if part.one_per_node else 1 << 20), len(room))
        enough &= times >= part.count
        exists &= np.bincount(codes, trial.db.view(part.ask.site).open, len(room)) > 0
        room += times
    candidates = sorted(np.flatnonzero(enough).tolist(), key=room.__getitem__)
    if hopeful:
        candidates += sorted(np.flatnonzero(exists & ~enough).tolist(), key=lambda code: -room[code])
    for code in candidates[:VALUES_TRIED]:
        yield Constraint(bundle.same, "=", column.values[code] or "")


def _try(trial: Trial, bundle: Bundle, wants: Sequence[Want], same: Constraint | None) -> tuple[Attempt, Shortfall]:
    result, why = Attempt(), Shortfall("", 0)
    if trial.claim:
        trial.claim.start_over()
    try:
        for part, want in zip(bundle.parts, wants, strict=True):
            filler = Filler(trial, want, _confined(part.ask, same))
            left = filler.fill(want.count)
            result.add(filler.batch)
            if left.count:
                result.left.append(left)
                why = filler.explain(left)[0]
                break
        result.takeovers = trial.takeovers()
    finally:
        trial.close()
    return result, why


def _confined(ask: Ask, same: Constraint | None) -> Ask:
    return replace(ask, site=replace(ask.site, constraints=(*ask.site.constraints, same))) if same else ask
