"""Reads a span's workload, for `steppe simulate history`. A page depends on no other."""

import asyncio
import zlib
from typing import Any

import msgspec
from msgspec.structs import replace

from steppe.history.block import Strip, subjects_in
from steppe.history.events import BASELINE
from steppe.history.read.coverage import Coverage, Forgotten
from steppe.history.read.events import Search, find_strips
from steppe.history.read.past import Past
from steppe.history.read.reader import HistoryReader, Period
from steppe.history.store.database import chunks
from steppe.history.topic import Topic
from steppe.history.topics import ALLOCATIONS, EVALUATIONS, JOBS, NODES, SETTINGS, TOPICS
from steppe.model.allocation import Allocation
from steppe.model.base import SECOND
from steppe.model.errors import Invalid
from steppe.model.evaluation import Evaluation
from steppe.model.group import Group
from steppe.model.job import Job, JobKey, JobRecord, Parameterized
from steppe.model.rescheduling import next_attempt_ns
from steppe.moment import Moment
from steppe.shapes.base import timestamp
from steppe.shapes.workload import (
    ClusterRow,
    PriorityRow,
    WorkId,
    WorkloadAllocation,
    WorkloadJob,
    WorkloadPage,
    WorkloadSpan,
)

EVENTS_PER_PAGE = 20_000

_QUEUES, _POOLS = TOPICS["Queue"], TOPICS["NodePool"]
_CLUSTER_FIELDS: dict[Topic[Any], str] = {SETTINGS: "settings", _POOLS: "pool", _QUEUES: "queue", NODES: "node"}
_TOPICS: list[Topic[Any]] = [*_CLUSTER_FIELDS, JOBS, EVALUATIONS, ALLOCATIONS]
_UNREADABLE: dict[Topic[Any], str] = {
    SETTINGS: "the scheduler's settings, so the defaults are assumed",
    _QUEUES: "some queues, so those have a weight of 1 and no limits",
    _POOLS: "some node pools, so those place work as the cluster does",
}
_NO_STATES = "Part of that span was stored without its states, by `history { snapshots = false }`."
_LAUNCHES_NOTHING = Parameterized()
_encode = msgspec.msgpack.Encoder().encode


async def find_span(reader: HistoryReader, since: Moment, until: Moment | None, now_ns: int) -> WorkloadSpan:
    """With an empty opening."""
    coverage, caveats = reader.coverage, []
    first, since_ns = await reader.index_before(since), await reader.time_at(since)
    last, until_ns = coverage.last_index, max(now_ns, coverage.last_time_ns)
    if until:
        last, until_ns = min(last, await reader.index_at(until)), min(until_ns, await reader.time_at(until))
    if last < coverage.first_index:
        raise Forgotten(f"That is too long ago. {coverage.beginning}")
    if first < coverage.first_index:
        first, since_ns = coverage.first_index, coverage.first_time_ns
        caveats.append(f"History begins at {_shown(since_ns)}, and so does the replay.")
    for gap in coverage.gaps:
        if gap.first - 1 <= first < gap.last:
            first, since_ns = gap.last, await reader.time_at(Moment(gap.last, False))
            caveats.append(f"History has a gap up to {_shown(since_ns)}, so the replay begins then.")
        elif first < gap.first <= last:
            ends = [_shown(await reader.time_at(Moment(index, False))) for index in (gap.first - 1, gap.last)]
            caveats.append(
                f"History has a gap from {ends[0]} to {ends[1]}. Work that came and went in it is missing, and "
                "changes to nodes, queues and settings count from its end."
            )
    if since_ns >= until_ns or first > coverage.last_index or (not since.is_time and since.number > last):
        raise Invalid(f"History holds nothing of that span: it reaches {_shown(until_ns)}. Start earlier.")
    caveats += _clock_caveats(coverage, first, last)
    return WorkloadSpan(since_ns, until_ns, first, last, WorkloadPage([], []), caveats)


async def with_opening(reader: HistoryReader, past: Past, span: WorkloadSpan) -> WorkloadSpan:
    builder, caveats = _PageBuilder(), list(span.Caveats)
    for topic in _TOPICS:
        is_whole = True
        for subjects in chunks(await past.load(topic)):
            for subject in subjects:
                place = topic.place(subject)
                if reader.may_see(topic, place.namespace, place.key):
                    builder.add(topic, subject, span.FirstIndex, span.Since, BASELINE, removed=False)
                else:
                    is_whole = False
            await asyncio.sleep(0)
        if topic in _UNREADABLE and not (is_whole and reader.may_see(topic, "")):
            caveats.append(f"Your token cannot read {_UNREADABLE[topic]}.")
    return replace(span, Opening=builder.page(), Caveats=caveats)


async def read_workload(reader: HistoryReader, period: Period, start: int) -> WorkloadPage:
    """`start` is the `NextToken` of the page before."""
    builder, left, following = _PageBuilder(), EVENTS_PER_PAGE, 0
    if period.since and not period.since.is_time and period.since.number <= reader.coverage.horizon:
        raise Forgotten(f"Retention has removed the start of that span. {reader.coverage.beginning}")
    search = Search(_TOPICS, period=period, skips=_is_no_input)
    async for stored, matches in find_strips(reader, search, start=start, most=left + 1):
        for first_id, strip, positions in matches:
            if (left := left - len(positions)) < 0:
                following = first_id + positions.pop()
            topic = TOPICS[strip.topic]
            for subject in subjects_in(strip, reader.blocks.jobs_of(stored.block, strip), positions):
                if subject is None:
                    raise Forgotten(_NO_STATES)
                builder.add(topic, subject, strip.index, strip.time_ns, strip.type, removed=strip.removed)
    return builder.page(following)


def _is_no_input(strip: Strip) -> bool:
    """What the scheduler made of evaluations is for the replay to work out again, and so is collection."""
    if strip.topic == EVALUATIONS.name:
        return strip.removed or strip.actor == "scheduler"
    return strip.removed and (strip.topic == ALLOCATIONS.name or (strip.topic == JOBS.name and strip.actor == "gc"))


def _clock_caveats(coverage: Coverage, first: int, last: int) -> list[str]:
    return [
        f"The clock was set back by {(step.from_ns - step.to_ns) / SECOND:,.0f} s at {_shown(step.from_ns)}. "
        "Work from just before and after overlaps, and waits and run times across the step are too short."
        for step in coverage.clock_steps
        if first < step.idx <= last and step.from_ns - step.to_ns >= SECOND
    ]


def _shown(time_ns: int) -> str:
    return str(timestamp(time_ns // SECOND * SECOND))


class _PageBuilder:
    def __init__(self) -> None:
        self._page = WorkloadPage([], [])
        self._specs: dict[bytes, int] = {}
        self._priorities: dict[JobKey, int] = {}
        self._last_groups: tuple[tuple[Group, ...], tuple[Group, ...]] = ((), ())

    def page(self, next_token: int = 0) -> WorkloadPage:
        return replace(self._page, NextToken=next_token)

    def add(self, topic: Topic[Any], subject: Any, index: int, time_ns: int, kind: str, *, removed: bool) -> None:
        if topic is JOBS:
            time_ns = subject.modify_time_ns if kind == BASELINE else time_ns
            self._add_job(subject, index, time_ns, has_spec=kind != "JobUpdated" and not removed, removed=removed)
        elif topic is ALLOCATIONS:
            # That it runs is no news, unless it had to wait for its room.
            if kind != "AllocationUpdated" or not subject.live or subject.preempted:
                self._page.Rows.append(_allocation_row(subject, index, time_ns))
        elif topic is EVALUATIONS:
            if subject.open:
                self._add_evaluation(subject, index, time_ns)
        else:
            subject = replace(subject, events=(), agent_start=None) if topic is NODES else subject
            self._page.Rows.append(ClusterRow(index, time_ns, removed, **{_CLUSTER_FIELDS[topic]: subject}))

    def _add_job(self, record: JobRecord, index: int, time_ns: int, *, has_spec: bool, removed: bool) -> None:
        job, spec, revision = record.job, None, 0
        if has_spec:
            spec, self._priorities[job.key] = self._spec_number(job), job.priority
            revision = 0 if job.is_run else zlib.crc32(_encode((job.meta, [_processes(each) for each in job.groups])))
        submit_ns = job.submit_time_ns
        if job.continued_versions:
            submit_ns = min(each.job.submit_time_ns for each in record.versions if each.job.has_work_of(job))
        self._page.Rows.append(
            WorkloadJob(
                index,
                time_ns,
                job.key,
                _work_of(job),
                spec,
                revision,
                submit_ns,
                removed or record.status == "dead",
                removed,
                record.withdrawn,
                record.met,
                record.unmet.dependency.job if record.unmet else "",
                record.settled,
            )
        )

    def _add_evaluation(self, evaluation: Evaluation, index: int, time_ns: int) -> None:
        key, priority = evaluation.job_key, evaluation.priority
        gives_place = evaluation.trigger in ("job-register", "queued-allocs")
        if gives_place and (evaluation.forced or priority != self._priorities.get(key)):
            self._priorities[key] = priority
            self._page.Rows.append(PriorityRow(index, time_ns, key, priority, bool(evaluation.forced)))

    def _spec_number(self, job: Job) -> int:
        if job.groups != self._last_groups[0]:
            self._last_groups = (job.groups, tuple(map(_outline, job.groups)))
        spec = replace(
            job,
            id="",
            name="",
            groups=self._last_groups[1],
            meta={},
            ui=None,
            update=None,
            periodic=None,
            parameterized=_LAUNCHES_NOTHING if job.is_template else None,
            dispatched=False,
            environment_id="",
            unix_user="",
            idempotency_token="",
            version=0,
            continued_versions=0,
            create_index=0,
            modify_index=0,
            submit_time_ns=0,
        )
        number = self._specs.setdefault(_encode(spec), len(self._specs))
        if number == len(self._page.Specs):
            self._page.Specs.append(spec)
        return number


def _outline(group: Group) -> Group:
    """Without what only its node reads, and without rollouts, whose pace depends on the health of real processes."""
    tasks = tuple(
        replace(task, config={}, env={}, meta={}, services=(), templates=(), artifacts=(), output=None)
        for task in group.tasks
    )
    return replace(group, tasks=tasks, meta={}, services=(), update=None, scaling=None, migrate_disk=False)


def _processes(group: Group) -> object:
    return group.meta, [(task.config, task.env, task.meta, task.templates, task.artifacts) for task in group.tasks]


def _work_of(job: Job) -> WorkId:
    return job.create_index, job.version - job.continued_versions


def _allocation_row(allocation: Allocation, index: int, time_ns: int) -> WorkloadAllocation:
    group, runs_again = allocation.group, allocation.requeued or allocation.force_reschedule
    if allocation.client_status == "failed" and not runs_again:
        runs_again = next_attempt_ns(group.reschedule, allocation) is not None
    return WorkloadAllocation(
        index,
        time_ns,
        allocation.id,
        allocation.job.key,
        _work_of(allocation.job),
        (group.name, allocation.slot),
        allocation.node_id,
        group.size,
        allocation.create_time_ns,
        allocation.end_time_ns,
        allocation.outcome,
        allocation.stop_cause,
        bool(allocation.awaits and allocation.preempted),
        runs_again,
    )
