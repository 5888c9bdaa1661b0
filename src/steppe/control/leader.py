"""The leader: the one writer of the state.

`commit` turns a draft into an entry, applies it at once and hands it to `record`, whose owner makes it durable and
reveals nothing of it before then. `step` does a bounded amount of whatever is due, so that its caller can answer
requests and heartbeats in between.
"""

from collections.abc import Callable
from contextlib import nullcontext
from operator import attrgetter
from random import Random

import msgspec

from steppe.clock import LEAST_STEP_NS
from steppe.control.draft import Draft
from steppe.control.scheduling import Guard, Scheduling
from steppe.control.watchers.collector import Collector, Retention
from steppe.control.watchers.deployments import DeploymentWatcher
from steppe.control.watchers.drains import Drainer
from steppe.control.watchers.heartbeats import HeartbeatRules, Heartbeats
from steppe.control.watchers.locks import LockWatcher
from steppe.control.watchers.moves import Mover
from steppe.control.watchers.periodic import Launcher
from steppe.control.watchers.quarantine import Quarantiner
from steppe.control.watchers.stops import StopWatcher
from steppe.control.watchers.watcher import Watcher
from steppe.state.apply.entry import apply
from steppe.state.changes import ShiftDeadlines
from steppe.state.effects import Effects
from steppe.state.entry import FORMAT_LEVEL, Entry, encode_entry, level_of, require_writable
from steppe.state.state import State

_NEXT_STEP_NS: Callable[[Watcher], int] = attrgetter("next_step_ns")


class StateSpoiled(Exception):
    """An entry was only partly applied. The state must be thrown away and rebuilt from the journal."""


class Rules(msgspec.Struct, frozen=True):
    heartbeats: HeartbeatRules = HeartbeatRules()
    retention: Retention = Retention()
    quarantines: bool = True  # a replay's nodes are not to blame for the failures that it repeats


class Leader:
    def __init__(
        self,
        state: State,
        rules: Rules,
        *,
        now_ns: int,
        rng: Random,
        record: Callable[[bytes, Effects], None],
        guard: Guard = nullcontext,
    ) -> None:
        self.state, self.rng, self._record, self._rules = state, rng, record, rules
        self.level = FORMAT_LEVEL  # the highest that every server reads
        self.scheduling = Scheduling(state, self, now_ns, guard)
        self.heartbeats = Heartbeats(state, rules.heartbeats, now_ns)
        self.collector = Collector(state, rules.retention, now_ns)
        # Deadlines wait until nodes have had time to say what happened while there was no leader.
        self._nodes_back_ns = now_ns + rules.heartbeats.min_interval_ns + rules.heartbeats.grace_ns
        self._watchers = self._make_watchers(now_ns)

    def draft(self, now_ns: int) -> Draft:
        return Draft(self.state, now_ns, self.rng, self.scheduling.broker.has_ready, self.level)

    def commit(self, draft: Draft, actor: str) -> None:
        if not draft.changes:
            return
        if (level := level_of(draft.changes)) > 1:
            require_writable(level, self.level)
        entry = Entry(level, self.state.index + 1, draft.now_ns, actor, tuple(draft.changes))
        encoded = encode_entry(entry)  # first, so that an entry that cannot be stored changes nothing
        try:
            effects = apply(self.state, entry)
            self.scheduling.follow(effects)
            for watcher in self._watchers:
                watcher.follow(effects)
        except Exception as error:
            raise StateSpoiled(f"entry {entry.index} could not be applied") from error
        self._record(encoded, effects)

    def follow_clock_step(self, step_ns: int, now_ns: int) -> None:
        """Move every deadline with the clock. Only periodic jobs go by the time of day, and so by the new time."""
        self.heartbeats.shift(step_ns)
        self.collector.shift(step_ns, now_ns)
        self._nodes_back_ns += step_ns
        self._shift_stored_deadlines(step_ns, now_ns)

    def follow_last_leaders_clock(self, now_ns: int) -> None:
        """On taking over. A last entry from the future shows that the clock went back; a step forward is downtime."""
        if (step_ns := now_ns - self.state.effects.time_ns) <= -LEAST_STEP_NS:
            self._shift_stored_deadlines(step_ns, now_ns)

    def _shift_stored_deadlines(self, step_ns: int, now_ns: int) -> None:
        self.scheduling.broker.shift(step_ns)
        if self.level >= 2:
            draft = self.draft(now_ns)
            draft.add(ShiftDeadlines(step_ns))
            self.commit(draft, "clock")
        self.scheduling.rebuild()
        self._watchers = self._make_watchers(now_ns)

    @property
    def next_step_ns(self) -> int:
        """When `step` next has something to do."""
        next_ns = self.scheduling.next_step_ns
        return next_ns and min(next_ns, *map(_NEXT_STEP_NS, self._watchers))

    def step(self, now_ns: int) -> None:
        for watcher in self._watchers:
            for _ in range(watcher.entries_per_step):
                if watcher.next_step_ns > now_ns:
                    break
                draft = self.draft(now_ns)
                watcher.step(draft)
                self.commit(draft, watcher.actor)
        if self.scheduling.next_step_ns <= now_ns:
            self.scheduling.step(now_ns)

    def _make_watchers(self, now_ns: int) -> tuple[Watcher, ...]:
        self.locks = LockWatcher(self.state, now_ns)
        return (
            self.heartbeats,
            DeploymentWatcher(self.state, self._nodes_back_ns),
            Drainer(self.state),
            StopWatcher(self.state, self.scheduling),
            Launcher(self.state, now_ns),
            *([Quarantiner(self.state)] if self._rules.quarantines else []),
            Mover(self.state, self.scheduling),
            self.locks,
            self.collector,
        )
