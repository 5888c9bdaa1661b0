"""What one entry did to the state. The broker, node index, blocking queries and history are all fed from this."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from steppe.model.allocation import Allocation, OutputTail
from steppe.model.cluster import Namespace, SchedulerSettings
from steppe.model.deployment import Deployment, Rollout
from steppe.model.evaluation import Evaluation
from steppe.model.job import JobKey, JobRecord
from steppe.model.node import Node
from steppe.model.queue import Queue
from steppe.model.run import RunBatch
from steppe.model.variable import Variable
from steppe.model.volume import VolumeClaim
from steppe.state.tables import with_table_lists

T = TypeVar("T")
Revision = tuple[T | None, T | None]  # an object before and after a write; None where it did not exist


def appended(items: Sequence[T], item: T) -> list[T]:
    """For a list of `Effects` that starts as `()`."""
    if not isinstance(items, list):
        return [item]
    items.append(item)
    return items


def service_topic(name: str) -> str:
    return f"service {name.lower()}"


@with_table_lists
class Effects(msgspec.Struct, gc=False):
    """Revisions are in the order of the writes. Lists that few entries write start as `()`, since effects are kept."""

    index: int = 0
    time_ns: int = 0
    actor: str = ""
    jobs: list[Revision[JobRecord]] = []
    allocations: list[Revision[Allocation]] = []
    evaluations: list[Revision[Evaluation]] = []
    deployments: Sequence[Revision[Deployment]] = ()
    nodes: Sequence[Revision[Node]] = ()
    namespaces: Sequence[Revision[Namespace]] = ()  # a simple kind is spelt out only for typed code that reads it
    queues: Sequence[Revision[Queue]] = ()
    variables: Sequence[Revision[Variable]] = ()
    volume_claims: Sequence[Revision[VolumeClaim]] = ()
    settings: Sequence[Revision[SchedulerSettings]] = ()

    # Runs that are now rows. They have no revisions until they change, and then `before` is the row's view.
    submitted: Sequence[tuple[RunBatch, range]] = ()
    stored_runs: dict[JobKey, JobKey] | None = None  # rows that have become jobs and still wait, each with its head
    output: list[tuple[Allocation, tuple[OutputTail, ...]]] | None = None  # for history alone, and for no event
    forgotten: Sequence[JobKey] = ()  # purged jobs that history is to erase
    rollout_copies: dict[str, dict[str, Rollout]] | None = None  # by deployment: the groups that `apply` may change
    moved: Sequence[str] = ()  # allocations that rebalancing has given a node to move to
    job_scopes: dict[JobKey, None] = {}  # jobs that changed, or anything in whose scope did
    node_scopes: dict[str, None] = {}  # nodes that changed, or whose allocations did
    service_topics: set[str] | None = None  # `service_topic` of each name whose instances may have changed
    queue_scopes: dict[str, dict[str, None]] = {}  # queues whose use changed, each with the owners whose did
    tables: set[str] = set()  # the topics of the blocking queries to wake
