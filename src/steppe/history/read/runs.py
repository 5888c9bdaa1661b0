"""What has run: jobs, allocations as spans of time, and the resources that they held. None of it needs states."""

from collections.abc import AsyncGenerator
from typing import Literal

from steppe.api.shapes.base import Shape
from steppe.history.read.conditions import Conditions
from steppe.history.read.reader import ALWAYS, Period, Reader
from steppe.history.topics import ALLOCATIONS, JOBS

Grouping = Literal["queue", "namespace", "job"]

_OF_THE_JOB = """
    FROM objects a WHERE a.job = o.job AND a.topic = 'Allocation' AND a.namespace = o.namespace
        AND a.id > o.id AND (o.removed_index IS NULL OR a.first_index < o.removed_index)
"""
_NODE_NAME = "(SELECT max(label) FROM objects host WHERE host.key = o.node AND host.topic || '' = 'Node')"


class JobRun(Shape, frozen=True):
    """A job from its first version to its removal. One that is submitted again after that is another."""

    ID: str
    Namespace: str
    Queue: str
    Type: str
    Status: str
    Version: int
    SubmitTime: int
    EndTime: int | None
    FirstIndex: int
    RemovedIndex: int | None  # it can be read `at` the index before
    Allocations: int
    Failed: int  # or lost


class Span(Shape, frozen=True):
    """An allocation's stay on its node."""

    ID: str
    Namespace: str
    JobID: str
    JobVersion: int
    Name: str
    Queue: str
    NodeID: str
    NodeName: str | None
    ClientStatus: str
    ExitCode: int | None
    CreateTime: int
    StartTime: int | None
    EndTime: int | None
    CPU: int
    MemoryMB: int
    GPU: int
    RemovedIndex: int | None


class Use(Shape, frozen=True, omit_defaults=True):
    Name: str
    CPUSeconds: float  # of one MHz
    MemoryMBSeconds: float
    GPUSeconds: float
    Allocations: int
    Namespace: str = ""  # of a job


async def find_jobs(
    reader: Reader,
    *,
    job: str = "",
    text: str = "",
    namespace: str = "",
    queue: str = "",
    status: str = "",
    period: Period = ALWAYS,
    start: int = 0,
) -> AsyncGenerator[tuple[int, JobRun]]:
    """Newest first, each after the number from which a page can start. `text` is any part of an id."""
    where = await _during(reader, "Job", namespace, queue, period)
    where.equal("o.job", job)
    where.containing("o.key", text)
    where.equal("o.status", status)
    columns = (
        "o.key, o.namespace, o.queue, o.label, o.status, o.version, o.created_ns, o.ended_ns, o.first_index, "
        f"o.removed_index, (SELECT count(*) {_OF_THE_JOB}), "
        f"(SELECT count(*) {_OF_THE_JOB} AND a.status IN ('failed', 'lost'))"
    )
    async for number, *fields in reader.objects(columns, where, start):
        if reader.may_see(JOBS, fields[1]):
            yield number, JobRun(*fields)


async def find_spans(
    reader: Reader,
    *,
    node: str = "",
    job: str = "",
    namespace: str = "",
    queue: str = "",
    period: Period = ALWAYS,
    start: int = 0,
) -> AsyncGenerator[tuple[int, Span]]:
    """The allocations that held room at any time in the period, newest first."""
    where = await _during(reader, "Allocation", namespace, queue, period)
    where.equal("o.node", node)
    where.equal("o.job", job)
    columns = (
        f"o.key, o.namespace, o.job, o.version, o.job || '.' || o.label, o.queue, o.node, {_NODE_NAME}, o.status, "
        "o.exit_code, o.created_ns, o.started_ns, o.ended_ns, o.cpu, o.memory_mb, o.gpu, o.removed_index"
    )
    async for number, *fields in reader.objects(columns, where, start):
        if reader.may_see(ALLOCATIONS, fields[1]):
            yield number, Span(*fields)


async def total_use(
    reader: Reader, by: Grouping, now_ns: int, *, namespace: str = "", period: Period = ALWAYS
) -> list[Use]:
    """What allocations reserved, from their placement to their end and within the period. Most CPU first."""
    since_ns = await reader.time_at(period.since) if period.since else 0
    until_ns = min(await reader.time_at(period.until), now_ns) if period.until else now_ns
    where = await _during(reader, "Allocation", namespace, "", period)
    query = f"""
        SELECT namespace, name, sum(cpu * seconds), sum(memory_mb * seconds), sum(gpu * seconds), count(*) FROM (
            SELECT o.namespace, o.{by} AS name, cpu, memory_mb, gpu, CAST(
                CASE WHEN ended_ns < ? THEN ended_ns ELSE ? END - CASE WHEN created_ns > ? THEN created_ns ELSE ? END
                AS double precision
            ) / 1e9 AS seconds
            FROM objects o WHERE {where}
        ) held WHERE seconds >= 0 GROUP BY namespace, name
    """
    totals: dict[tuple[str, str], list[float]] = {}
    for owner, name, *amounts in await reader.database.query(
        query, until_ns, until_ns, since_ns, since_ns, *where.values
    ):
        if reader.may_see(ALLOCATIONS, owner):
            key = (name, owner if by == "job" else "")
            totals[key] = [sum(pair) for pair in zip(totals.get(key, (0, 0, 0, 0)), amounts, strict=True)]
    uses = [
        Use(name, round(cpu, 3), round(memory, 3), round(gpu, 3), int(count), owner)
        for (name, owner), (cpu, memory, gpu, count) in totals.items()
    ]
    return sorted(uses, key=lambda each: (-each.CPUSeconds, each.Name))


async def _during(
    reader: Reader, topic: Literal["Job", "Allocation"], namespace: str, queue: str, period: Period
) -> Conditions:
    where = Conditions()
    where.add(f"o.topic = '{topic}'")  # spelt out, or the index of jobs would not apply
    where.equal("o.namespace", namespace)
    where.in_queue("o.queue", queue)
    if period.since:
        where.add("(o.ended_ns IS NULL OR o.ended_ns >= ?)", await reader.time_at(period.since))
    if period.until:
        where.add("o.created_ns <= ?", await reader.time_at(period.until))
    return where
