"""A group of a service or batch job: slots 0 to count - 1, each filled by one allocation."""

from collections.abc import Iterable, Sequence

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment, Rollout
from steppe.model.group import Group
from steppe.scheduler.reconcile import reschedule, rollout, standing
from steppe.scheduler.reconcile.outcome import Situation
from steppe.scheduler.want import Seat, Want


class Slots:
    """Who fills each slot, and what last happened in those that nobody fills. Surplus allocations are stopped."""

    def __init__(self, situation: Situation, group: Group, allocations: Iterable[Allocation]) -> None:
        self.holders: dict[int, Allocation] = {}
        self.finished: set[int] = set()
        self.vacated: dict[int, Allocation] = {}
        job = situation.job
        for allocation in allocations:
            slot = allocation.slot
            if slot >= group.count:
                situation.stop(allocation, "not-needed")
            elif standing.stays(situation, allocation):
                self._seat(situation, allocation)
            elif standing.finished(job, allocation):
                self.finished.add(slot)
            elif allocation.stop_cause != "duplicate":
                self.vacated[slot] = allocation
        for slot in self.finished & self.holders.keys():
            situation.stop(self.holders.pop(slot), "duplicate")
        if self.vacated:
            filled = self.finished | self.holders.keys()
            self.vacated = {slot: each for slot, each in self.vacated.items() if slot not in filled}

    def _seat(self, situation: Situation, allocation: Allocation) -> None:
        rival = self.holders.setdefault(allocation.slot, allocation)
        if rival is not allocation:
            kept = self.holders[allocation.slot] = standing.preferred(situation.job, (rival, allocation))
            surplus = allocation if kept is rival else rival
            situation.stop(surplus, "duplicate" if surplus.job.version == kept.job.version else "updated")

    def untouched(self, count: int) -> Sequence[int]:
        known = self.finished.union(self.holders, self.vacated)
        if not known:
            return range(count)
        return [] if len(known) == count else [slot for slot in range(count) if slot not in known]


class CountedGroup:
    """Takes stock first, so that the job can decide on a deployment; `finish` then says what is wanted."""

    def __init__(self, situation: Situation, group: Group, allocations: Sequence[Allocation]) -> None:
        self._situation, self.group = situation, group
        self._has_run = any(each.job.version == situation.job.version for each in allocations)
        canaries = [each for each in allocations if each.canary]
        if canaries:
            allocations = [each for each in allocations if not each.canary]
            trying = rollout.joining(situation.deployment, group)
            for abandoned in (each for each in canaries if each.deployment_id != trying):
                situation.stop(abandoned, "not-needed")
            canaries = [each for each in canaries if each.deployment_id == trying]
        self._slots = Slots(situation, group, allocations)
        self._canaries = canaries
        holders = [self._slots.holders[slot] for slot in sorted(self._slots.holders)]
        self._in_place, self._outdated = standing.split_by_update(situation, group, holders)

    def rollout(self) -> Rollout | None:
        """Its part in a new deployment, if it has any change to roll out."""
        group = self.group
        if group.update is None or not group.count or (self._has_run and not self._in_place and not self._outdated):
            return None
        return rollout.new_rollout(group, group.count, min(group.update.canary, group.count) if self._outdated else 0)

    def finish(self, deployment: Deployment | None) -> None:
        situation, group, slots = self._situation, self.group, self._slots
        job, wants = situation.job, situation.outcome.wants
        deployment_id = rollout.joining(deployment, group)
        held_back = rollout.holds_back(deployment, group)
        if self._in_place:
            situation.outcome.upgrades.append((self._in_place, deployment_id))

        # While the new version is held back, what is lost comes back as the version that it was.
        seats: list[Seat] = []
        older_seats: dict[int, list[Seat]] = {}
        for _, last in sorted(slots.vacated.items()):
            if seat := self._replacement(last, deployment, held_back):
                keeps_version = held_back and last.job.version != job.version
                (older_seats.setdefault(last.job.version, []) if keeps_version else seats).append(seat)
        for same_version in older_seats.values():
            sample = slots.vacated[same_version[0].slot]
            wants.append(Want(sample.job, sample.group, same_version))
        fresh = () if held_back else slots.untouched(group.count)
        if seats or fresh:
            wants.append(Want(job, group, seats, fresh, deployment_id=deployment_id))

        if deployment and deployment_id and deployment.groups[group.name].awaits_promotion:
            self._want_canaries(deployment)
        if self._outdated:
            failed = (each for each in slots.vacated.values() if each.client_status == "failed")
            allowed = rollout.allowance(deployment, group, (*slots.holders.values(), *failed))
            if allowed is not None and deployment_id:
                allowed = max(0, allowed - len(seats) - len(fresh) - len(self._in_place))
            if updates := [Seat(each.slot, each) for each in self._outdated[:allowed]]:
                wants.append(Want(job, group, updates, supersedes=True, deployment_id=deployment_id))

    def _want_canaries(self, deployment: Deployment) -> None:
        """A canary takes the slot of an allocation that it will replace, so that promotion leaves each slot once."""
        situation, group = self._situation, self.group
        canaries = Slots(situation, group, self._canaries)
        if deployment.status != "running":
            return
        seats = [seat for last in canaries.vacated.values() if (seat := self._replacement(last, deployment, False))]
        missing = deployment.groups[group.name].desired_canaries - len(canaries.holders) - len(canaries.vacated)
        unused = canaries.untouched(group.count)
        outdated = {each.slot for each in self._outdated}
        fresh = sorted(unused, key=lambda slot: (slot not in outdated, slot in self._slots.holders))[: max(0, missing)]
        if seats or fresh:
            situation.outcome.wants.append(Want(situation.job, group, seats, fresh, False, deployment.id, canary=True))

    def _replacement(self, last: Allocation, deployment: Deployment | None, held_back: bool) -> Seat | None:
        """The seat for a slot that `last` has left; None if it stays empty, for now or for good."""
        situation = self._situation
        if last.client_status == "failed" and last.desired_status == "run":
            if last.job.version != situation.job.version and not held_back:
                return Seat(last.slot, last)  # a new version deserves a fresh start
            return reschedule.seat_after(situation, self.group, last, deployment)
        if last.stop_cause in ("job-stopped", "not-needed") or (last.ended and last.desired_status == "run"):
            return None if held_back and last.stop_cause else Seat(last.slot)

        # A node that is cut off stops such an allocation by itself; wait for that, so that two never run at once.
        policy, node = last.group.disconnect, situation.nodes.get(last.node_id)
        if policy and policy.stop_on_client_after_ns is not None and node and node.status != "ready":
            gone_at = node.status_time_ns + policy.stop_on_client_after_ns
            if not situation.is_due(last, gone_at):
                situation.revisit(last, gone_at, "node-update")
                return None
        return Seat(last.slot, last, last.reschedules)
