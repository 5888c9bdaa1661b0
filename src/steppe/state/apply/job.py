"""Changes to jobs. A version never changes once stored, and a job's status is recomputed at the end of each entry."""

from typing import Any

from msgspec.structs import replace

from steppe.model.erasure import is_forgotten_with
from steppe.model.indexes import IndexSet, unpack_indexes
from steppe.model.job import Job, JobRecord, JobVersion, Source
from steppe.model.outcome import Outcome
from steppe.state import changes
from steppe.state.apply import claims, dependencies
from steppe.state.effects import appended
from steppe.state.slots import with_settled
from steppe.state.state import State
from steppe.state.summary import job_result, job_status

KEPT_VERSIONS = 6  # besides tagged ones and the newest stable one
KEPT_SCALING_EVENTS = 20  # for each group


def register(state: State, change: changes.RegisterJob) -> None:
    _add_version(state, state.sharing.job(change.job), change.source)


def revise(state: State, change: changes.ReviseJob) -> None:
    base = state.jobs[change.key].version(change.base_version)
    assert base is not None
    groups = tuple(
        state.sharing.group(replace(group, count=change.counts[group.name])) if group.name in change.counts else group
        for group in base.job.groups
    )
    continued = state.jobs[change.key].job.continued_versions + 1 if change.continues else 0
    job = replace(base.job, stop=change.stop, groups=groups, continued_versions=continued)
    _add_version(state, job, base.source)


def launch_child(state: State, change: changes.LaunchChild) -> None:
    parent = state.jobs[change.parent].job
    child = replace(
        parent,
        id=change.id,
        name=change.id,
        parent_id=parent.id,
        max_concurrent=0,  # the parent's limit is on its children together
        owner=change.owner or parent.owner,
        priority=change.priority or parent.priority,
        meta=parent.meta | change.meta if change.meta else parent.meta,
    )
    if change.dispatched:
        child = replace(child, dispatched=True, payload=change.payload, idempotency_token=change.idempotency_token)
    else:
        child = replace(child, periodic=None, idempotency_token="")
    _add_version(state, child, None)


def settle_slots(state: State, change: changes.SettleSlots) -> None:
    settle(state, state.jobs[change.key], change.group, unpack_indexes(change.slots), change.outcome)


def settle(state: State, record: JobRecord, group: str, slots: IndexSet, outcome: Outcome) -> None:
    """Store this outcome for the slots, in place of any other."""
    record = with_settled(record, group, slots, outcome)
    state.put_job(replace(record, modify_index=state.index))  # its time is that of its end


def pass_launch_time(state: State, change: changes.PassLaunchTime) -> None:
    update(state, state.jobs[change.key], last_launch_ns=change.time_ns)


def purge(state: State, change: changes.PurgeJob) -> None:
    state.remove_job(change.key)
    claims.release(state, state.volume_index.claims_of(change.key))
    dependencies.announce(state, change.key, "purged")


def forget(state: State, change: changes.ForgetJob) -> None:
    state.effects.forgotten = appended(state.effects.forgotten, change.key)
    for key in [each for each in state.ended_jobs if is_forgotten_with(each, change.key)]:
        del state.ended_jobs[key]


def tag_version(state: State, change: changes.TagVersion) -> None:
    _annotate(state, state.jobs[change.key], change.version, tag=change.label)


def mark_stable(state: State, change: changes.MarkStable) -> None:
    _annotate(state, state.jobs[change.key], change.version, stable=change.stable)


def record_scaling(state: State, change: changes.RecordScaling) -> None:
    record = state.jobs[change.key]
    event = replace(change.event, time_ns=state.effects.time_ns, index=state.index)
    same_group = [each for each in record.scaling_events if each.group == event.group]
    others = [each for each in record.scaling_events if each.group != event.group]
    kept = sorted([event, *same_group[: KEPT_SCALING_EVENTS - 1], *others], key=lambda each: -each.index)
    update(state, record, scaling_events=tuple(kept))


def refresh_statuses(state: State) -> None:
    """Bring up to date the status of every job whose scope the entry touched."""
    keys = list(state.effects.job_scopes)
    for key in keys:
        record, scope = state.jobs.get(key), state.job_scopes[key]
        if scope.slots:
            state.slots(key)  # now, so that the cost falls on the entry that caused it
        if record and (status := job_status(record, scope)) != record.status:
            outcome, exit_code = job_result(state, record) if status == "dead" else ("", None)
            update(state, record, status=status, outcome=outcome, exit_code=exit_code)
            if scope.live_allocations and key in state.dependencies.dependents:
                keys += dependencies.announce(state, key, None)
            for awaited in (
                (key, (key[0], record.job.parent_id)) if status == "dead" and state.dependencies.dependents else ()
            ):
                if awaited in state.dependencies.dependents and (ending := dependencies.ending_of(state, awaited)):
                    keys += state.dependencies.dependents[awaited]  # an unmet dependency ends the dependent job too
                    dependencies.announce(state, awaited, ending)
        elif record and scope.slots and record.status == "running" and key in state.dependencies.dependents:
            keys += dependencies.announce(state, key, None)  # to those that wait for some of its indexes


def update(state: State, record: JobRecord, **fields: Any) -> None:
    state.put_job(replace(record, modify_index=state.index, modify_time_ns=state.effects.time_ns, **fields))


def _annotate(state: State, record: JobRecord, number: int, **fields: Any) -> None:
    versions = (replace(each, **fields) if each.job.version == number else each for each in record.versions)
    update(state, record, versions=tuple(versions))


def _add_version(state: State, job: Job, source: Source | None) -> None:
    index, time_ns = state.index, state.effects.time_ns
    record = state.jobs.get(job.key)
    job = replace(
        job,
        version=record.job.version + 1 if record else 0,
        create_index=record.job.create_index if record else index,
        modify_index=index,
        submit_time_ns=time_ns,
    )
    version = JobVersion(job, source=source)
    if record is None:
        state.ended_jobs.pop(job.key, None)
        record = JobRecord((version,), modify_index=index, modify_time_ns=time_ns)
        state.put_job(dependencies.reviewed(state, record) if job.after else record)
        return
    newest_stable = next((each for each in record.versions if each.stable), None)
    older = (
        each for age, each in enumerate(record.versions, 1) if age < KEPT_VERSIONS or each.tag or each is newest_stable
    )
    # A running service does not wait again for its dependencies. New batch work does.
    is_new_work = job.runs_to_completion and not job.continued_versions
    record = dependencies.with_newly_met(state, record) if record.job.after else record
    met = record.met if job.after == record.job.after and not is_new_work else ()
    settled = None if is_new_work else record.settled
    update(state, dependencies.reviewed(state, replace(record, versions=(version, *older), met=met, settled=settled)))
