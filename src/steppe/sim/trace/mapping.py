"""From a line of a trace to a job: its processors to a gang, and its queue's number to one of ours."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from steppe.model.base import SECOND
from steppe.model.cluster import DEFAULT_NAMESPACE
from steppe.model.group import Group
from steppe.model.job import Gang, Job
from steppe.model.node import Fingerprint
from steppe.model.queue import Queue, parent_of
from steppe.model.task import Resources
from steppe.sim.trace.swf import Column, TracedJob
from steppe.sim.virtual.specs import plain_group

MEMBERS_ENOUGH = 32  # a wider job has several processors in each member, which costs less to simulate


class Sizes:
    """A processor is one core."""

    def __init__(self, nodes: Sequence[Fingerprint]) -> None:
        self.processors = sum(node.cores for node in nodes)
        self._kinds = Counter((node.cores, node.capacity.memory_mb) for node in nodes)
        speeds = {node.core_mhz for node in nodes}
        self._core_mhz = speeds.pop() if len(speeds) == 1 else 0
        common = math.gcd(*(node.cores for node in nodes))
        self._widths = [each for each in range(common, 0, -1) if common % each == 0]

    def job(self, traced: TracedJob, queue: str) -> Job | None:
        """None if the empty cluster could not hold it."""
        wanted = traced.processors
        for width in (each for each in self._widths if each == 1 or wanted // each >= MEMBERS_ENOUGH):
            if self._members_fitting(width, traced.memory_mb) >= -(-wanted // width):
                parts = (("wide", width, wanted // width), ("rest", 1, wanted % width))
                groups = tuple(self._group(traced, *part) for part in parts if part[2])
                gang = Gang() if wanted > 1 else None
                return Job(str(traced.line), groups, type="batch", node_pool="all", queue=queue, gang=gang)
        return None

    def processors_of(self, group: Group) -> int:
        return group.size.cores or group.size.cpu // self._core_mhz

    def _members_fitting(self, width: int, memory_mb: int) -> int:
        return sum(min(cores, memory // memory_mb) // width * count for (cores, memory), count in self._kinds.items())

    def _group(self, traced: TracedJob, name: str, width: int, count: int) -> Group:
        group = plain_group(name=name, count=count, max_run_duration_ns=round(traced.limit_s * SECOND), reschedule=None)
        resources = Resources(self._core_mhz * width, traced.memory_mb * width, 0 if self._core_mhz else width)
        return replace(group, tasks=(replace(group.tasks[0], resources=resources),))


def queue_names(jobs: Sequence[TracedJob], by: Column | None, queues: Sequence[Queue]) -> dict[int, str]:
    """A number goes to the queue whose name ends in it. The others go to the remaining queues in turn."""
    numbers = sorted({getattr(job, by) for job in jobs} - {-1}) if by else []
    if not queues:
        return {number: f"{by}-{number}" for number in numbers}
    parents = {parent_of(queue.name) for queue in queues}
    leaves = [queue.name for queue in queues if queue.name not in parents]
    named = {int(digits): name for name in reversed(leaves) if (digits := name[len(name.rstrip("0123456789")) :])}
    others = [name for name in leaves if name not in named.values()] or [DEFAULT_NAMESPACE]
    unnamed = [number for number in numbers if number not in named]
    in_turn = {number: others[position % len(others)] for position, number in enumerate(unnamed)}
    return {number: named.get(number) or in_turn[number] for number in numbers}
