"""What reconciling a job comes to, and what every part of it knows."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

import msgspec

from steppe.model.allocation import Allocation, StopCause
from steppe.model.deployment import Deployment
from steppe.model.evaluation import Evaluation, Trigger
from steppe.model.job import Job, JobRecord
from steppe.model.node import Node
from steppe.scheduler.request import PlacementRequest
from steppe.scheduler.scheduling_key import NodeSelector
from steppe.state.changes import Change
from steppe.state.slots import SlotIndex

T = TypeVar("T")


class Feasibility(Protocol):
    def suits(self, selector: NodeSelector, node_id: str) -> bool:
        """Whether the node meets the selector's constraints, whatever its status and its load."""

    def open_nodes(self, selector: NodeSelector) -> list[str]:
        """The nodes that meet them and accept work."""


class Revisit(msgspec.Struct, frozen=True, gc=False):
    """An allocation that needs another look at a known time."""

    time_ns: int
    trigger: Trigger
    allocation: Allocation


class ReconcileResult(msgspec.Struct, gc=False):
    stops: list[tuple[Allocation, StopCause]] = []
    lost: list[tuple[Allocation, StopCause]] = []  # stopped, with no node to confirm it
    unknown: list[Allocation] = []
    upgrades: list[tuple[list[Allocation], str]] = []  # of one group each, with the deployment that they join
    revisits: list[Revisit] = []
    requests: list[PlacementRequest] = []
    replaces: list[Allocation] = []  # a gang that goes on running unless all that is wanted finds room
    deployment_changes: list[Change] = []
    deployment_id: str = ""  # of the rollout under way
    is_split: bool = False  # some of its changes have been written, and the others may be out of date

    def split_off(self, current: Mapping[str, Allocation], most: int) -> "ReconcileResult | None":
        """Take out the next stops and updates, if there are too many for one entry or ever were."""
        if not (self.stops or self.lost or self.upgrades):
            return None
        count = len(self.stops) + len(self.lost) + sum(len(allocations) for allocations, _ in self.upgrades)
        if count <= (0 if self.is_split else most):
            return None
        part = ReconcileResult(deployment_changes=self.deployment_changes)
        self.deployment_changes, self.is_split = [], True
        if self.stops:
            part.stops = [each for each in _pop(self.stops, most) if each[0].id in current]
        elif self.lost:
            part.lost = [each for each in _pop(self.lost, most) if each[0].id in current]
        else:
            allocations, deployment_id = self.upgrades[-1]
            live = [each for each in _pop(allocations, most) if each.id in current and current[each.id].live]
            part.upgrades = [(live, deployment_id)] if live else []
            if not allocations:
                self.upgrades.pop()
        return part

    @property
    def changes_anything(self) -> bool:
        """Whether there is something to write even if nothing can be placed."""
        return bool(
            self.stops or self.lost or self.unknown or self.upgrades or self.revisits or self.deployment_changes
        )


class ReconcileContext(msgspec.Struct, gc=False):
    job: Job
    deployment: Deployment | None  # of this version, under way or ended
    nodes: Mapping[str, Node]
    evaluations: Mapping[str, Evaluation]
    feasibility: Feasibility
    now_ns: int
    reconciled: ReconcileResult
    may_turn_firm: bool = True  # whether work that was placed as preemptible may become firm as it runs
    record: JobRecord | None = None  # if its settled slots hold for this job
    index: SlotIndex | None = None  # if only the slots that need attention are looked at

    def stop(self, allocation: Allocation, cause: StopCause) -> None:
        stop(self.reconciled, self.nodes, allocation, cause)

    def revisit(self, allocation: Allocation, time_ns: int, trigger: Trigger) -> None:
        follow_up = self.evaluations.get(allocation.followup_eval_id)
        if follow_up is None or not follow_up.open or follow_up.trigger != trigger or follow_up.wait_until_ns < time_ns:
            self.reconciled.revisits.append(Revisit(time_ns, trigger, allocation))

    def is_due(self, allocation: Allocation, time_ns: int) -> bool:
        """Whether a wait is over, by the clock or because an operator forced the evaluation that was to end it."""
        follow_up = self.evaluations.get(allocation.followup_eval_id)
        return self.now_ns >= time_ns or (follow_up is not None and follow_up.forced > 0)


def reachable(nodes: Mapping[str, Node], allocation: Allocation) -> bool:
    node = nodes.get(allocation.node_id)
    return node is not None and node.status == "ready"


def stop(reconciled: ReconcileResult, nodes: Mapping[str, Node], allocation: Allocation, cause: StopCause) -> None:
    """Record that the allocation must end, unless it has, or its node is already stopping it."""
    if allocation.ended:
        return
    if not reachable(nodes, allocation):
        reconciled.lost.append((allocation, cause))
    elif allocation.desired_status == "run":
        reconciled.stops.append((allocation, cause))


def _pop(items: list[T], most: int) -> list[T]:
    taken = items[-most:]
    del items[-most:]
    return taken
