"""Changes to allocations: the scheduler's plans, the nodes' reports and operators' marks."""

from itertools import groupby
from typing import Any

from msgspec.structs import replace

from steppe.model.allocation import ENDED, KEPT_STEPS, TIMED_OUT, Allocation, AllocationReport, GangHosts, Health
from steppe.model.ids import unpack_ids
from steppe.model.job import JobKey
from steppe.state import changes
from steppe.state.apply import claims, deployment, runs
from steppe.state.state import State

LOST_DESCRIPTION = "alloc is lost since its node is down"
UNKNOWN_DESCRIPTION = "alloc is unknown since its node is disconnected"


def carry_out(state: State, plan: changes.Plan) -> None:
    for stop in plan.stops:
        _stop(state, stop)
    for upgrade in plan.upgrades:
        _upgrade(state, plan, upgrade)
    roster = _roster(state, plan) if plan.placements and state.jobs[plan.key].job.gang else None
    for placement in plan.placements:
        _place(state, plan, placement, roster)
    for follow_up in plan.follow_ups:
        for allocation in state.find_allocations(unpack_ids(follow_up.ids)):
            _update(state, allocation, followup_eval_id=follow_up.eval_id)
    for allocation in state.find_allocations(unpack_ids(plan.unknown)) if plan.unknown else ():
        _update(
            state,
            allocation,
            client_status="unknown",
            client_description=UNKNOWN_DESCRIPTION,
            unknown_since_ns=state.effects.time_ns,
            services=(),
        )


def report(state: State, change: changes.ReportAllocations) -> None:
    for account in change.reports:
        before = state.allocations[account.id]
        after = as_reported(before, account, state.effects.time_ns)
        state.sharing.allocation(after)
        _update(state, after)
        if account.output:
            kept = state.effects.output = state.effects.output or []
            kept.append((state.allocations[account.id], account.output))
        if after.health and not before.health:
            deployment.count_verdict(state, before, after.health.healthy)


def as_reported(allocation: Allocation, account: AllocationReport, now_ns: int) -> Allocation:
    """The allocation with its node's account taken in. An end is final, and so is the first verdict on its health."""
    if allocation.ended:
        return allocation
    has_ended = account.client_status in ENDED
    return replace(
        allocation,
        client_status=account.client_status,
        client_description=account.description,
        tasks=account.tasks,
        awaits=allocation.awaits if account.client_status == "pending" else (),
        health=allocation.health or (account.health if account.deployment_id == allocation.deployment_id else None),
        services=() if has_ended else account.services,
        disk_copy=account.disk_copy,
        timed_out=account.timed_out or account.description == TIMED_OUT,  # as level 1 entries and agents say it
        finished=account.finished and allocation.desired_status != "run",
        usage=account.usage,
        end_time_ns=now_ns if has_ended else 0,
    )


def delete_service(state: State, change: changes.DeleteService) -> None:
    allocation = state.allocations[change.allocation_id]
    _update(
        state, allocation, services=tuple(each for each in allocation.services if each.id != change.registration_id)
    )


def recover(state: State, change: changes.RecoverAllocations) -> None:
    for account in change.reports:
        lost = state.allocations[account.id]
        revived = replace(lost, client_status="running", desired_status="run", stop_cause=None, next_id="")
        _update(state, as_reported(revived, account, state.effects.time_ns))


def mark(state: State, change: changes.MarkAllocations) -> None:
    for allocation in state.find_allocations(unpack_ids(change.ids)):
        _update(
            state,
            allocation,
            migrate=allocation.migrate or change.migrate,
            force_reschedule=allocation.force_reschedule or change.force_reschedule,
            requeued=allocation.requeued or change.requeued,
            no_shutdown_delay=allocation.no_shutdown_delay or change.no_shutdown_delay,
        )


def excuse(state: State, failed_id: str) -> None:
    """Have it run again at once or, if it has been replaced, give its replacements their attempt back."""
    last = state.allocations[failed_id]
    if not last.next_id:
        _update(state, last, requeued=True)
    while following := state.allocations.get(last.next_id):
        kept = tuple(each for each in following.reschedules if each.allocation_id != failed_id)
        _update(state, last := following, reschedules=kept)


def move(state: State, change: changes.MoveAllocations) -> None:
    state.effects.moved = [*state.effects.moved, *change.targets]
    for allocation_id, node_id in change.targets.items():
        allocation = state.allocations[allocation_id]
        _update(state, allocation, move_to=node_id, next_id=allocation.next_id if node_id else "")


def record_step(state: State, change: changes.RecordStep) -> None:
    allocation = state.allocations[change.allocation_id]
    steps = {each.number: each for each in (*allocation.steps, change.step)}
    _update(state, allocation, steps=tuple(steps.values())[-KEPT_STEPS:])


def judge(state: State, change: changes.JudgeAllocations) -> None:
    for allocation in state.find_allocations(unpack_ids(change.ids)):
        _update(state, allocation, health=Health(change.healthy, state.effects.time_ns))
        deployment.count_verdict(state, allocation, change.healthy)


def _stop(state: State, stop: changes.Stop) -> None:
    index, time_ns = state.index, state.effects.time_ns
    named = state.find_allocations(dict.fromkeys(unpack_ids(stop.ids)))
    for (were_live, *_), alike in groupby(named, lambda each: (each.live, id(each.job), each.group_name)):
        stopped = [
            replace(each, desired_status="stop", stop_cause=stop.cause, modify_index=index, modify_time_ns=time_ns)
            if each.desired_status == "run"
            else each
            for each in alike
        ]
        if were_live and not stop.lost:
            state.stop_allocations(stopped)
            continue
        for allocation in stopped:
            if stop.lost and not allocation.ended:
                lost = replace(allocation, client_status="lost", client_description=LOST_DESCRIPTION, services=())
                _update(state, lost, end_time_ns=time_ns)
            else:
                state.put_allocation(allocation)


def _upgrade(state: State, plan: changes.Plan, upgrade: changes.Upgrade) -> None:
    job = state.jobs[plan.key].job
    allocations = state.find_allocations(unpack_ids(upgrade.ids))
    for allocation in allocations:
        health = None if upgrade.deployment_id else allocation.health
        _update(state, allocation, job=job, eval_id=plan.eval_id, deployment_id=upgrade.deployment_id, health=health)
    if upgrade.deployment_id:
        deployment.count_joined(state, upgrade.deployment_id, allocations[0].group_name, len(allocations))


def _roster(state: State, plan: changes.Plan) -> GangHosts:
    order = {group.name: number for number, group in enumerate(state.jobs[plan.key].job.groups)}
    members = []
    for placement in plan.placements:
        hosts = [state.nodes[node_id].fingerprint.address for node_id in unpack_ids(placement.nodes)]
        for position, (slot, number) in enumerate(zip(placement.slots, placement.node_numbers, strict=True)):
            detail = placement.details.get(position)
            ports = {port.label: port.value for port in detail.ports} if detail else {}
            members.append((order[placement.group], slot, hosts[number], ports))
    members.sort(key=lambda member: member[:2])
    labels = dict.fromkeys(label for *_, ports in members for label in ports)
    by_label = {label: tuple(ports.get(label, 0) for *_, ports in members) for label in labels}
    return GangHosts(tuple(host for _, _, host, _ in members), by_label)


def _place(state: State, plan: changes.Plan, placement: changes.Placement, roster: GangHosts | None) -> None:
    index, time_ns = state.index, state.effects.time_ns
    job = state.job_version(plan.key, placement.job_version, state.jobs[plan.key].job.create_index)
    assert job is not None
    # Each allocation refers to the node's own id string, rather than keeping a copy.
    node_ids = [state.nodes[node_id].id for node_id in unpack_ids(placement.nodes)]
    ids, group, eval_id, deployment_id = (
        unpack_ids(placement.ids),
        placement.group,
        plan.eval_id,
        placement.deployment_id,
    )
    allocations = [
        Allocation(each, group, slot, node_ids[number], eval_id, job, index, time_ns, index, time_ns, deployment_id)
        for each, slot, number in zip(ids, placement.slots, placement.node_numbers, strict=True)
    ]
    oversubscribed = state.settings.memory_oversubscription and any(
        task.resources.memory_max_mb for task in allocations[0].group.tasks
    )
    if placement.canary or roster or oversubscribed:
        marks = {"canary": placement.canary, "roster": roster, "oversubscribed": oversubscribed}
        allocations = [replace(allocation, **marks) for allocation in allocations]
    if plan.takeovers:
        awaited = {node_id: tuple(unpack_ids(plan.takeovers.get(node_id, b""))) for node_id in node_ids}
        allocations = [replace(allocation, awaits=awaited[allocation.node_id]) for allocation in allocations]
    for position, detail in placement.details.items():
        allocations[position] = _with_detail(state, allocations[position], detail)
    if allocations[0].group.volumes:
        allocations = [claims.with_volumes(state, allocation) for allocation in allocations]
    if placement.rows:
        _add_with_rows(state, plan.key, allocations)
        return
    state.add_allocations(allocations)
    if deployment_id:
        deployment.count_joined(state, deployment_id, group, len(ids), canary_ids=ids if placement.canary else ())


def _add_with_rows(state: State, head: JobKey, allocations: list[Allocation]) -> None:
    waiting = state.runs.by_head[head]
    state.add_allocations(allocations[:1])
    for allocation in allocations[1:]:
        job, eval_id = runs.place_next(state, waiting)
        state.add_allocations([replace(allocation, job=job, slot=0, eval_id=eval_id)])


def _with_detail(state: State, allocation: Allocation, detail: changes.Detail) -> Allocation:
    preempted = tuple(unpack_ids(detail.preempts))
    for victim in state.find_allocations(preempted):
        _update(state, victim, desired_status="evict", stop_cause="preempted", preempted_by=allocation.id)
    restart_count = 0
    if previous := state.allocations.get(detail.previous_id):
        _update(state, previous, next_id=allocation.id)
        if state.level >= 2 and allocation.job.runs_to_completion and previous.job.has_work_of(allocation.job):
            may_have_run = not previous.tasks or any(task.start_time_ns for task in previous.tasks)
            restart_count = previous.restart_count + may_have_run
    return replace(
        allocation,
        ports=detail.ports,
        devices=detail.devices,
        preempted=preempted,
        previous_id=detail.previous_id,
        reschedules=detail.reschedules,
        restart_count=restart_count,
    )


def _update(state: State, allocation: Allocation, **fields: Any) -> None:
    state.put_allocation(replace(allocation, modify_index=state.index, modify_time_ns=state.effects.time_ns, **fields))
