"""How runs stand now, each in full, and the steps that are run inside them."""

import time
from collections.abc import Callable
from typing import Annotated

import msgspec

from steppe.api.http.call import Call, Encoded
from steppe.api.http.listing import encode_list, select, slices
from steppe.api.http.parameters import Body, Query
from steppe.api.http.routing import Routes
from steppe.api.routes import allocation
from steppe.control.operations import allocation as allocations
from steppe.history.redaction import redacted_meta
from steppe.model.allocation import Allocation
from steppe.model.base import MAX_AMOUNT, SECOND
from steppe.model.indexes import format_indexes, parse_indexes
from steppe.model.job import JobRecord
from steppe.shapes.base import Json
from steppe.shapes.run import attempt_entry, run_entry
from steppe.state.apply.dependencies import awaited, ending_of
from steppe.state.state import State
from steppe.state.summary import slot_states

_Name = Annotated[str, msgspec.Meta(max_length=255)]
_Amount = Annotated[int, msgspec.Meta(ge=0, le=MAX_AMOUNT)]

routes = Routes()


class ProgressQuery(Query, frozen=True):
    ids: str = ""  # with commas between them; these are listed however long ago they ended
    name: str = ""
    indexes: str = ""  # only their attempts
    ended_seconds: int = 0  # adds the runs that ended since then, and every run's attempts that have ended


class StepStart(Body, frozen=True):
    Name: _Name
    Tasks: _Amount = 1
    Cores: _Amount = 1
    Nodes: Annotated[tuple[_Name, ...], msgspec.Meta(max_length=4096)] = ()


class StepEnd(Body, frozen=True):
    ExitCode: _Amount = 0
    Signal: _Amount = 0


@routes.get("/v1/runs/progress", "read-job")
async def progress(call: Call, asked: ProgressQuery) -> Encoded:
    """List unfinished runs, each with its latest attempts, how its indexes stand, and what it waits for."""
    namespace, state, key = call.job_key("")[0], call.state, call.history.key
    since_ns = time.time_ns() - asked.ended_seconds * SECOND

    def is_recent(record: JobRecord) -> bool:
        if record.status != "dead" or record.modify_time_ns >= since_ns:
            return True
        return record.job.stop and any(not each.ended for each in state.allocations_of(record.job.key))

    def matches(record: JobRecord) -> bool:
        job = record.job
        return job.is_run and job.namespace == namespace and asked.name in ("", job.name)

    if asked.ids:
        named = (state.record((namespace, each)) for each in set(asked.ids.split(",")))
        found = await select([each for each in named if each], matches)
    else:
        rows = state.runs.records()
        found = await select(list(state.jobs.values()), matches, is_recent)
        for part in rows:
            async for piece in slices(part):
                found += filter(matches, piece)
    slots = parse_indexes(asked.indexes) if asked.indexes else None

    def is_shown(attempt: Allocation) -> bool:
        return (asked.ended_seconds > 0 or not attempt.ended) and (slots is None or attempt.slot in slots)

    return Encoded(await encode_list(found, lambda part: [_progress(state, each, key, is_shown) for each in part]))


def _progress(state: State, record: JobRecord, key: bytes, is_shown: Callable[[Allocation], bool]) -> Json:
    record = state.jobs.get(record.job.key, record)  # it may have changed while the list was made
    job, own = record.job, state.allocations_of(record.job.key)
    latest = list(filter(is_shown, {each.slot: each for each in own}.values()))
    is_stored_array = job.is_array and job.key in state.jobs
    states = slot_states(state, record, job.groups[0]) if is_stored_array else {}
    waits = awaited(state, record) if job.after and record.status != "dead" else []
    return msgspec.structs.asdict(run_entry(record, own, redacted_meta(job, key))) | {
        "UnixUser": job.unix_user,
        "StartAfter": job.start_after,
        "MaxConcurrent": job.max_concurrent,
        "Awaited": [
            {
                "Job": each.job,
                "Status": each.status,
                "Indexes": each.indexes,
                "Paired": each.paired,
                "Unmet": ending_of(state, (job.namespace, each.job)) is not None,
            }
            for each in waits
        ],
        "States": {name: format_indexes(indexes) for name, indexes in states.items()},
        "Stopping": [each.id for each in latest if not each.ended and not each.live],
        "Attempts": [
            attempt_entry(each, node.fingerprint.name if (node := state.nodes.get(each.node_id)) else "")
            for each in latest
        ],
    }


@routes.put("/v1/allocation/{allocation_id}/steps", "alloc-exec")
async def start_step(call: Call, allocation_id: str, body: StepStart) -> Json:
    """Record that the job's owner starts a command in the allocation, and get the step's number."""
    call.require_owner(allocation.find(call, allocation_id).job, "record its steps")
    number = call.change(allocations.start_step, allocation_id, body.Name, body.Tasks, body.Cores, body.Nodes)
    return call.written(Number=number)


@routes.put("/v1/allocation/{allocation_id}/steps/{number}", "alloc-exec")
async def end_step(call: Call, allocation_id: str, number: int, body: StepEnd) -> Json:
    """Record how a step ended."""
    call.require_owner(allocation.find(call, allocation_id).job, "record its steps")
    call.change(allocations.end_step, allocation_id, number, body.ExitCode, body.Signal)
    return call.written()
