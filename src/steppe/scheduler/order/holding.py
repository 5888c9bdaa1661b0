"""Who holds room, and until when.

A hold is made only when other work is about to pass the first waiting job, so a cluster whose jobs are all alike never
pays for one. It is not journaled: a new leader makes it again.
"""

from collections.abc import Sequence

from steppe.model.base import NEVER
from steppe.model.job import JobKey
from steppe.scheduler.nodedb.database import NodeDatabase
from steppe.scheduler.nodedb.hold import Hold
from steppe.scheduler.order.foresight import foresee
from steppe.scheduler.order.lines import FIRST_BATCH_TURN, Line, Lines
from steppe.scheduler.order.waiting import Head, WaitingRoom
from steppe.scheduler.queues.contest import Contest
from steppe.scheduler.queues.tree import Account, QueueTree, Vector
from steppe.state.effects import Effects

TRIES_PER_TURN = 8  # to find a job that room can be held for


class Holding:
    def __init__(self, db: NodeDatabase, tree: QueueTree, waiting: WaitingRoom) -> None:
        self._db, self._tree, self._waiting = db, tree, waiting
        self.hold: Hold | None = None
        self.lapse_ns = NEVER
        self._holder: Head | None = None
        self._first_held: tuple[JobKey, int] | None = None  # so that making its hold again does not restart its time
        self._resting: dict[Line, tuple[Lines, int]] = {}  # whose hold lapsed, and when they may hold again
        self._any_ruled_out = False

    def consider(self, heads: Sequence[Head], now_ns: int) -> None:
        """Before the first of these is served: hold room for a job that sleeps and is ahead of them all."""
        lapse_ns = self._db.table.state.settings.hold_lapse_ns
        for line, (lines, until_ns) in list(self._resting.items()):
            if until_ns <= now_ns or not line.length:
                del self._resting[line]
                if line.length:
                    lines.set_holdable(line, True)
        for _ in range(TRIES_PER_TURN if lapse_ns and self.hold is None else 0):
            first = self._first_sleeper(heads)
            if first is None:
                return
            assert first.line.miss is not None
            prospect = None if first.line in self._resting else foresee(self._db, first.line.miss.bundle)
            hold = Hold(self._db.table, first.job, *prospect) if prospect else None
            if hold and not hold.is_ready:  # or else it is not room that the job lacks
                if self._first_held is None or self._first_held[0] != first.job:
                    self._first_held = (first.job, now_ns)
                self.hold, self._holder = hold, first
                self.lapse_ns = (self._first_held[1] if hold.start_ns == NEVER else hold.start_ns) + lapse_ns
                return
            first.lines.set_holdable(first.line, False)
            self._any_ruled_out = True

    def lapse(self, now_ns: int) -> None:
        """Its turn to hold comes again after as long again, so that it gets no more than half of the time."""
        assert self._holder is not None
        found = self._waiting.ticket(self._holder.job)
        for line in found[1].lines if found else ():
            if line.row >= 0:
                self._holder.lines.set_holdable(line, False)
                self._resting[line] = (self._holder.lines, now_ns + self._db.table.state.settings.hold_lapse_ns)
        self.served(self._holder.job)

    def served(self, job: JobKey) -> None:
        """It has placed something, or waits no longer."""
        if self._first_held and self._first_held[0] == job:
            self._first_held = None
            self.release()

    def release(self) -> None:
        if self.hold:
            for node_id in self.hold.positions:
                self._waiting.room_freed(node_id)
        self.hold, self._holder, self.lapse_ns = None, None, NEVER

    def yield_to(self, job: JobKey, queue: str, turn: int, unit: Vector) -> None:
        """Work that comes before the holder is not kept out. Shares swing as work ends, so they take no hold away."""
        holder = self._holder
        if holder is None or 0 <= turn < FIRST_BATCH_TURN:
            return
        if job == holder.job:
            ahead = (turn, queue) != (holder.turn, holder.lines.queue)
        else:
            ahead = (turn < holder.turn and (turn < 0 or queue == holder.lines.queue)) or self._is_owed(queue, unit)
        if ahead:
            self.release()

    def follow(self, effects: Effects, services_left: bool) -> None:
        if self._any_ruled_out and (services_left or effects.nodes):
            self._any_ruled_out = False
            for lines in self._waiting.queues.values():
                lines.reconsider_holds()
        if self.hold and not self._survives(self.hold, effects):
            self.release()

    def _survives(self, hold: Hold, effects: Effects) -> bool:
        if effects.queues or effects.settings or any(node and node.id in hold.positions for _, node in effects.nodes):
            return False
        changed = hold.positions.keys() & effects.node_scopes
        return all(map(hold.recount, changed)) and not any(map(self._wants_its_guarantee, effects.queue_scopes))

    def _wants_its_guarantee(self, queue: str) -> bool:
        lines = self._waiting.queues.get(queue)
        return lines is not None and self._is_owed(queue, lines.wanted)

    def _is_owed(self, queue: str, unit: Vector) -> bool:
        assert self._holder is not None
        if not self._tree.guarantees:
            return False
        own, other = self._tree.account_for(self._holder.lines.queue), self._tree.account_for(queue)
        return _is_under(other, unit) and not _is_under(own, self._holder.unit)

    def _first_sleeper(self, heads: Sequence[Head]) -> Head | None:
        firsts = {head.lines: head for head in heads}
        sleepers = list(self._waiting.sleeping_heads(firsts))
        if not sleepers:
            return None
        forced = min(sleepers, key=lambda each: each.turn)
        if forced.turn < 0:
            return forced
        firsts.update((each.lines, each) for each in sleepers)
        by_leaf = {self._tree.account_for(lines.queue): head for lines, head in firsts.items()}
        entrants = {leaf: (head.unit, head.turn) for leaf, head in by_leaf.items()}
        first = by_leaf[Contest(self._tree, entrants).winner]
        if any(first is each for each in sleepers):
            return first
        # Counted in full, a very large job is never first. It holds room if it came earlier and its queue has least.
        neediest = by_leaf[Contest(self._tree, entrants, counted=0).winner]
        return neediest if neediest.turn < first.turn and any(neediest is each for each in sleepers) else None


def _is_under(leaf: Account, unit: Vector) -> bool:
    return any(account.is_under_guarantee(unit) for account in leaf.path)
