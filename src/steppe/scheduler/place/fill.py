"""Placing as much of one want as there is room for."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.evaluation import Held, Shortfall
from steppe.scheduler.ask import Ask, distinct_rules
from steppe.scheduler.place import preemption, reclaim
from steppe.scheduler.place.batch import Batch
from steppe.scheduler.place.choice import choose
from steppe.scheduler.place.company import Company
from steppe.scheduler.place.trial import Trial, grant
from steppe.scheduler.want import Seat, Want


class Filler:
    def __init__(self, trial: Trial, want: Want, ask: Ask) -> None:
        self._trial, self._want, self._ask = trial, want, ask
        state = trial.table.state
        pool = state.pools.get(ask.site.pool)
        self._algorithm = (pool and pool.algorithm) or state.settings.algorithm
        self._may_preempt = ask.may_preempt(state.settings) and (
            want.job.type != "batch" or ask.priority >= preemption.least_evicting_priority(state, want.job.queue_name)
        )
        self.batch = Batch(trial, want)

    def fill(self, limit: int) -> Want:
        """Try up to `limit` allocations, and return what is still wanted."""
        want = self._want
        if want.job.runs_on_every_node:
            left = self._pinned(want.seats, limit)
            tried_at = want.tried_at if len(self.batch) == limit else self._trial.table.loaded.now
            return replace(want, seats=left, tried_at=tried_at)
        seats, later = want.seats[:limit], want.seats[limit:]
        if want.supersedes:
            return replace(want, seats=[*self._superseding(seats), *later])

        count = min(limit, want.count)
        if want.group.sticky and seats:
            seats = self._stay_put(seats)
            want, count = replace(want, seats=[*seats, *later]), count - len(self.batch)
        before = len(self.batch)
        avoid = {each.node_id for seat in seats for each in seat.reschedules}
        rows = choose(self._trial, want, self._ask, count, self._algorithm, avoid) if count else []
        for row, seat in zip(rows, seats, strict=False):
            self.batch.add(row, seat)
        if plain := rows[len(seats) :]:
            self.batch.add_slots(plain, want.slots[: len(plain)])
        if len(rows) < count:
            for position, (row, victims) in zip(range(len(rows), count), self._openings(), strict=False):
                seat = seats[position] if position < len(seats) else Seat(want.slots[position - len(seats)])
                self.batch.add(row, seat, victims)
        placed = len(self.batch) - before
        return replace(want, seats=want.seats[placed:], slots=want.slots[max(0, placed - len(want.seats)) :])

    def explain(self, left: Want) -> tuple[Shortfall, bool]:
        """Why the rest found no node, and whether that holds for any job with the same ask."""
        trial, ask, table = self._trial, self._ask, self._trial.table
        if left.job.runs_on_every_node:
            among = np.zeros(len(table.accepting), np.bool_)
            among[[table.row_of[seat.node_id] for seat in left.seats]] = True
            shortfall = trial.db.explain(ask, among)
        else:
            shortfall = trial.db.explain(ask)
        if (hold := trial.hold_on(ask)) and (kept := len(trial.db.fitting(ask)) - len(trial.fitting(ask))):
            shortfall = replace(shortfall, rejections=(*shortfall.rejections, (Held(hold.job[1], hold.job[0]), kept)))
        limited = bool(distinct_rules(left.job, left.group))
        if limited and len(rows := trial.fitting(ask)):
            for reason, barred in Company(trial, left).barred:
                if count := int(np.count_nonzero(barred[rows])):
                    shortfall = replace(shortfall, rejections=(*shortfall.rejections, (reason, count)))
                rows = rows[~barred[rows]]
            return shortfall, False
        # A job never evicts its own, so with preemption on, one that has allocations may fail where another would not.
        has_own = self._may_preempt and (limited or table.state.job_scope(left.job.key).live_allocations > 0)
        return shortfall, not (left.supersedes or left.job.runs_on_every_node or has_own)

    def _openings(self) -> Iterable[tuple[int, list[Allocation]]]:
        if claim := self._trial.claim:
            return reclaim.openings(self._trial, self._want, self._ask, claim)
        return preemption.openings(self._trial, self._want, self._ask) if self._may_preempt else ()

    def _stay_put(self, seats: Sequence[Seat]) -> list[Seat]:
        """Put each where its predecessor left its data, if there is room. Returns the others."""
        trial, want, others = self._trial, self._want, []
        limited = bool(distinct_rules(want.job, want.group))
        for seat in seats:
            row = trial.table.row_of.get(seat.previous.node_id) if seat.previous else None
            fits = row is not None and row in trial.fitting(self._ask)
            if row is None or not fits or (limited and any(barred[row] for _, barred in Company(trial, want).barred)):
                others.append(seat)
            else:
                self.batch.add(row, seat)
        return others

    def _superseding(self, seats: Sequence[Seat]) -> list[Seat]:
        """Replace as many as can be, counting the room of only those that are replaced. Returns the others."""
        trial, nodes = self._trial, self._trial.table.nodes
        trying, left = list(seats), list[Seat]()
        for seat in trying:
            trial.release(_predecessor(seat))
        if self._want.group.sticky:
            trying = self._stay_put(trying)
        while trying:
            rows = choose(trial, self._want, self._ask, len(trying), self._algorithm, ())
            if len(rows) == len(trying):
                for row, seat in zip(rows, trying, strict=True):
                    self.batch.add(row, seat)
                break
            # Fewer fit. Go on with those whose room was used, and see whether that is still enough.
            used = {nodes[row].id for row in rows}
            trying.sort(key=lambda seat: _predecessor(seat).node_id not in used)
            for seat in trying[len(rows) :]:
                trial.restore(_predecessor(seat))
                left.append(seat)
            del trying[len(rows) :]
        while left and self._may_preempt and self._supersede_by_preemption(left[0]):
            del left[0]
        return left

    def _supersede_by_preemption(self, seat: Seat) -> bool:
        self._trial.release(_predecessor(seat))
        for row, victims in preemption.openings(self._trial, self._want, self._ask):
            self.batch.add(row, seat, victims)
            return True
        self._trial.restore(_predecessor(seat))
        return False

    def _pinned(self, seats: Sequence[Seat], limit: int) -> list[Seat]:
        """Returns the seats that are left. One whose node no longer accepts work is no longer wanted."""
        trial, want, table = self._trial, self._want, self._trial.table
        is_open = trial.db.view(self._ask.site).open
        has_limits = any(rule.operator == "distinct_property" for rule, _ in distinct_rules(want.job, want.group))
        left = []
        for seat in seats:
            row = table.row_of.get(seat.node_id)
            if row is None or not is_open[row]:
                continue
            if len(self.batch) == limit or table.loaded.rows[row] <= want.tried_at:
                left.append(seat)
                continue
            if want.supersedes:
                trial.release(_predecessor(seat))
            barred = has_limits and any(mask[row] for _, mask in Company(trial, want).barred)
            victims = None if barred else self._room_on(row)
            if victims is not None:
                self.batch.add(row, seat, victims)
                continue
            if want.supersedes:
                trial.restore(_predecessor(seat))
            if not barred:
                left.append(seat)
        return left

    def _room_on(self, row: int) -> list[Allocation] | None:
        trial = self._trial
        node = trial.table.nodes[row]
        if grant(node, trial.table.load(node.id), self._want.group, trial.rng) is not None:
            return []
        return preemption.victims_on(trial, self._want, row) if self._may_preempt else None


def _predecessor(seat: Seat) -> Allocation:
    assert seat.previous is not None
    return seat.previous
