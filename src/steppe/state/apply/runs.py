"""Submitting runs, and turning rows into jobs: when they are placed, become a head, or are named by a change."""

from msgspec.structs import replace
from pyroaring import BitMap

from steppe.model.ids import unpack_ids
from steppe.model.job import Job, JobKey
from steppe.model.run import RunReceipt
from steppe.state import changes
from steppe.state.apply import dependencies
from steppe.state.effects import appended
from steppe.state.runs import WaitingRuns
from steppe.state.state import State

_OF_ONE_JOB = (
    changes.ReviseJob
    | changes.PurgeJob
    | changes.TagVersion
    | changes.MarkStable
    | changes.RecordScaling
    | changes.SettleSlots
    | changes.Plan
)


def submit(state: State, change: changes.SubmitRuns) -> None:
    index, time_ns, template = state.index, state.effects.time_ns, state.sharing.job(change.batch.template)
    template = replace(template, create_index=index, modify_index=index, submit_time_ns=time_ns)
    batch = replace(change.batch, template=template)
    numbers = batch.numbers
    state.runs.next_number = numbers.stop
    if change.idempotency_token:
        key = (template.namespace, template.owner, change.idempotency_token)
        state.runs.receipts[key] = RunReceipt(key, numbers.start, len(numbers), time_ns)
    wait_until_ns = template.start_after if template.start_after > time_ns else 0
    for number in numbers[:1] if change.as_rows else numbers:
        record, (registered, _) = batch.record(number), batch.evaluations(number)
        state.put_job(dependencies.reviewed(state, record) if template.after else record)
        state.put_evaluation(
            replace(registered, status="pending", blocked_id="", shortfalls=(), wait_until_ns=wait_until_ns)
        )
    if change.as_rows and len(numbers) > 1:
        state.add_rows(WaitingRuns(batch, BitMap(range(1, len(numbers))), str(numbers.start)))
        state.effects.submitted = appended(state.effects.submitted, (batch, numbers[1:]))


def put_environment(state: State, change: changes.PutEnvironment) -> None:
    state.environments[change.sealed.key] = change.sealed


def store_named(state: State, change: changes.Change) -> None:
    """Before a change is applied, so that no handler meets a row."""
    for key in _jobs_named(state, change):
        if waiting := state.runs.holding(key):
            _store_waiting(state, waiting, int(key[1]))


def place_next(state: State, waiting: WaitingRuns) -> tuple[Job, str]:
    """Store the first row, as having found room. Returns its job and the id of the evaluation that placed it."""
    record, blocked = state.store_row(waiting, waiting.next_number)
    index, time_ns = state.index, state.effects.time_ns
    state.put_evaluation(
        replace(blocked, status="complete", description="", shortfalls=(), modify_index=index, modify_time_ns=time_ns)
    )
    return record.job, blocked.id


def renew_heads(state: State) -> None:
    """At the end of an entry: where a head no longer waits as it was submitted, the next row takes its place."""
    by_head = state.runs.by_head
    for waiting in [by_head[key] for key in state.effects.job_scopes if key in by_head]:
        if not _waits_as_submitted(state, waiting.head_key, waiting.batch.template):
            state.runs.set_head(waiting, str(waiting.next_number))
            _store_waiting(state, waiting, waiting.next_number)


def _store_waiting(state: State, waiting: WaitingRuns, number: int) -> None:
    record, _ = state.store_row(waiting, number)
    stored = state.effects.stored_runs = state.effects.stored_runs or {}
    stored[record.job.key] = waiting.head_key


def _waits_as_submitted(state: State, key: JobKey, template: Job) -> bool:
    record, scope = state.jobs.get(key), state.job_scope(key)
    if record is None or not record.job.is_version(template) or record.withdrawn or scope.allocations:
        return False
    places = {(each.priority, each.forced, each.wait_until_ns) for each in state.evaluations_of(key) if each.open}
    return places == {(template.priority, 0, 0)}


def _jobs_named(state: State, change: changes.Change) -> list[JobKey]:
    match change:
        case changes.RegisterJob(job):
            return [job.key]
        case changes.CreateEvaluation(evaluation):
            return [evaluation.job_key]
        case changes.ReorderEvaluation(eval_id) | changes.SettleEvaluation(eval_id):
            eval_ids = [eval_id]
        case changes.DeleteEvaluations(packed) | changes.CancelEvaluations(packed):
            eval_ids = unpack_ids(packed)
        case _:
            return [change.key] if isinstance(change, _OF_ONE_JOB) else []
    views = (state.runs.evaluation(each) for each in eval_ids if each not in state.evaluations)
    return [each.job_key for each in views if each]
