"""What nodes report of allocations, and stopping a single one."""

from collections.abc import Iterable

from steppe.control.draft import Draft
from steppe.model.allocation import Allocation, AllocationReport
from steppe.model.errors import NotFound
from steppe.model.evaluation import Trigger
from steppe.model.ids import pack_ids
from steppe.scheduler.reconcile.reschedule import next_attempt_ns
from steppe.state.apply.allocation import as_reported
from steppe.state.changes import MarkAllocations, ReportAllocations
from steppe.state.state import State


def find(state: State, allocation_id: str) -> Allocation:
    allocation = state.allocations.get(allocation_id)
    if allocation is None:
        raise NotFound(f'alloc not found: there is no allocation "{allocation_id}". It may have been collected.')
    return allocation


def stop(draft: Draft, allocation_id: str, *, no_shutdown_delay: bool = False) -> str:
    """Have it stopped and replaced. Returns the evaluation's id."""
    allocation = find(draft.state, allocation_id)
    if not allocation.ended:
        draft.add(MarkAllocations(pack_ids([allocation.id]), migrate=True, no_shutdown_delay=no_shutdown_delay))
    return draft.evaluate(draft.state.job(allocation.job.key) or allocation.job, "alloc-stop")


def report(draft: Draft, reports: Iterable[tuple[str, AllocationReport]]) -> None:
    """Take in accounts, each with the node that gave it. A node is heard only on its own allocations."""
    state = draft.state
    news: list[AllocationReport] = []
    latest: dict[str, Allocation] = {}
    for node_id, account in reports:
        before = latest.get(account.id) or state.allocations.get(account.id)
        if before is None or before.node_id != node_id or account.client_status in ("lost", "unknown"):
            continue
        after = latest[account.id] = as_reported(before, account, draft.now_ns)
        if after != before:
            news.append(account)
            if after.desired_status == "run" and (trigger := _calls_for(state, before, after)):
                deployment_id = after.deployment_id if trigger == "deployment-watcher" else ""
                draft.see_to(after.job, trigger, deployment_id=deployment_id)
    if news:
        draft.add(ReportAllocations(tuple(news)))


def _calls_for(state: State, before: Allocation, after: Allocation) -> Trigger | None:
    job = state.job(after.job.key)
    if job is None:
        return None
    if before.client_status == "unknown":
        return "reconnect"
    if after.ended and not job.runs_on_every_node:
        if not after.job.is_version(job):
            return "alloc-failure"
        if after.client_status == "failed" and job.gang:
            return "alloc-failure"  # whether or not it is tried again, the others must stop
        if after.client_status == "failed":
            return None if next_attempt_ns(after.group.reschedule, after) is None else "alloc-failure"
        return None if job.runs_to_completion else "alloc-failure"
    if after.health and not before.health and after.health.healthy and job.version > 0:
        deployment = state.deployments.get(after.deployment_id)
        if deployment and deployment.status == "running" and not after.canary:
            return "deployment-watcher"  # the next step of the rollout may begin
    return None
