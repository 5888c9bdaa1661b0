"""Making room for a queue's claim: as few victims as will do, and of those the newest."""

from collections.abc import Iterator, Sequence

from steppe.model.allocation import Allocation
from steppe.scheduler.ask import Ask, distinct_rules
from steppe.scheduler.place.company import Company
from steppe.scheduler.place.trial import Trial, grant
from steppe.scheduler.queues.claim import Claim, Victim
from steppe.scheduler.want import Want

LOOK_AHEAD = 500  # victims past the first way to make room, for a way that needs fewer


def openings(trial: Trial, want: Want, ask: Ask, claim: Claim) -> Iterator[tuple[int, list[Allocation]]]:
    """Rows and their victims. The caller takes each opening before it asks for the next."""
    limited = bool(distinct_rules(want.job, want.group))
    while trial.table.nodes:
        allowed = trial.db.view(ask.site).open.copy()
        for _, barred in Company(trial, want).barred if limited else ():
            allowed &= ~barred
        # An earlier victim may have left more room than was needed, and a gang leaves some on many nodes.
        if free := [row for row in trial.fitting(ask).tolist() if allowed[row]][:1]:
            yield free[0], []
            continue
        found = _cheapest(trial, want, claim, allowed.tolist())
        if found is None:
            return
        row, victims = found
        claim.take(victims)
        stopping = _stopping(trial, row)
        yield row, [*stopping, *(each for victim in victims for each in victim.allocations)]


def _cheapest(trial: Trial, want: Want, claim: Claim, allowed: Sequence[bool]) -> tuple[int, list[Victim]] | None:
    best: tuple[int, int, list[Victim]] | None = None
    by_row: dict[int, list[Victim]] = {}
    patience = LOOK_AHEAD
    for victim in claim.victims:
        if victim.allocations[0].id in trial.released:
            continue
        for row in dict.fromkeys(trial.table.row_of.get(each.node_id, -1) for each in victim.allocations):
            if row < 0 or not allowed[row]:
                continue
            by_row.setdefault(row, []).append(victim)
            needed = _needed(trial, want, row, by_row[row])
            if needed is not None and claim.allows(needed):
                cost = sum(len(each.allocations) for each in needed)
                if best is None or cost < best[0]:
                    best = (cost, row, needed)
        if best and (best[0] <= 1 or not (patience := patience - 1)):
            break
    return best[1:] if best else None


def _needed(trial: Trial, want: Want, row: int, victims: Sequence[Victim]) -> list[Victim] | None:
    """Those of them without which one allocation would not fit; None if it does not even so."""
    node = trial.table.nodes[row]
    load = trial.table.load(node.id).copy()

    def count(victim: Victim, times: int) -> None:
        for each in victim.allocations:
            if each.node_id == node.id:
                load.add_allocation(each, times)

    for each in _stopping(trial, row):
        load.add_allocation(each, -1)
    for victim in victims:
        count(victim, -1)
    if grant(node, load, want.group, trial.rng) is None:
        return None
    needed = []
    for victim in sorted(victims, key=_first_spared):
        count(victim, 1)
        if grant(node, load, want.group, trial.rng) is None:
            count(victim, -1)
            needed.append(victim)
    return needed


def _first_spared(victim: Victim) -> tuple[int, ...]:
    """Gangs, which cost many allocations; then the small, of which more would be needed; then the old."""
    first = victim.allocations[0]
    size = first.group.size
    return (-len(victim.allocations), size.gpu, size.cores, size.cpu, size.memory_mb, first.create_index)


def _stopping(trial: Trial, row: int) -> list[Allocation]:
    holding = trial.table.state.allocations_holding(trial.table.nodes[row].id)
    return [each for each in holding if not each.live and each.id not in trial.released]
