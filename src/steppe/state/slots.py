"""The index of a job's slots, by which a change to one slot costs the same in a job of any size.

Invariant: a slot outside `unsettled` and `outdated` needs nothing from the reconciler. It is empty, has one sound and
proven allocation of the current version, or is batch work that has ended for good.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import sub

import msgspec
from pyroaring import BitMap

from steppe.model.allocation import Allocation
from steppe.model.group import Group
from steppe.model.indexes import NO_INDEXES, IndexSet, pack_indexes, unpack_indexes
from steppe.model.job import Job, JobRecord
from steppe.model.node import Node
from steppe.model.outcome import Outcome
from steppe.model.rescheduling import next_attempt_ns
from steppe.state.room import tally


class GroupSlots(msgspec.Struct, gc=False):
    latest: dict[int, str] = {}  # each slot's newest allocation
    earlier: dict[int, tuple[str, ...]] = {}  # and any others, oldest first
    filled: BitMap = msgspec.field(default_factory=BitMap)  # the keys of `latest`
    holding: BitMap = msgspec.field(default_factory=BitMap)  # those with an allocation that has not ended
    unsettled: BitMap = msgspec.field(default_factory=BitMap)
    outdated: BitMap = msgspec.field(default_factory=BitMap)  # settled, but for their allocation's version
    live_on: dict[str, int] = {}  # live allocations by node, for a job that spreads them
    ended: dict[Outcome, BitMap] = {}  # for good, under the current work
    stale: set[int] = set()  # to be judged again before the sets above are read

    def ids(self, slot: int) -> tuple[str, ...]:
        return (*self.earlier.get(slot, ()), self.latest[slot]) if slot in self.latest else ()

    def add(self, allocation: Allocation) -> None:
        if (slot := allocation.slot) in self.latest:
            self.earlier[slot] = self.ids(slot)
        self.latest[slot] = allocation.id
        self.stale.add(slot)

    def remove(self, allocation: Allocation) -> None:
        slot = allocation.slot
        others = [each for each in self.ids(slot) if each != allocation.id]
        self.earlier.pop(slot, None)
        del self.latest[slot]
        if others:
            self.latest[slot] = others.pop()
        if others:
            self.earlier[slot] = tuple(others)
        self.stale.add(slot)


class SlotIndex:
    """Of one job, for as long as its work stays the same."""

    def __init__(self, job: Job, allocations: Iterable[Allocation]) -> None:
        self.job = job
        self.counts_nodes = (
            job.type == "service"
            or bool(job.spreads or job.constraints)
            or any(group.spreads or group.constraints for group in job.groups)
        )
        self._stale: dict[str, None] = {}  # the groups that may have stale slots
        self.groups = {group.name: GroupSlots() for group in job.groups}
        self.strays: dict[str, None] = {}  # allocations of a purged job or a removed group that have not ended
        for allocation in allocations:
            self.follow(None, allocation)

    def continue_as(self, job: Job) -> None:
        self.job = job
        for slots in self.groups.values():
            slots.stale.update(slots.holding)
        self._stale = dict.fromkeys(self.groups)

    def follow(self, before: Allocation | None, after: Allocation | None) -> None:
        either = after or before
        assert either is not None
        slots = self._slots_of(either)
        if slots is None:
            self.strays.pop(either.id, None)
            if after and not after.ended:
                self.strays[after.id] = None
            return
        self._stale[either.group_name] = None
        if self.counts_nodes and (change := bool(after and after.live) - bool(before and before.live)):
            tally(slots.live_on, either.node_id, change)
        if before is None:
            slots.add(either)
        elif after is None:
            slots.remove(before)
        elif not (_is_sound(before) and _is_sound(after) and before.job is after.job) or after.deployment_id:
            slots.stale.add(after.slot)

    def follow_placed(self, allocations: Sequence[Allocation], nodes: Mapping[str, Node]) -> None:
        """A quicker `follow` of new allocations of one group and version."""
        slots, numbers = self._slots_of(allocations[0]), [each.slot for each in allocations]
        are_sound = allocations[0].job.is_version(self.job) and all(map(_is_sound, allocations))
        are_reachable = all(_is_ready(nodes.get(node_id)) for node_id in {each.node_id for each in allocations})
        are_fresh = slots and len(set(numbers)) == len(numbers) and slots.latest.keys().isdisjoint(numbers)
        if slots and are_sound and are_reachable and are_fresh and not self.counts_nodes:
            slots.latest.update(zip(numbers, [each.id for each in allocations], strict=True))
            slots.filled.update(numbers)
            slots.holding.update(numbers)
            return
        for allocation in allocations:
            self.follow(None, allocation)

    def follow_stopped(self, stopped: Sequence[Allocation]) -> None:
        """A quicker `follow` of allocations of one group and version that were live, and have been told to stop."""
        if (slots := self._slots_of(stopped[0])) is None:
            return
        for allocation in stopped if self.counts_nodes else ():
            tally(slots.live_on, allocation.node_id, -1)
        numbers = BitMap([each.slot for each in stopped])
        slots.unsettled |= numbers
        slots.outdated -= numbers

    def doubt(self, allocation: Allocation) -> None:
        """Have its slot judged again."""
        if slots := self._slots_of(allocation):
            slots.stale.add(allocation.slot)
            self._stale[allocation.group_name] = None

    def refresh(self, allocations: Mapping[str, Allocation], nodes: Mapping[str, Node]) -> None:
        for name in self._stale:
            group, slots = self.job.group(name), self.groups[name]
            assert group is not None
            for slot in slots.stale:
                self._judge(group, slots, slot, [allocations[each] for each in slots.ids(slot)], nodes)
            if slots.stale:
                slots.stale = set()
        self._stale.clear()

    def _judge(
        self, group: Group, slots: GroupSlots, slot: int, own: list[Allocation], nodes: Mapping[str, Node]
    ) -> None:
        for indexes in (slots.filled, slots.holding, slots.unsettled, slots.outdated, *slots.ended.values()):
            indexes.discard(slot)
        if not own:
            return
        slots.filled.add(slot)
        job, unended = self.job, []
        outcome: Outcome = ""
        for each in own:
            if not each.ended:
                unended.append(each)
            elif each.has_done_work_of(job):
                outcome = "succeeded"
        if unended:
            slots.holding.add(slot)
            only = unended[0]
            is_settled = len(unended) == 1 and not outcome and _is_sound(only) and _is_ready(nodes.get(only.node_id))
            for each in own:
                is_settled = is_settled and not (each.canary and each.desired_status == "run")
            if is_settled and not only.job.is_version(job):
                slots.outdated.add(slot)
            elif only.deployment_id and not (only.health and only.health.healthy):
                is_settled = False
        else:
            if not outcome:
                last = next((each for each in reversed(own) if each.stop_cause != "duplicate"), None)
                outcome = last.outcome if last and _has_failed_for_good(job, group, last) else ""
            is_settled = bool(outcome)
        if outcome:
            slots.ended.setdefault(outcome, BitMap()).add(slot)
        if not is_settled:
            slots.unsettled.add(slot)

    def _slots_of(self, allocation: Allocation) -> GroupSlots | None:
        is_own = allocation.job.create_index == self.job.create_index
        return self.groups.get(allocation.group_name) if is_own else None


def settled_slots(record: JobRecord, group: str) -> dict[Outcome, IndexSet]:
    stored = record.settled.get(group, {}) if record.settled else {}
    return {outcome: unpack_indexes(packed) for outcome, packed in stored.items()}


def with_settled(record: JobRecord, group: str, slots: IndexSet, outcome: Outcome) -> JobRecord:
    """With this outcome for the slots, in place of any other."""
    sets = {each: indexes - slots for each, indexes in settled_slots(record, group).items()}
    if outcome:
        sets[outcome] = sets.get(outcome, NO_INDEXES) | slots
    packed = {each: pack_indexes(indexes) for each, indexes in sets.items() if indexes}
    settled = {name: each for name, each in ((record.settled or {}) | {group: packed}).items() if each}
    return msgspec.structs.replace(record, settled=settled or None)


def wanted_slots(record: JobRecord, group: Group) -> IndexSet:
    """Those that the reconciler looks after."""
    return without(group.slots, settled_slots(record, group.name).values())


def without(indexes: IndexSet, others: Iterable[IndexSet]) -> IndexSet:
    return reduce(sub, others, indexes)


def slot_outcomes(record: JobRecord, array: SlotIndex, group: Group) -> dict[Outcome, IndexSet]:
    """The slots that have ended for good. A success counts even if a cancellation was on its way."""
    slots, stored = array.groups[group.name], settled_slots(record, group.name)
    left, found = BitMap(group.slots), dict[Outcome, IndexSet]()
    for outcome in sorted(stored.keys() | slots.ended.keys(), key=lambda each: (each != "succeeded", each)):
        own = left & (slots.ended.get(outcome, NO_INDEXES) | stored.get(outcome, NO_INDEXES))
        if outcome != "succeeded":
            own -= slots.holding
        if own:
            found[outcome] = own
            left -= own
    if record.job.stop and (left := left - slots.holding):
        found["cancelled"] = left | found.get("cancelled", NO_INDEXES)
    return found


def _is_sound(allocation: Allocation) -> bool:
    return allocation.live and not allocation.migrate and allocation.client_status != "unknown"


def _is_ready(node: Node | None) -> bool:
    return node is not None and node.status == "ready"


def _has_failed_for_good(job: Job, group: Group, last: Allocation) -> bool:
    has_failed = (
        job.runs_to_completion
        and last.client_status == "failed"
        and last.desired_status == "run"
        and last.job.has_work_of(job)
    )
    is_forced = last.force_reschedule or last.requeued
    return has_failed and not is_forced and next_attempt_ns(group.reschedule, last) is None
