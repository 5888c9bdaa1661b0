"""A node as the servers know one: it obeys orders, goes on while it is cut off, and says again what was not heard."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import msgspec

from steppe.model.allocation import Allocation, AllocationReport, ClientStatus, Health
from steppe.model.base import NEVER
from steppe.model.node import Fingerprint
from steppe.sim.virtual.clock import Clock


class Behavior(NamedTuple):
    """How an allocation's processes behave."""

    run_ns: int = NEVER
    fails: bool = False  # at the end of that time
    exit_ns: int = 0  # from being told to stop
    healthy: bool = True
    limit_ns: int | None = None  # in place of its group's run limit
    reports_start: bool = True  # the scheduler has no use for the start of batch work, so a replay saves that entry


class SimulatedAllocation(msgspec.Struct, gc=False):
    allocation: Allocation  # as last ordered
    behavior: Behavior
    start_ns: int = NEVER
    end_ns: int = NEVER
    status: ClientStatus = "pending"
    ended_itself: bool = False  # by reaching its end or its limit, rather than by a stop or a fault

    @property
    def limit_ns(self) -> int:
        limit_ns = self.behavior.limit_ns
        return (self.allocation.group.max_run_duration_ns if limit_ns is None else limit_ns) or NEVER


class Machine:
    def __init__(
        self,
        node_id: str,
        fingerprint: Fingerprint,
        clock: Clock,
        behavior: Callable[[Allocation], Behavior],
        changed: Callable[["Machine", SimulatedAllocation], None],
    ) -> None:
        self.id, self.fingerprint = node_id, fingerprint
        self.connected = False
        self.runs: dict[str, SimulatedAllocation] = {}  # until the servers forget them
        self.unended: dict[str, SimulatedAllocation] = {}
        self._waiting: dict[str, SimulatedAllocation] = {}  # those of them that have not started
        self._disowned: set[str] = set()  # and those whose room the servers count as free
        self._clock, self._behavior, self._changed = clock, behavior, changed

    def obey(self, orders: Iterable[tuple[str, Allocation | None]]) -> None:
        """None for an allocation that the servers have forgotten."""
        for allocation_id, allocation in orders:
            run = self.runs.get(allocation_id)
            if allocation is None or allocation.ended:
                if run and allocation_id in self.unended:
                    self._disowned.add(allocation_id)
                    self._stop(run)
                if allocation is None:
                    self.runs.pop(allocation_id, None)
                continue
            if run is None:
                run = SimulatedAllocation(allocation, self._behavior(allocation))
                self.runs[allocation_id] = self.unended[allocation_id] = self._waiting[allocation_id] = run
            is_news = allocation.deployment_id != run.allocation.deployment_id or allocation.client_status != run.status
            run.allocation = allocation
            if is_news:
                self._changed(self, run)
            if allocation.desired_status != "run":
                self._stop(run)
        self._start_waiting()

    def report_of(self, run: SimulatedAllocation) -> AllocationReport:
        allocation = run.allocation
        timed_out = run.ended_itself and run.limit_ns < run.behavior.run_ns
        finished = run.ended_itself and run.status == "complete"
        health = None
        if run.status in ("running", "failed") and not allocation.job.runs_to_completion:
            health = Health(run.behavior.healthy and run.status == "running", run.start_ns)
        return AllocationReport(
            allocation.id,
            run.status,
            health=health,
            deployment_id=allocation.deployment_id,
            finished=finished,
            timed_out=timed_out,
        )

    def end(self, run: SimulatedAllocation, status: ClientStatus, *, by_itself: bool = False) -> None:
        if self.unended.pop(run.allocation.id, None):
            self._waiting.pop(run.allocation.id, None)
            self._disowned.discard(run.allocation.id)
            run.status, run.end_ns, run.ended_itself = status, self._clock.now_ns, by_itself
            self._changed(self, run)
            self._start_waiting()

    def _stop(self, run: SimulatedAllocation) -> None:
        self._clock.after(run.behavior.exit_ns if run.status == "running" else 0, partial(self.end, run, "complete"))

    def _start_waiting(self) -> None:
        if not self._waiting or self._disowned:
            return
        for run in list(self._waiting.values()):
            allocation = run.allocation
            if allocation.desired_status == "run" and self.unended.keys().isdisjoint(allocation.awaits):
                del self._waiting[allocation.id]
                run.status, run.start_ns = "running", self._clock.now_ns
                limit_ns = run.limit_ns
                ending: ClientStatus = "failed" if run.behavior.fails or limit_ns < run.behavior.run_ns else "complete"
                self._clock.after(min(limit_ns, run.behavior.run_ns), partial(self.end, run, ending, by_itself=True))
                if run.behavior.reports_start or allocation.awaits:
                    self._changed(self, run)
