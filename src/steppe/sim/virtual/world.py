"""A leader, its journal and its nodes, with no I/O and no real clock. One seed gives one history."""

from collections.abc import Callable
from random import Random
from typing import TypeVar

from steppe.control.draft import Draft
from steppe.control.leader import Leader, Rules
from steppe.control.operations import allocation as allocations
from steppe.control.operations import node as nodes
from steppe.control.operations import results
from steppe.model.allocation import Allocation, AllocationReport
from steppe.model.base import SECOND
from steppe.model.ids import new_id
from steppe.model.node import Fingerprint
from steppe.sim.virtual.clock import Clock
from steppe.sim.virtual.machine import Behavior, Machine, SimulatedAllocation
from steppe.state.apply.entry import apply
from steppe.state.effects import Effects
from steppe.state.entry import decode_entries, join_entries
from steppe.state.snapshot import Snapshot, restore
from steppe.state.state import State

START_NS = 1_700_000_000 * SECOND
MOST_TURNS_AT_ONE_TIME = 100_000

T = TypeVar("T")


class Livelock(Exception):
    """The leader always has more to do, though no time passes."""


class World:
    def __init__(self, seed: int = 0, rules: Rules | None = None, *, start_ns: int = START_NS) -> None:
        self.clock, self.rng, self._rules = Clock(start_ns), Random(seed), rules or Rules()
        self.behavior: Callable[[Allocation], Behavior] = lambda _: Behavior()
        self.machines: dict[str, Machine] = {}
        self.on_durable: list[Callable[[Effects], None]] = []
        self.on_run: list[Callable[[Machine, SimulatedAllocation], None]] = []
        self.reports: list[tuple[str, AllocationReport]] = []  # on their way to the leader
        self.journal: list[bytes] = []  # the durable entries since the snapshot
        self.snapshot: list[bytes] = []
        self._unflushed: list[tuple[bytes, Effects]] = []
        self._standby: tuple[State, int] | None = None  # with how many entries of the journal it has applied
        self._lead(State())

    @property
    def now_ns(self) -> int:
        return self.clock.now_ns

    def change(self, operation: Callable[[Draft], T]) -> T:
        """It is applied at once, and durable after the next turn."""
        draft = self.leader.draft(self.now_ns)
        result = operation(draft)
        self.leader.commit(draft, "simulation")
        return result

    # Time

    @property
    def next_ns(self) -> int:
        return 0 if self.reports or self._unflushed else min(self.leader.next_step_ns, self.clock.next_ns)

    def take_reports(self) -> None:
        """Let what is due happen on the nodes, and tell the leader."""
        self.clock.ring()
        if self.reports:
            reports, self.reports = self.reports, []
            self.change(lambda draft: allocations.report(draft, reports))

    def work(self) -> None:
        """One turn of the leader, short of making it durable."""
        self.take_reports()
        if self.leader.heartbeats.next_step_ns <= self.now_ns:  # no beat before this could have mattered
            for machine in self.machines.values():
                self._beat(machine)
        self.leader.step(self.now_ns)

    def flush(self) -> None:
        flushed, self._unflushed = self._unflushed, []
        orders: dict[str, dict[str, Allocation | None]] = {}
        for entry, effects in flushed:
            self.journal.append(entry)
            for observer in self.on_durable:
                observer(effects)
            for before, after in effects.allocations:
                if either := after or before:
                    orders.setdefault(either.node_id, {})[either.id] = after
        for node_id, own in orders.items():
            if self.machines[node_id].connected:
                self.machines[node_id].obey(own.items())

    def run_until_idle(self) -> None:
        """Until nothing more is due now."""
        for _ in range(MOST_TURNS_AT_ONE_TIME):
            if self.next_ns > self.now_ns:
                return
            self.work()
            self.flush()
        raise Livelock(f"{MOST_TURNS_AT_ONE_TIME:,} turns went by at index {self.state.index}")

    def run_until(self, time_ns: int) -> None:
        self.run_until_idle()
        while self.now_ns < time_ns:
            self.clock.now_ns = min(time_ns, self.next_ns)
            self.run_until_idle()

    def run_for(self, duration_ns: int) -> None:
        self.run_until(self.now_ns + duration_ns)

    def step_clock(self, step_ns: int) -> None:
        self.clock.step(step_ns)
        self.leader.follow_clock_step(step_ns, self.now_ns)
        self.flush()  # or a crash could lose the step, and leave no trace of it after a snapshot

    # Nodes

    def join(self, fingerprint: Fingerprint, node_id: str = "") -> Machine:
        node_id = node_id or new_id(self.rng)
        machine = Machine(node_id, fingerprint, self.clock, lambda each: self.behavior(each), self._hear)
        self.machines[machine.id] = machine
        self.connect(machine)
        return machine

    def connect(self, machine: Machine) -> None:
        self.change(lambda draft: nodes.join(draft, machine.id, "secret", machine.fingerprint))
        self.flush()
        machine.connected = True
        self._beat(machine)
        known = self.state.find_allocations(self.state.node_scope(machine.id).allocations)
        awaited = (machine.runs.get(each.id) for each in known if results.is_awaited(self.state, each))
        self.reports += [(machine.id, machine.report_of(run)) for run in awaited if run]
        machine.obey((dict.fromkeys(machine.runs) | {each.id: each for each in known}).items())

    def reset(self, machine: Machine) -> Machine:
        """As `steppe node reset` does: its tasks end, and it joins as a new node."""
        self.cut_off(machine)
        machine.obey(dict.fromkeys(machine.runs).items())
        return self.join(machine.fingerprint)

    def cut_off(self, machine: Machine) -> None:
        self._beat(machine)
        machine.connected = False

    # The server

    def compact(self) -> None:
        self.flush()
        self.snapshot, self.journal, self._standby = list(Snapshot(self.state).parts()), [], None

    def stored_state(self) -> State:
        return self._replay(restore(self.snapshot) if self.snapshot else State(), self.journal)

    def standby_state(self) -> State:
        """The stored state, kept up to date as a standby's is. Do not change it."""
        state, applied = self._standby or (self.stored_state(), len(self.journal))
        self._standby = (state, len(self.journal))
        return self._replay(state, self.journal[applied:])

    @staticmethod
    def _replay(state: State, entries: list[bytes]) -> State:
        for entry in decode_entries(join_entries(entries)) if entries else ():
            apply(state, entry)
        return state

    def crash(self, *, written: bool = False) -> None:
        """A new leader starts from the store. With `written`, the last append reached it though nobody was told."""
        if written:
            self.journal += (entry for entry, _ in self._unflushed)
            for _, effects in self._unflushed:
                for observer in self.on_durable:
                    observer(effects)
        self._unflushed, self.reports = [], []
        self._lead(self.stored_state())
        connected = [machine for machine in self.machines.values() if machine.connected]
        for machine in connected:
            machine.connected = False
        for machine in connected:
            self.connect(machine)

    def _lead(self, state: State) -> None:
        self.state = state
        self.leader = Leader(state, self._rules, now_ns=self.now_ns, rng=self.rng, record=self._record)
        self.leader.follow_last_leaders_clock(self.now_ns)

    def _record(self, entry: bytes, effects: Effects) -> None:
        self._unflushed.append((entry, effects))

    def _beat(self, machine: Machine) -> None:
        if machine.connected and (node := self.state.nodes.get(machine.id)) and node.status == "ready":
            self.leader.heartbeats.beat(machine.id, self.now_ns)

    def _hear(self, machine: Machine, run: SimulatedAllocation) -> None:
        for observer in self.on_run:
            observer(machine, run)
        if machine.connected:
            self.reports.append((machine.id, machine.report_of(run)))
