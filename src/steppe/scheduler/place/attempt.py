"""One try at all that a job wants."""

from collections.abc import Callable, Sequence
from random import Random

import msgspec
from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.evaluation import Shortfall
from steppe.scheduler.ask import Ask, ask_of
from steppe.scheduler.nodedb.database import NodeDatabase
from steppe.scheduler.place.fill import Filler
from steppe.scheduler.place.trial import Trial
from steppe.scheduler.want import Want
from steppe.state.changes import Placement


class Miss(msgspec.Struct, frozen=True, gc=False):
    ask: Ask
    why: Shortfall
    general: bool  # whether any job with this ask would have failed alike


class Attempt(msgspec.Struct, gc=False):
    placements: list[Placement] = []
    takeovers: dict[str, bytes] = {}
    superseded: list[Allocation] = []
    evicted: list[Allocation] = []
    placed: int = 0
    left: list[Want] = []
    misses: list[Miss] = []
    shortfalls: dict[str, Shortfall] = {}  # by group
    cut_short: bool = False  # the limit was reached before everything had been tried


def attempt(
    db: NodeDatabase,
    wants: Sequence[Want],
    stopping: Sequence[Allocation],
    *,
    limit: int,
    rng: Random,
    known_miss: Callable[[Ask], Shortfall | None] = lambda _: None,
) -> Attempt:
    """Find nodes for up to `limit` allocations. `stopping` are stopped by the same plan, so their room may be reused.

    `known_miss` names asks that have failed with no room freed since; those are not tried again.
    """
    result, trial = Attempt(), Trial(db, rng)
    try:
        for allocation in stopping:
            trial.release(allocation)
        for want in wants:
            if result.placed == limit:
                result.left.append(want)
                result.cut_short = True
                continue
            ask = ask_of(want.job, want.group)
            on_shared_terms = not (trial.released or want.supersedes or want.job.runs_on_every_node)
            if on_shared_terms and (why := known_miss(ask)):
                _note_miss(result, want, Miss(ask, why, True))
            else:
                _fill(result, trial, want, ask, limit)
        result.takeovers = trial.takeovers()
    finally:
        trial.close()
    return result


def _fill(result: Attempt, trial: Trial, want: Want, ask: Ask, limit: int) -> None:
    filler = Filler(trial, want, ask)
    left = filler.fill(limit - result.placed)
    if batch := filler.batch:
        result.placements.append(batch.placement())
        result.superseded += batch.superseded
        result.evicted += batch.evicted
        result.placed += len(batch)
    if left.count and result.placed == limit:
        result.left.append(left)
        result.cut_short = True
    elif left.count or not want.count:
        why, general = filler.explain(left)
        _note_miss(result, left, Miss(ask, why, general))


def _note_miss(result: Attempt, left: Want, miss: Miss) -> None:
    name = left.group.name
    earlier = result.shortfalls.get(name)
    result.shortfalls[name] = replace(miss.why, group=name, missing=left.count + (earlier.missing if earlier else 0))
    if left.count:
        result.left.append(left)
        result.misses.append(miss)
