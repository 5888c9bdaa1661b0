"""What the reconciler asks of the placer."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from steppe.model.allocation import Allocation, Reschedule
from steppe.model.base import Record
from steppe.model.group import Group
from steppe.model.job import Job


class Replacement(Record, frozen=True):
    """One requested allocation that follows another, or that is pinned to a node."""

    slot: int
    previous: Allocation | None = None
    reschedules: tuple[Reschedule, ...] = ()
    node_id: str = ""  # for a job that runs on every node


class PlacementRequest(Record, frozen=True):
    """Allocations of one group of one job version. The version is an older one while a rollout is held back."""

    job: Job
    group: Group
    replacements: Sequence[Replacement] = ()
    slots: Sequence[int] = ()  # wanted for the first time, so that there is no more to say of them
    supersedes: bool = False  # each previous allocation still runs, and stops only if its replacement has a node
    deployment_id: str = ""
    canary: bool = False
    tried_at: int = 0  # the node table's stamp when pinned replacements last failed; unchanged nodes fail again

    @property
    def count(self) -> int:
        return len(self.replacements) + len(self.slots)

    @property
    def first_slot(self) -> int:
        return self.replacements[0].slot if self.replacements else self.slots[0] if self.slots else 0

    @property
    def is_by_slot(self) -> bool:
        """Whether its allocations need different nodes according to their slots."""
        return not self.job.runs_on_every_node and self.group.has_volumes_by_slot

    def one_by_one(self) -> "Iterator[PlacementRequest]":
        yield from (replace(self, replacements=[replacement], slots=()) for replacement in self.replacements)
        yield from (replace(self, replacements=(), slots=[slot]) for slot in self.slots)

    def by_replaced_version(self) -> "Iterator[PlacementRequest]":
        """Of a request that `supersedes`."""
        alike: dict[int | None, list[Replacement]] = {}
        for each in self.replacements:
            alike.setdefault(each.previous.job.version if each.previous else None, []).append(each)
        return (replace(self, replacements=replacements) for replacements in alike.values())
