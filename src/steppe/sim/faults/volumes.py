"""Volumes in the simulation: what users do with them, and what must hold of them."""

from collections import Counter
from functools import partial
from random import Random

from steppe.control.operations import allocation
from steppe.control.operations import volume as volumes
from steppe.model.allocation import Allocation
from steppe.model.cluster import DEFAULT_NAMESPACE
from steppe.model.evaluation import StickyElsewhere
from steppe.model.group import VolumeRequest
from steppe.model.ids import new_id
from steppe.model.node import HostVolume
from steppe.model.volume import ACCESS_MODES, MULTI_WRITER, SINGLE_WRITER, WRITER, DynamicVolume
from steppe.sim.faults.invariants import require
from steppe.sim.virtual.world import World
from steppe.state.effects import Effects
from steppe.state.state import State

STATIC = {"disk": HostVolume("/disk")}
_DYNAMIC = "data"


def any_request(rng: Random) -> VolumeRequest:
    source, mode = (
        rng.choice((_DYNAMIC, _DYNAMIC, *STATIC)),
        rng.choice(("", SINGLE_WRITER, SINGLE_WRITER, MULTI_WRITER)),
    )
    return VolumeRequest("v", source, read_only=rng.random() < 0.2, sticky=rng.random() < 0.6, access_mode=mode)


def add_volume(world: World, node_id: str, modes: tuple[str, ...] = ACCESS_MODES) -> None:
    id = new_id(world.rng)
    volume = DynamicVolume(id, _DYNAMIC, DEFAULT_NAMESPACE, node_id, path=f"/volumes/{id}", access_modes=modes)
    world.change(partial(volumes.put, volume=volume))


def change_volumes(world: World, rng: Random) -> None:
    """One step of an operator's. A deletion has several, between which anything may happen."""
    state, choice = world.state, rng.random()
    if choice < 0.25 and state.volume_claims:
        world.change(partial(volumes.delete_claim, key=rng.choice(sorted(state.volume_claims))))
    elif choice < 0.6 and state.host_volumes:
        key = rng.choice(sorted(state.host_volumes))
        is_going = state.host_volumes[key].status == "deleting"
        steps = (volumes.forget, volumes.cancel_delete) if is_going else (volumes.begin_delete,)
        world.change(partial(rng.choice(steps), key=key))
    elif state.nodes:
        add_volume(world, rng.choice(sorted(state.nodes)), rng.choice((ACCESS_MODES, ACCESS_MODES, (WRITER,))))


def release_waiting_claims(world: World) -> None:
    """As an operator must, for a job whose sticky volume is on a node that has gone or is full."""
    for claim in list(world.state.volume_claims.values()):
        if world.state.blocked_evaluation(claim.job_key):
            world.change(partial(volumes.delete_claim, key=claim.key))
    for each in list(world.state.allocations.values()):
        if each.live and _pins_its_successor(world.state, each):
            world.change(partial(allocation.stop, allocation_id=each.id))


def _pins_its_successor(state: State, running: Allocation) -> bool:
    """An update that turns `sticky` on waits for the running allocation's node, though there is no claim yet."""
    blocked = state.blocked_evaluation(running.job.key)
    reasons = [reason for each in blocked.shortfalls for reason, _ in each.rejections] if blocked else []
    return any(
        StickyElsewhere(each.source, running.node_id) in reasons for each in running.group.volumes if not each.sticky
    )


def check_volumes(state: State) -> None:
    """After any turn. `invariants` checks that a single writer is alone."""
    for node_id in state.node_scopes:
        holding = [each for each in state.allocations.values() if each.node_id == node_id and not each.ended]
        writers = Counter(write for each in holding for write in each.group.volume_writes(each.slot))
        require(writers == Counter(state.node_scope(node_id).load.writers), "a node miscounts its volumes' writers")
        ready = {
            (each.name, each.path)
            for each in state.host_volumes.values()
            if each.node_id == node_id and each.status == "ready"
        }
        for each in holding:
            wanted = {request.source for request in each.group.volumes} - STATIC.keys()
            given = {name for name, _ in ready.intersection(each.volume_paths)}
            require(wanted == given, f"{each.name} has not ended, and its volume is gone or going")


class StickyObserver:
    """A slot stays where it first had its sticky volume, until the claim is deleted."""

    def __init__(self, world: World) -> None:
        self._homes: dict[tuple[str, str, int, str], str] = {}
        world.on_durable.append(self._see_entry)

    def _see_entry(self, effects: Effects) -> None:
        for before, after in effects.volume_claims:
            if before and not after:
                del self._homes[before.job_id, before.group, before.slot, before.volume_name]
        for placed in (after for before, after in effects.allocations if after and not before):
            for request in (each for each in placed.group.volumes if each.sticky):
                home = self._homes.setdefault(
                    (placed.job.id, placed.group_name, placed.slot, request.source), placed.node_id
                )
                require(home == placed.node_id, f"{placed.name} was taken away from its sticky volume")
