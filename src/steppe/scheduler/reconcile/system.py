"""A group of a system or sysbatch job: one allocation on each node that suits it.

A node never runs two of them, so a canary takes the place of its node's allocation. Until the canaries are promoted,
any other node that lacks an allocation gets the version from before.
"""

import math
from collections.abc import Sequence

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment, Rollout
from steppe.model.group import Group
from steppe.model.ids import pack_ids
from steppe.scheduler.reconcile import classify, rollout
from steppe.scheduler.reconcile.result import ReconcileContext
from steppe.scheduler.request import PlacementRequest, Replacement
from steppe.scheduler.scheduling_key import selector_of
from steppe.state.changes import JudgeAllocations, ResizeDeployment


class SystemReconciler:
    """Takes stock first, so that the job can decide on a deployment; `finish` then says what is wanted."""

    def __init__(self, context: ReconcileContext, group: Group, allocations: Sequence[Allocation]) -> None:
        self._context, self.group, self._allocations = context, group, allocations
        job, selector = context.job, selector_of(context.job, group)
        self._has_run = any(each.job.version == job.version for each in allocations)
        self._nodes = dict.fromkeys(context.feasibility.open_nodes(selector) if group.count else ())
        self._holders: dict[str, Allocation] = {}
        self._last: dict[str, Allocation] = {}
        self._finished: set[str] = set()  # nodes where a sysbatch job has had its run
        for allocation in allocations:
            node_id = allocation.node_id
            if not group.count:
                context.stop(allocation, "not-needed")
            elif not classify.stays(context, allocation):
                self._last[node_id] = allocation
                if allocation.has_done_work_of(job):
                    self._finished.add(node_id)
            elif node_id in self._holders:
                context.stop(allocation, "duplicate")
            elif node_id in self._nodes or context.feasibility.suits(selector, node_id):
                self._holders[node_id] = allocation
            else:
                context.stop(allocation, "node-unsuitable")
        for node_id in self._finished & self._holders.keys():
            context.stop(self._holders.pop(node_id), "duplicate")
        self._in_place, self._outdated = classify.split_by_update(context, group, list(self._holders.values()))
        if unpromoted := [each for each in self._in_place if each.canary]:  # an update in place would leave them so
            self._in_place = [each for each in self._in_place if not each.canary]
            self._outdated += unpromoted
        self._outdated.sort(key=lambda each: not each.canary)  # an abandoned version goes before a proven one

    def rollout(self) -> Rollout | None:
        if not self._nodes or (self._has_run and not self._in_place and not self._outdated):
            return None
        return rollout.new_rollout(self.group, len(self._nodes), self._count_canaries())

    def finish(self, deployment: Deployment | None) -> None:
        context, group = self._context, self.group
        reconciled, job = context.reconciled, context.job
        deployment_id = rollout.joining(deployment, group)
        if deployment and deployment_id and deployment.groups[group.name].desired_total != len(self._nodes):
            reconciled.deployment_changes.append(ResizeDeployment(deployment_id, {group.name: len(self._nodes)}))
        if self._in_place:
            reconciled.upgrades.append((self._in_place, deployment_id))

        empty = (node_id for node_id in self._nodes if node_id not in self._holders and node_id not in self._finished)
        replacements = [
            Replacement(0, self._last.get(each), node_id=each) for each in empty if self._may_start(each, deployment)
        ]
        replaceable = (each for each in self._outdated if each.node_id in self._nodes)
        updates = [Replacement(0, each, node_id=each.node_id) for each in replaceable]
        failed = (each for node_id, each in self._last.items() if node_id not in self._holders)
        members = (*self._holders.values(), *(each for each in failed if each.client_status == "failed"))
        if deployment and (part := deployment.groups.get(group.name)) and part.awaits_promotion:
            self._try_canaries(deployment, replacements, updates, members)
            return

        has_nowhere_to_run = group.count and not self._nodes and not self._holders and not self._last
        if replacements or has_nowhere_to_run:  # wanting nothing has the placer say why no node suits
            reconciled.requests.append(PlacementRequest(job, group, replacements, deployment_id=deployment_id))
        if updates := updates[: rollout.allowance(deployment, group, members)]:
            reconciled.requests.append(
                PlacementRequest(job, group, updates, supersedes=True, deployment_id=deployment_id)
            )

    def _count_canaries(self) -> int:
        """`canary` is a percentage of the nodes. A return to what the other nodes still run needs no trial."""
        percent = self.group.update.canary if self.group.update else 0
        if not self._outdated or (self._in_place and all(each.canary for each in self._outdated)):
            return 0
        changing = len(self._nodes.keys() - {each.node_id for each in self._in_place})
        return min(math.ceil(len(self._nodes) * percent / 100), changing)

    def _try_canaries(
        self,
        deployment: Deployment,
        empty: list[Replacement],
        updates: list[Replacement],
        members: Sequence[Allocation],
    ) -> None:
        context, group = self._context, self.group
        own = (each for each in members if each.canary and each.deployment_id == deployment.id)
        crashed = [each.id for each in own if each.client_status == "failed" and each.health and each.health.healthy]
        if crashed and deployment.active:  # nothing reschedules it, so its deployment must not wait for a promotion
            context.reconciled.deployment_changes.append(JudgeAllocations(pack_ids(crashed), False))
        wanted = 0
        if deployment.status == "running" and not crashed:
            placed = sum(each.canary and each.deployment_id == deployment.id for each in self._holders.values())
            missing = deployment.groups[group.name].desired_canaries - placed
            wanted = max(0, min(missing, rollout.room_for_unproven(deployment, group, members)))
        # A canary goes back to its own node before the new version reaches another. Any leader picks the same nodes.
        empty.sort(
            key=lambda each: (not (each.previous and each.previous.canary), context.nodes[each.node_id].create_index)
        )
        returning = sum(bool(each.previous and each.previous.canary) for each in empty)
        updates = updates[: max(0, wanted - returning)]
        fresh, others = empty[: wanted - len(updates)], empty[wanted - len(updates) :]
        # Last come the nodes whose allocations were updated in place, without which there might be too few.
        current = (each for each in self._holders.values() if each.job.is_version(context.job) and not each.canary)
        spare = [Replacement(0, each, node_id=each.node_id) for each in current if each.node_id in self._nodes]
        updates += spare[: wanted - len(updates) - len(fresh)]
        for replacements, supersedes in ((fresh, False), (updates, True)):
            if replacements:
                context.reconciled.requests.append(
                    PlacementRequest(context.job, group, replacements, (), supersedes, deployment.id, canary=True)
                )

        # A version is kept only while an allocation refers to it, which one that is being updated will no longer do.
        updated = {each.id for each in self._in_place}
        kept = (each for each in self._allocations if not each.canary and each.id not in updated)
        earlier = (each for each in kept if not each.job.is_version(context.job))
        if proven := max(earlier, key=lambda each: (each.live, each.job.version), default=None):
            selector = selector_of(proven.job, proven.group)
            if others := [each for each in others if context.feasibility.suits(selector, each.node_id)]:
                context.reconciled.requests.append(PlacementRequest(proven.job, proven.group, others))

    def _may_start(self, node_id: str, deployment: Deployment | None) -> bool:
        """A failed system allocation is replaced whenever its job is next evaluated; a failed sysbatch one is not."""
        job, last = self._context.job, self._last.get(node_id)
        if last is None or last.client_status != "failed" or last.desired_status != "run":
            return True
        if last.force_reschedule or not last.job.has_work_of(job):
            return True
        return job.type == "system" and not (deployment and deployment.active and last.deployment_id == deployment.id)
