"""Reconciling a whole job: its groups, and the deployment that spans them."""

from random import Random

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.ids import new_id
from steppe.model.job import Job, JobKey, JobRecord
from steppe.model.queue import NOTHING
from steppe.scheduler.reconcile.gang import GangReconciler
from steppe.scheduler.reconcile.group import GroupReconciler
from steppe.scheduler.reconcile.result import Feasibility, ReconcileContext, ReconcileResult, stop
from steppe.scheduler.reconcile.system import SystemReconciler
from steppe.scheduler.request import PlacementRequest
from steppe.state.changes import CreateDeployment, SetDeploymentStatus
from steppe.state.slots import SlotIndex, wanted_slots
from steppe.state.state import State


def reconcile(
    state: State, key: JobKey, job: Job | None, feasibility: Feasibility, *, priority: int, now_ns: int, rng: Random
) -> ReconcileResult:
    """What it takes for the allocations under `key` to be what `job` asks for. The job need not be registered."""
    reconciled = ReconcileResult()
    if job and (job.stop or job.is_template):
        job = None
    if job and _is_one_new_allocation(state, key, job):
        reconciled.requests.append(PlacementRequest(job, job.groups[0], [], range(1)))
        return reconciled

    deployment = state.latest_deployment(key)
    if deployment and not (job and deployment.rolls_out(job)):
        if deployment.active:
            ending = SetDeploymentStatus(deployment.id, "cancelled", "newer-version" if job else "job-stopped")
            reconciled.deployment_changes.append(ending)
        deployment = None

    by_group: dict[str, list[Allocation]] = {group.name: [] for group in job.groups} if job else {}
    record = state.jobs.get(key)
    record = record if record and job and job.has_work_of(record.job) else None
    index = state.slots(key) if record and job is record.job and _is_steady(record.job, deployment) else None
    for allocation in _unsettled(state, record, index, deployment) if record and index else state.allocations_of(key):
        if job is None or allocation.job.create_index != job.create_index:
            stop(reconciled, state.nodes, allocation, "job-stopped")
        elif allocation.group_name in by_group or job.gang:
            by_group.setdefault(allocation.group_name, []).append(allocation)
        else:
            stop(reconciled, state.nodes, allocation, "not-needed")
    if job is None:
        return reconciled

    may_turn_firm = job.preemptible or all(queue.guaranteed == NOTHING for queue in state.queues.values())
    context = ReconcileContext(
        job, deployment, state.nodes, state.evaluations, feasibility, now_ns, reconciled, may_turn_firm, record, index
    )
    gang = GangReconciler(context, [each for members in by_group.values() for each in members]) if job.gang else None
    kind = SystemReconciler if job.runs_on_every_node else GroupReconciler
    groups = [] if gang else [kind(context, group, by_group[group.name]) for group in job.groups]
    if deployment is None and not job.runs_to_completion:
        parts = {each.group.name: part for each in groups if each.group.rolls_out and (part := each.rollout())}
        parts |= gang.rollouts() if gang else {}
        if parts:
            deployment = Deployment(
                new_id(rng), job.id, parts, job.namespace, job.version, job.create_index, job.modify_index, priority
            )
            reconciled.deployment_changes.append(CreateDeployment(deployment))
    if deployment and deployment.active:
        reconciled.deployment_id = deployment.id
    for group in groups:
        group.finish(deployment)
    if gang:
        gang.finish(deployment)
    return reconciled


def _is_one_new_allocation(state: State, key: JobKey, job: Job) -> bool:
    """Most batch work is, and its request needs no working out."""
    if job.type != "batch" or job.gang or len(job.groups) != 1 or job.groups[0].count != 1 or job.groups[0].indexes:
        return False
    scope, record = state.job_scope(key), state.jobs.get(key)
    return not (scope.allocations or scope.deployments or (record and record.settled))


def _is_steady(job: Job, deployment: Deployment | None) -> bool:
    """Whether nothing is to be decided that depends on all of its allocations: a deployment's start, or canaries."""
    if job.runs_to_completion or not any(group.rolls_out for group in job.groups):
        return True
    return deployment is not None and not any(each.awaits_promotion for each in deployment.groups.values())


def _unsettled(state: State, record: JobRecord, index: SlotIndex, deployment: Deployment | None) -> list[Allocation]:
    ids = list(index.strays)
    for group in record.job.groups:
        slots, wanted = index.groups[group.name], wanted_slots(record, group)
        outdated = slots.outdated & wanted
        if group.update and deployment and group.name in deployment.groups and deployment.status != "successful":
            outdated = outdated[: group.update.max_parallel]  # a step of the rollout replaces no more
        due = (slots.unsettled & wanted) | outdated | (slots.holding - wanted)
        ids += (each for slot in due for each in slots.ids(slot))
    return state.find_allocations(ids)
