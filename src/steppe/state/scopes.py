"""The indexes kept for each job, each node and each queue. They are derived from the tables, and never stored."""

import msgspec

from steppe.model.allocation import Allocation, ClientStatus
from steppe.model.job import JobKey
from steppe.state.room import Load, tally

Ids = dict[str, None]  # an ordered set, so that every replay visits them in the same order
TallyKey = tuple[int, str, ClientStatus]  # the job's create index, the group and the status


class Children(msgspec.Struct, gc=False):
    ids: Ids = {}
    by_status: dict[str, int] = {}
    by_token: dict[str, str] = {}  # idempotency token to child id


class JobScope(msgspec.Struct, gc=False):
    """All that carries one job's key. It outlives a purged job for as long as any of that remains."""

    allocations: Ids = {}
    evaluations: Ids = {}
    tally: dict[TallyKey, int] = {}
    live_allocations: int = 0
    open_evaluations: int = 0
    blocked_id: str = ""
    deployments: tuple[str, ...] = ()  # oldest first
    children: Children | None = None
    modify_index: int = 0

    @property
    def empty(self) -> bool:
        return not (self.allocations or self.evaluations or self.deployments or self.children)


class NodeScope(msgspec.Struct, gc=False):
    allocations: Ids = {}
    holding: Ids = {}  # those that have not ended
    load: Load = msgspec.field(default_factory=Load)
    lasting: Load = msgspec.field(default_factory=Load)  # the part of that which is not batch work, by size alone
    modify_index: int = 0


class QueueScope(msgspec.Struct, gc=False):
    """What one queue's own jobs use. An allocation counts for the queue of the job version that it runs."""

    live: Load = msgspec.field(default_factory=Load)
    held: Load = msgspec.field(default_factory=Load)  # with those that are still stopping
    running: int = 0  # this and the next two count live allocations
    jobs: dict[JobKey, int] = {}  # in the order in which they started
    priorities: dict[int, int] = {}  # of those that may be preempted

    def add(self, allocation: Allocation, times: int) -> None:
        if allocation.ended:
            return
        size, job = allocation.group.size, allocation.job
        self.held.add(size, times)
        if allocation.desired_status == "run":
            self.live.add(size, times)
            self.running += times
            tally(self.jobs, job.key, times)
            if job.preemptible:
                tally(self.priorities, job.priority, times)
