"""Whether the cluster admits a job that is valid by itself, and what its author should know if it does."""

from collections import Counter

from msgspec.structs import replace

from steppe.control.operations import capabilities, queue
from steppe.hcl.duration import format_duration
from steppe.jobspec.errors import ConflictingJob, InvalidJob
from steppe.jobspec.validate.consul import warnings_without_consul
from steppe.model.base import SECOND
from steppe.model.cluster import ALL_POOLS
from steppe.model.errors import Conflict, did_you_mean
from steppe.model.job import Dependency, Job
from steppe.model.run import run_number
from steppe.model.task import USUAL_KILL_TIMEOUT_NS, Task
from steppe.state.apply.dependencies import ending_of
from steppe.state.state import State

_DEPENDENCY_WARNINGS = 10


def admit(state: State, job: Job) -> Job:
    """The job as it would be registered, if the cluster and the job that it replaces allow that."""
    if job.namespace not in state.namespaces:
        raise InvalidJob.at(
            f'Job "{job.id}" is in nonexistent namespace "{job.namespace}".'
            f"{did_you_mean(job.namespace, state.namespaces)} `steppe namespace apply` creates one.",
            "namespace",
        )
    if job.node_pool not in state.pools:
        raise InvalidJob.at(
            f'Job "{job.id}" is in nonexistent node pool "{job.node_pool}".'
            f"{did_you_mean(job.node_pool, state.pools)} `steppe node pool apply` creates one.",
            "node_pool",
        )
    if allowed := state.namespaces[job.namespace].capabilities:
        capabilities.admit(allowed, job)
    queue.admit(state, job)
    record = state.record(job.key)
    current = record.job if record else None
    if job.after and not (current and current.after == job.after):
        _check_dependencies(state, job, current)
    if record is None or current is None:
        _require_free_id(state, job)
        return job
    for word, what, before, after in (
        ("type", "its type", current.type, job.type),
        ("periodic", "whether it is periodic", current.periodic is None, job.periodic is None),
        ("parameterized", "whether it is parameterized", current.parameterized is None, job.parameterized is None),
    ):
        if before != after:
            raise ConflictingJob.at(
                f'An update of job "{job.id}" cannot change {what}. Purge it first, or use another ID.', word
            )
    is_unfinished = current.runs_to_completion and not current.is_template and record.status != "dead"
    if is_unfinished and current.owner and job.owner not in ("", current.owner):
        raise Conflict(
            f'Job "{job.id}" belongs to {current.owner}, and has not finished. Give yours another ID, or wait for it.'
        )
    if current.is_run:
        is_own = (job.owner or current.owner, job.unix_user) == (current.owner, current.unix_user)
        return replace(job, is_run=True, environment_id=current.environment_id if is_own else "")
    if current.parent_id:
        launched = {
            name: getattr(current, name) for name in ("parent_id", "dispatched", "payload", "idempotency_token")
        }
        return replace(job, **launched)
    return job


def _require_free_id(state: State, job: Job) -> None:
    left = state.ended_jobs.get(job.key)
    if 0 < run_number(job.id) < state.runs.next_number and (left is None or left.is_run):
        raise Conflict(f'"{job.id}" is the number of an earlier run, and is never used again. Give the job another ID.')


def warnings(state: State, job: Job, now_ns: int) -> list[str]:
    """What its author should know, though the job is admitted."""
    found = [text for each in job.after if (text := _dependency_warning(state, job, each, now_ns))]
    if (more := len(found) - _DEPENDENCY_WARNINGS) > 1:
        found[_DEPENDENCY_WARNINGS:] = [f"{more:,} more of the jobs that it comes after have ended or do not exist."]
    bursts, needs_vault, slow = False, False, []
    for group in job.groups:
        for task in group.tasks:
            bursts |= task.resources.memory_max_mb != 0 and not group.exclusive
            needs_vault |= task.vault is not None
            if task.kill_timeout_ns > USUAL_KILL_TIMEOUT_NS:
                slow.append(task)
    if bursts and not state.settings.memory_oversubscription:
        found.append(
            "`memory_max` has no effect, since memory oversubscription is off. "
            "Turn it on with `steppe operator scheduler set-config -memory-oversubscription=true`."
        )
    if needs_vault and not _any_node_has(state, "vault.enabled"):
        found.append(
            "No node knows a Vault, so the tasks that have a `vault` block will wait. "
            'Add `vault { enabled = true, address = "..." }` to the nodes\' configuration.'
        )
    if (without_consul := warnings_without_consul(job)) and not _any_node_has(state, "consul.version"):
        found += without_consul
    return found + _kill_timeout_warnings(state, job, slow) if slow else found


def _any_node_has(state: State, attribute: str) -> bool:
    return any(attribute in node.fingerprint.attributes for node in state.nodes.values())


def _kill_timeout_warnings(state: State, job: Job, slow: list[Task]) -> list[str]:
    machines = (node.fingerprint for node in state.nodes.values() if node.status != "down")
    limits = Counter(each.max_kill_timeout_ns for each in machines if job.node_pool in (ALL_POOLS, each.pool))
    return [
        f'Task "{task.name}" has a `kill_timeout` of {format_duration(task.kill_timeout_ns)}, which '
        f"{sum(map(limits.__getitem__, shorter))} of {limits.total()} nodes will cut short, to as little as "
        f"{format_duration(min(shorter))}. Raise `max_kill_timeout` in their agents' `client` block."
        for task in slow
        if (shorter := [limit for limit in limits if limit < task.kill_timeout_ns])
    ]


def _dependency_warning(state: State, job: Job, dependency: Dependency, now_ns: int) -> str:
    key, subject = (job.namespace, dependency.job), f'Job "{job.id}" comes after "{dependency.job}"'
    record, left = state.record(key), state.ended_jobs.get(key)
    if record is None and left is None:
        return f"{subject}, which does not exist. It waits until that is submitted and ends."
    ending = ending_of(state, key)
    if ending is None or job.is_template or not dependency.is_met_by(ending):
        return ""
    if record and record.job.is_template:
        return f"{subject}, whose children have all ended. It waits for no child that is launched later."
    ended_ns = record.modify_time_ns if record else left.time_ns if left else now_ns
    age = format_duration(max(0, now_ns - ended_ns) // SECOND * SECOND)
    version = f"version {record.job.version}" if record else "since collected"
    return f"{subject} ({version}), which ended {age} ago ({ending}). That counts, so it does not wait for a new run."


def _check_dependencies(state: State, job: Job, current: Job | None) -> None:
    if current and current.parent_id and any(each.job == current.parent_id for each in job.after):
        raise InvalidJob.at(
            f'Job "{job.id}" cannot come after "{current.parent_id}", which launched it. Remove that `after`.',
            ("after", current.parent_id),
        )
    leads_from = {each.job: job.id for each in job.after}
    if job.key not in state.dependencies.named and job.id not in leads_from:  # then no cycle can lead back to it
        return
    reached = list(leads_from)
    for job_id in reached:
        if job_id == job.id:
            cycle = [job_id, leads_from[job_id]]
            while cycle[-1] != job.id:
                cycle.append(leads_from[cycle[-1]])
            raise InvalidJob.at(
                f"The jobs would wait for one another in a cycle: {' after '.join(cycle[::-1])}. Remove one `after`.",
                ("after", cycle[-2]),
            )
        other = state.job((job.namespace, job_id))
        for each in other.after if other else ():
            if each.job not in leads_from:
                leads_from[each.job] = job_id
                reached.append(each.job)
