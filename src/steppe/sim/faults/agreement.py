"""A leader at rest must agree with a new one, which trusts nothing but the stored state.

The live leader keeps buckets, demands and indexes from entry to entry. A lost wake-up or a stale sum in any of them
shows here, whatever kind of job it concerns.
"""

from random import Random

from steppe.control.draft import Draft
from steppe.control.scheduling import Scheduling
from steppe.model.ids import unpack_ids
from steppe.scheduler.order.claims import DRIFT_NS, PAUSE_NS
from steppe.scheduler.order.placer import Placer
from steppe.scheduler.plan import FOLLOW_UP_WINDOW_NS
from steppe.sim.faults.invariants import require
from steppe.sim.virtual.world import World
from steppe.state.changes import Placement, Plan
from steppe.state.state import State


class _WouldPlace(Exception):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan


class _DryCommitter:
    """Changes no state, and ends the scheduler's round at its first placement."""

    def __init__(self, state: State, level: int) -> None:
        self._state, self._level, self._rng = state, level, Random(0)

    def draft(self, now_ns: int) -> Draft:
        return Draft(self._state, now_ns, self._rng, lambda _: False, self._level)

    def commit(self, draft: Draft, actor: str) -> None:
        for change in draft.changes:
            if isinstance(change, Plan) and change.placements:
                raise _WouldPlace(change)


def check_agreement(world: World) -> None:
    """Call this only when the leader has nothing to do and all is flushed."""
    live, now_ns = world.leader.scheduling, world.now_ns
    if world.state.settings.broker_paused or not (live.broker.open or len(live.placer.waiting)):
        return
    stored = world.standby_state()
    fresh = Scheduling(stored, _DryCommitter(stored, world.leader.level), now_ns)
    try:
        while fresh.next_step_ns <= now_ns:
            fresh.step(now_ns)
    except _WouldPlace as found:
        plan = found.plan
        require(_is_held_back(world, plan), f"{plan.key[1]} waits, though a new leader would place it")
        return
    ours, theirs = _sums(live.placer), _sums(fresh.placer)
    for name in sorted(ours | theirs):
        require(
            ours.get(name) == theirs.get(name),
            f"{name} is {ours.get(name)}, and a new leader would have {theirs.get(name)}",
        )


def _sums(placer: Placer) -> dict[str, object]:
    """All that fair shares are worked out from."""
    sums: dict[str, object] = {"the capacity": placer.tree.capacity}
    sums |= {f"the use of {name}": (each.live, each.held) for name, each in placer.tree.accounts.items()}
    waiting = (each for each in placer.waiting.queues.values() if each.waiters)
    return sums | {
        f"the demand of {each.queue}": (each.wanted, each.missing, len(each.waiters), each.rows) for each in waiting
    }


def _is_held_back(world: World, plan: Plan) -> bool:
    """Whether the live leader withholds this plan on purpose: for a follow-up, a reservation or a pass of claims."""
    live = world.leader.scheduling.placer
    if all(_awaits_follow_up(world, each, at) for each in plan.placements for at in range(len(each.slots))):
        return True
    if world.state.jobs[plan.key].job.type != "batch":
        return False
    if plan.takeovers and live.claims.next_ns <= world.now_ns + (DRIFT_NS if world.state.past_use else PAUSE_NS):
        return True
    reservation = live.backfill.reservation
    nodes = (node_id for placement in plan.placements for node_id in unpack_ids(placement.nodes))
    return (
        reservation is not None and reservation.job != plan.key and any(map(reservation.positions.__contains__, nodes))
    )


def _awaits_follow_up(world: World, placement: Placement, position: int) -> bool:
    """Failures that fall due close together share one evaluation, at the time of the last."""
    state, detail = world.state, placement.details.get(position)
    previous = state.allocations.get(detail.previous_id) if detail else None
    follow_up = state.evaluations.get(previous.followup_eval_id) if previous else None
    if follow_up is None or follow_up.status != "pending":
        return False
    return 0 < follow_up.wait_until_ns - world.now_ns <= FOLLOW_UP_WINDOW_NS
