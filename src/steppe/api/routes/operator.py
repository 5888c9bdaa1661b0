"""The scheduler's configuration, garbage collection, snapshots and backups."""

import asyncio
import base64
import contextlib
import hashlib

from aiohttp import web
from msgspec.structs import replace

from steppe.api.http import recall
from steppe.api.http.call import Call, Encoded
from steppe.api.http.dispatch import read_bytes
from steppe.api.http.parameters import Body
from steppe.api.http.routing import Routes
from steppe.backup.save import write_backup
from steppe.control.operations import cluster
from steppe.jobspec.values import MAX_DURATION_NS
from steppe.journal.archive import read_archive, write_archive
from steppe.model.errors import Conflict, Invalid
from steppe.shapes.base import Json
from steppe.shapes.cluster import scheduler_configuration_shape
from steppe.state.snapshot import Snapshot

MAX_SNAPSHOT_BYTES = 4 << 30
_SEND_SECONDS = 60.0

routes = Routes()


class Preemption(Body, frozen=True):
    SystemSchedulerEnabled: bool = False
    SysBatchSchedulerEnabled: bool = False
    BatchSchedulerEnabled: bool = False
    ServiceSchedulerEnabled: bool = False


class SchedulerRequest(Body, frozen=True):
    SchedulerAlgorithm: str = ""
    PreemptionConfig: Preemption = Preemption()
    MemoryOversubscriptionEnabled: bool = False
    RejectJobRegistration: bool = False
    PauseEvalBroker: bool = False
    QueuePreemptionDelay: int | None = None
    HoldLapse: int | None = None


@routes.get("/v1/operator/scheduler/configuration", "operator:read", past=recall.cluster)
async def read_configuration(call: Call) -> Json:
    """Read the scheduler's configuration."""
    await call.watch_table("settings")
    settings = call.state.settings
    answer = call.written(SchedulerConfig=scheduler_configuration_shape(settings), NextToken="")
    return answer | {"Index": settings.modify_index}


@routes.put("/v1/operator/scheduler/configuration", "operator:write")
async def put_configuration(call: Call, body: SchedulerRequest, cas: int | None = None) -> Json:
    """Replace the scheduler's configuration; with `cas`, only if it is still at that index."""
    current, preemption = call.state.settings, body.PreemptionConfig
    # Nomad's clients do not know these two, and must not reset them.
    delay_ns = current.queue_preemption_delay_ns if body.QueuePreemptionDelay is None else body.QueuePreemptionDelay
    lapse_ns = current.hold_lapse_ns if body.HoldLapse is None else body.HoldLapse
    if not (0 <= delay_ns <= MAX_DURATION_NS and 0 <= lapse_ns <= MAX_DURATION_NS):
        raise Invalid("QueuePreemptionDelay and HoldLapse are nanoseconds, from 0 to a century.")
    settings = replace(
        current,
        algorithm=cluster.algorithm_named(body.SchedulerAlgorithm or "binpack"),
        preempt_system=preemption.SystemSchedulerEnabled,
        preempt_sysbatch=preemption.SysBatchSchedulerEnabled,
        preempt_batch=preemption.BatchSchedulerEnabled,
        preempt_service=preemption.ServiceSchedulerEnabled,
        queue_preemption_delay_ns=delay_ns,
        hold_lapse_ns=lapse_ns,
        memory_oversubscription=body.MemoryOversubscriptionEnabled,
        reject_registration=body.RejectJobRegistration,
        broker_paused=body.PauseEvalBroker,
    )
    if cas is not None and cas != current.modify_index:
        return call.written(Updated=False)
    call.change(cluster.put_settings, settings)
    return call.written(Updated=True)


@routes.put("/v1/system/gc", "management")
async def collect(call: Call) -> Json:
    """Remove all that has ended, however lately. It answers when that is done."""
    if call.state.settings.broker_paused:
        raise Conflict("Nothing is collected while the broker is paused. Resume it: `steppe operator broker resume`.")
    await call.leader.collect_garbage()
    return call.written()


@routes.put("/v1/system/reconcile/summaries", "management")
async def reconcile_summaries(call: Call) -> Json:
    """For Nomad's clients. Summaries are counted from the allocations, so they are always right already."""
    return call.written()


@routes.get("/v1/operator/snapshot", "management")
async def save(call: Call) -> Encoded:
    """Download the cluster's whole state."""
    snapshot = Snapshot(call.state)
    call.index = snapshot.index
    pieces, digest = await write_archive(snapshot), hashlib.sha256()
    for piece in pieces:
        await asyncio.to_thread(digest.update, piece)
    call.headers["Digest"] = f"sha-256={base64.b64encode(digest.digest()).decode()}"
    return Encoded(pieces, "application/octet-stream")


@routes.put("/v1/operator/snapshot", "management")
async def restore(call: Call) -> None:
    """Replace the cluster's whole state with a snapshot's, which is the request's body."""
    state = await asyncio.to_thread(read_archive, await read_bytes(call.request, MAX_SNAPSHOT_BYTES))
    call.require_again()  # the body may have been slow to arrive
    call.server.keyring.require_keys_of(state.sealed())
    await call.server.restore(state)
    # The restore is durable, and has ended the leadership on which the dispatcher would wait before an answer.
    call.stream = web.json_response({"Index": state.index}, headers={"X-Nomad-Index": str(state.index)})


@routes.get("/v1/operator/backup", "management")
async def backup(call: Call, history: bool = True) -> None:
    """Download the cluster's state, history and keyring as one file."""
    response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
    backup = write_backup(call.leader, call.server.keyring, call.history, with_history=history)
    async with contextlib.aclosing(backup) as pieces:
        async for piece in pieces:
            if call.stream is None:
                await call.begin(response)
            try:
                async with asyncio.timeout(_SEND_SECONDS):
                    await response.write(piece)
            except TimeoutError:  # a stalled reader would pin history's old pages for ever
                raise ConnectionError from None
