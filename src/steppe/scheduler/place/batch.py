"""Collects the allocations made for one want into the compact form that a plan carries."""

from collections import Counter
from collections.abc import Sequence

from steppe.model.allocation import Allocation
from steppe.model.ids import new_packed_ids, pack_ids
from steppe.scheduler.place.trial import NO_GRANTS, Trial, needs_grants
from steppe.scheduler.want import Seat, Want
from steppe.state.changes import Detail, Placement

NO_DETAIL = Detail()


class Batch:
    def __init__(self, trial: Trial, want: Want) -> None:
        self._trial, self._want = trial, want
        self._needs_grants = needs_grants(want.group)
        self._rows: list[int] = []
        self._slots: list[int] = []
        self._details: dict[int, Detail] = {}
        self.evicted: list[Allocation] = []
        self.superseded: list[Allocation] = []
        trial.placed.append((want.group.name, self._rows))

    def __len__(self) -> int:
        return len(self._rows)

    def add_slots(self, rows: Sequence[int], slots: Sequence[int]) -> None:
        if self._needs_grants:
            for row, slot in zip(rows, slots, strict=True):
                self.add(row, Seat(slot))
            return
        for row, times in Counter(rows).items() if len(rows) > 1 else ((row, 1) for row in rows):
            self._trial.take(row, self._want.group, times)
        self._rows += rows
        self._slots += slots

    def add(self, row: int, seat: Seat, victims: Sequence[Allocation] = ()) -> None:
        trial, group = self._trial, self._want.group
        if any(each.roster and each.live for each in victims):  # a gang goes whole
            gangs = {each.job.key: each for each in victims if each.roster and each.live}
            mates = (mate for each in gangs.values() for mate in trial.table.state.gang_of(each))
            victims = list({each.id: each for each in (*victims, *mates)}.values())
        for victim in victims:
            trial.release(victim)
        ports, devices = NO_GRANTS
        if self._needs_grants:
            ports, devices = trial.take_with_grants(row, group)
        else:
            trial.take(row, group, 1)
        evicted = [each for each in victims if each.live]
        self.evicted += evicted
        if self._want.supersedes and seat.previous:
            self.superseded.append(seat.previous)
        previous_id = seat.previous.id if seat.previous else ""
        detail = Detail(ports, devices, pack_ids(each.id for each in evicted), previous_id, seat.reschedules)
        if detail != NO_DETAIL:
            self._details[len(self._rows)] = detail
        self._rows.append(row)
        self._slots.append(seat.slot)

    def placement(self) -> Placement:
        want, nodes = self._want, self._trial.table.nodes
        numbers = {row: number for number, row in enumerate(dict.fromkeys(self._rows))}
        return Placement(
            group=want.group.name,
            job_version=want.job.version,
            ids=new_packed_ids(self._trial.rng, len(self._rows)),
            slots=tuple(self._slots),
            nodes=pack_ids([nodes[row].id for row in numbers]),
            node_numbers=tuple([numbers[row] for row in self._rows]),
            details=self._details,
            deployment_id=want.deployment_id,
            canary=want.canary,
        )
