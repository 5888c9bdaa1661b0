"""The evaluation broker: which pending evaluation is worked on next.

It guarantees that they come out by priority, then arrival; that a job has one in flight at most; and that one that is
neither acknowledged nor given up on comes out again. It keeps nothing that the state lacks, so a restart loses only
the count of deliveries.

An evaluation says "look at this job", not what changed, so one run does the work of all that are ready for that job.
Without that, a hundred flapping nodes would bury the scheduler under thousands that have nothing left to do.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from operator import attrgetter

import msgspec

from steppe.control.deadlines import DeadlineQueue
from steppe.model.base import SECOND
from steppe.model.evaluation import Evaluation
from steppe.model.job import JobKey, JobType

DELIVERY_LIMIT = 3
JOB_TYPES: tuple[JobType, ...] = ("service", "batch", "system", "sysbatch")

_Rank = tuple[int, int, int, str]


class Delivery(msgspec.Struct, frozen=True, gc=False):
    evaluation: Evaluation
    surplus: list[Evaluation]  # the job's other ready ones, for the caller to cancel


class JobBacklog(msgspec.Struct, frozen=True, gc=False):
    key: JobKey
    evaluations: int


class BrokerStatus(msgspec.Struct, frozen=True):
    ready: int
    in_flight: int
    delayed: int
    blocked: int
    oldest_wait_ns: int  # of those that are ready or blocked
    top_jobs: list[JobBacklog]


class Broker:
    def __init__(self) -> None:
        self.open: dict[str, Evaluation] = {}  # pending and blocked, oldest first
        self._pending: dict[str, None] = {}
        self._ready: dict[JobKey, dict[str, None]] = {}
        self._heaps: dict[JobType, list[_Rank]] = {kind: [] for kind in JOB_TYPES}
        self._delayed: DeadlineQueue[str] = DeadlineQueue()
        self._in_flight: dict[JobKey, str] = {}
        self._deliveries: dict[str, int] = {}  # that went wrong

    def put(self, evaluation: Evaluation, now_ns: int) -> None:
        """Take note of an evaluation as it now is."""
        if not evaluation.open:
            self.remove(evaluation)
            return
        before = self.open.get(evaluation.id)
        self.open[evaluation.id] = evaluation
        if evaluation.status == "pending":
            self._pending[evaluation.id] = None
        if evaluation.status == "blocked" or self._in_flight.get(evaluation.job_key) == evaluation.id:
            return
        if before is None or _rank(before) != _rank(evaluation):
            if evaluation.wait_until_ns > now_ns:
                self._delayed.set(evaluation.id, evaluation.wait_until_ns)
            else:
                self._delayed.discard(evaluation.id)
                self._make_ready(evaluation)

    def remove(self, evaluation: Evaluation) -> None:
        """It has ended or was deleted. For one in flight, this is the acknowledgement."""
        if self.open.pop(evaluation.id, None) is None:
            return
        if evaluation.status == "blocked":  # so it never was in line
            return
        key = evaluation.job_key
        self._pending.pop(evaluation.id, None)
        self._delayed.discard(evaluation.id)
        self._deliveries.pop(evaluation.id, None)
        if ready := self._ready.get(key):
            ready.pop(evaluation.id, None)
            if not ready:
                del self._ready[key]
        if self._in_flight.get(key) == evaluation.id:
            self._land(key)
        if not self._ready:
            for heap in self._heaps.values():
                heap.clear()

    def nack(self, evaluation: Evaluation, now_ns: int) -> bool:
        """Have it delivered again: at once the first time, and then after a pause. False at the delivery limit."""
        deliveries = self._deliveries[evaluation.id] = self._deliveries.get(evaluation.id, 0) + 1
        if deliveries >= DELIVERY_LIMIT:
            return False
        self._land(evaluation.job_key)
        self._delayed.set(evaluation.id, now_ns + (deliveries - 1) * SECOND)
        return True

    def advance(self, now_ns: int) -> None:
        while due := self._delayed.take_due(now_ns):
            self._make_ready(self.open[due[0]])

    def shift(self, step_ns: int) -> None:
        """The clock has been stepped."""
        self._delayed.shift(step_ns)

    @property
    def next_due_ns(self) -> int:
        return self._delayed.next_ns

    def has_ready(self, key: JobKey) -> bool:
        return key in self._ready

    def pending_jobs(self) -> list[JobKey]:
        return [self.open[each].job_key for each in self._pending]

    def first_ready(self) -> Iterator[Evaluation]:
        """One for each job."""
        return (min(map(self.open.__getitem__, ids), key=_rank) for ids in self._ready.values())

    def peek(self, kinds: Collection[JobType]) -> JobKey | None:
        """The job whose evaluation is next."""
        if not self._ready:
            return None
        best: _Rank | None = None
        for kind in kinds:
            heap = self._heaps[kind]
            while heap and not self._can_deliver(heap[0]):
                heapq.heappop(heap)
            if heap and (best is None or heap[0] < best):
                best = heap[0]
        return self.open[best[3]].job_key if best else None

    def take(self, key: JobKey) -> Delivery:
        first, *surplus = sorted(map(self.open.__getitem__, self._ready.pop(key)), key=_rank)
        self._in_flight[key] = first.id
        return Delivery(first, surplus)

    def status(self, now_ns: int, top: int = 10) -> BrokerStatus:
        """Without `top`, which metrics and pages do not ask for, it costs nothing for each blocked evaluation."""
        pending = list(map(self.open.__getitem__, self._pending))
        first_blocked = islice((each for each in self.open.values() if each.status == "blocked"), 1)
        since = (max(each.create_time_ns, each.wait_until_ns) for each in (*pending, *first_blocked))
        busiest = Counter(map(attrgetter("namespace", "job_id"), self.open.values())).most_common(top) if top else []
        return BrokerStatus(
            ready=len(pending) - len(self._in_flight) - len(self._delayed),
            in_flight=len(self._in_flight),
            delayed=len(self._delayed),
            blocked=len(self.open) - len(pending),
            oldest_wait_ns=now_ns - min((now_ns, *since)),
            top_jobs=[JobBacklog(key, count) for key, count in busiest],
        )

    def _make_ready(self, evaluation: Evaluation) -> None:
        self._ready.setdefault(evaluation.job_key, {})[evaluation.id] = None
        heapq.heappush(self._heaps[evaluation.job_type], _rank(evaluation))

    def _land(self, key: JobKey) -> None:
        del self._in_flight[key]
        for eval_id in self._ready.get(key, ()):  # `peek` may have dropped these while the job was busy
            self._make_ready(self.open[eval_id])

    def _can_deliver(self, rank: _Rank) -> bool:
        evaluation = self.open.get(rank[3])
        if evaluation is None or _rank(evaluation) != rank:
            return False
        key = evaluation.job_key
        return key not in self._in_flight and evaluation.id in self._ready.get(key, ())


def _rank(evaluation: Evaluation) -> _Rank:
    return (-evaluation.forced, -evaluation.priority, evaluation.arrival, evaluation.id)
