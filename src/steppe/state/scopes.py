"""The indexes kept for each job and each node. They are derived from the tables, and never stored."""

import msgspec

from steppe.model.allocation import ClientStatus
from steppe.state.room import Load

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
    modify_index: int = 0
