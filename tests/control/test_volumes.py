"""Access modes, sticky volumes and the life of a dynamic volume, in virtual time."""

import pytest
from msgspec.structs import replace

from steppe.control.applier import PlanRefused, check_plan
from steppe.control.operations import allocation, cluster, job, node
from steppe.control.operations import volume as volumes
from steppe.model.base import HOUR, MINUTE, SECOND
from steppe.model.cluster import Namespace
from steppe.model.errors import Conflict
from steppe.model.group import VolumeRequest
from steppe.model.ids import new_id, pack_ids
from steppe.model.job import Gang
from steppe.model.node import HostVolume
from steppe.model.placement import Constraint
from steppe.model.volume import ACCESS_MODES, MULTI_WRITER, READER_ONLY, SINGLE_WRITER, WRITER, DynamicVolume
from steppe.sim.faults.invariants import check_replay
from steppe.state.changes import Placement, Plan
from tests.control.rig import Rig, key


def add(rig, machine, name="data", namespace="default", modes=ACCESS_MODES):
    id = new_id(rig.rng)
    volume = DynamicVolume(id, name, namespace, machine.id, path=f"/volumes/{id}", access_modes=modes)
    rig.do(volumes.put, volume)
    return volume


def stocked(*slots):
    rig = Rig(*slots)
    return rig, [add(rig, each) for each in rig.nodes]


def using(mode="", source="data", **fields):
    return {"volumes": (VolumeRequest("v", source, access_mode=mode, **fields),)}


def homes(rig, job_id):
    return {each.slot: each.node_id for each in rig.live(job_id)}


@pytest.mark.parametrize("kind", ["service", "batch", "system"])
def test_a_job_waits_for_its_volume_and_is_told_its_path(kind):
    rig = Rig(4, 4)
    rig.submit("app", kind, **using())
    assert not rig.live("app")
    volume = add(rig, rig.nodes[1])
    (placed,) = rig.live("app")
    assert (placed.node_id, placed.volume_paths) == (volume.node_id, (("data", volume.path),))


def test_a_volume_is_only_for_its_namespace_and_its_access_modes():
    rig = Rig(4, 4)
    rig.do(cluster.put_namespace, Namespace("other"))
    add(rig, rig.nodes[0], namespace="other")
    add(rig, rig.nodes[1], modes=(READER_ONLY,))
    rig.submit("writer", **using())
    rig.submit("reader", **using(read_only=True))
    assert homes(rig, "reader") == {0: rig.nodes[1].id} and not rig.live("writer")
    reason = rig.reasons("writer")["constraint"]
    assert '1 node without a writable host volume "data"' in reason and f'offer the access mode "{WRITER}"' in reason


READS = using(SINGLE_WRITER, read_only=True)
PAIRS = {
    "two single writers": (using(SINGLE_WRITER), using(SINGLE_WRITER), False),
    "a writer after a single one": (using(SINGLE_WRITER), using(MULTI_WRITER), False),
    "a single writer after another": (using(), using(SINGLE_WRITER), False),
    "a reader after a single writer": (using(SINGLE_WRITER), READS, True),
    "a single writer after a reader": (READS, using(SINGLE_WRITER), True),
    "plain writers": (using(WRITER), using(MULTI_WRITER), True),
    "single writers of a static volume": (using(SINGLE_WRITER, "disk"), using(SINGLE_WRITER, "disk"), False),
    "single writers of two volumes": (using(SINGLE_WRITER, "disk"), using(SINGLE_WRITER), True),
}


@pytest.mark.parametrize(("first", "second", "shares"), PAIRS.values(), ids=PAIRS)
def test_who_shares_a_volume(first, second, shares):
    rig = Rig()
    add(rig, rig.add_node(4, host_volumes={"disk": HostVolume("/disk")}))
    rig.submit("first", exits_ns=MINUTE, **first)
    rig.submit("second", **second)
    rig.stop("first")
    assert bool(rig.live("second")) == shares, "a writer counts until its process has gone"
    assert shares or "has a writer" in rig.reasons("second")["resources"]
    rig.run_for(MINUTE)
    assert rig.live("second")


@pytest.mark.parametrize("fields", [{}, {"gang": Gang()}], ids=["an array", "a gang"])
def test_single_writers_of_one_job_get_a_volume_each(fields):
    rig, _ = stocked(4, 4, 4)
    rig.submit("app", count=3, **using(SINGLE_WRITER), **fields)
    assert len(set(homes(rig, "app").values())) == 3


def test_the_successor_of_a_single_writer_starts_once_that_has_ended():
    rig, _ = stocked(4)
    rig.submit("db", "service", exits_ns=MINUTE, **using(SINGLE_WRITER))
    (old,) = rig.live("db")
    rig.submit("db", "service", revision=1, **using(SINGLE_WRITER))
    (new,) = rig.live("db")
    assert (new.awaits, new.client_status) == ((old.id,), "pending")


def test_naming_an_access_mode_that_shuts_nobody_out_restarts_nothing():
    rig, _ = stocked(4)
    rig.submit("app", "service", **using())
    rig.submit("app", "service", **using(MULTI_WRITER))
    assert [each.job.version for each in rig.allocations("app")] == [1]


def test_the_applier_refuses_a_second_writer_and_a_slot_away_from_its_volume():
    rig, _ = stocked(4, 4)
    rig.submit("db", "service", **using(SINGLE_WRITER, sticky=True))
    (placed,) = rig.live("db")
    (other,) = set(rig.state.nodes) - {placed.node_id}
    for slot, node_id, words in ((1, placed.node_id, "more writers"), (0, other, "sticky volume")):
        placement = Placement("main", 0, pack_ids([new_id(rig.rng)]), (slot,), pack_ids([node_id]), (0,))
        with pytest.raises(PlanRefused, match=words):
            check_plan(rig.state, Plan(key("db"), "", placements=(placement,)))


def test_each_slot_comes_back_to_its_sticky_volume_until_its_job_is_purged():
    rig, _ = stocked(4, 4, 4, 4)
    spec = {"count": 3, **using(SINGLE_WRITER, sticky=True)}
    rig.submit("db", "service", **spec)
    first = homes(rig, "db")
    rig.end(*rig.live("db"), status="failed")
    rig.run_for(5 * MINUTE)
    assert homes(rig, "db") == first
    rig.submit("db", "service", revision=1, **spec)
    rig.run_for(5 * MINUTE)
    assert homes(rig, "db") == first and {each.job.version for each in rig.live("db")} == {1}

    rig.stop("db")
    rig.collect()
    rig.crash()
    assert key("db") not in rig.state.jobs
    for node_id in first.values():  # so that packing alone would choose otherwise
        rig.submit(f"on-{node_id}", constraints=(Constraint("${node.unique.id}", "!=", node_id),))
    rig.submit("db", "service", **spec)
    assert homes(rig, "db") == first
    check_replay(rig)
    rig.stop("db", purge=True)
    assert not rig.state.volume_claims


def test_a_sticky_slot_waits_for_its_node_until_its_claim_is_deleted():
    rig, _ = stocked(4, 4)
    rig.submit("db", "service", **using(sticky=True))
    home = homes(rig, "db")[0]
    rig.cut_off(rig.machines[home])
    rig.run_for(HOUR)
    assert not rig.live("db") and f"its own is on node {home[:8]}" in rig.reasons("db")["constraint"]
    rig.connect(rig.machines[home])
    rig.run_for(SECOND)
    assert homes(rig, "db") == {0: home}

    rig.do(node.start_drain, home, -1, False, {})
    assert not rig.live("db")
    rig.do(volumes.delete_claim, *rig.state.volume_claims)
    (claim,) = rig.state.volume_claims.values()
    assert homes(rig, "db") == {0: claim.node_id} and claim.node_id != home


def test_a_gang_member_without_a_claim_leaves_room_for_those_that_have_one():
    rig, _ = stocked(3)
    rig.submit("db", "service", count=3, gang=Gang(), **using(MULTI_WRITER, sticky=True))
    rig.stop("db")
    rig.do(volumes.delete_claim, next(key for key, each in rig.state.volume_claims.items() if each.slot == 0))
    rig.submit("other")
    add(rig, spare := rig.add_node(8))  # packing prefers the first node
    rig.submit("db", "service", count=3, gang=Gang(), **using(MULTI_WRITER, sticky=True))
    assert homes(rig, "db") == {0: spare.id, 1: rig.nodes[0].id, 2: rig.nodes[0].id}


def test_a_new_slot_leaves_alone_the_volume_of_a_slot_that_is_between_allocations():
    rig, _ = stocked(4)
    rig.submit("db", "service", **using(SINGLE_WRITER, sticky=True))
    rig.end(*rig.live("db"), status="failed")
    rig.do(job.scale, key("db"), "main", 2)
    rig.run_for(5 * MINUTE)
    assert list(homes(rig, "db")) == [0] and "other slots" in rig.reasons("db")["constraint"]


def test_turning_sticky_on_keeps_the_volume_that_is_in_use():
    rig, _ = stocked(8)
    rig.submit("db", "service", **using())
    before = homes(rig, "db")
    add(rig, rig.add_node(1))  # packing prefers it
    rig.submit("db", "service", **using(sticky=True))
    assert homes(rig, "db") == before and rig.live("db")[0].job.version == 1


def test_the_claims_of_batch_work_go_when_it_is_collected():
    rig, _ = stocked(4)
    rig.submit("run", **using(sticky=True))
    rig.finish("run")
    assert rig.state.volume_claims
    rig.collect()
    assert not rig.state.volume_claims


def test_a_volume_that_is_used_or_wanted_is_not_deleted():
    rig, (volume,) = stocked(4)
    rig.submit("db", "service", **using(sticky=True))
    for step in (volumes.begin_delete, volumes.forget):
        with pytest.raises(Conflict, match="is in use"):
            rig.do(step, volume.key)
    with pytest.raises(Conflict, match="Keep each of its access modes"):
        rig.do(volumes.put, replace(volume, access_modes=(READER_ONLY,)))
    rig.do(node.set_eligibility, volume.node_id, False)
    rig.do(allocation.stop, rig.live("db")[0].id)
    with pytest.raises(Conflict, match="sticky claims"):
        rig.do(volumes.begin_delete, volume.key)
    rig.stop("db")
    rig.do(volumes.forget, volume.key)
    assert not rig.state.host_volumes and not rig.state.volume_claims


def test_nothing_is_placed_on_a_volume_that_is_being_deleted():
    rig, (volume,) = stocked(4)
    rig.do(volumes.begin_delete, volume.key)
    rig.crash()
    rig.submit("app", **using())
    assert not rig.live("app")
    rig.do(volumes.cancel_delete, volume.key)
    assert rig.live("app")


def test_a_new_volume_goes_to_the_suitable_node_that_has_fewest():
    rig = Rig()
    busy, idle = (rig.add_node(1, meta={"rack": "a"}) for _ in range(2))
    rig.add_node(1, meta={"rack": "b"})
    add(rig, busy, "other")
    wanted = DynamicVolume("", "data", "default", constraints=(Constraint("${meta.rack}", "=", "a"),))
    for machine in (idle, busy):
        assert volumes.choose_node(rig.state, wanted, bool).id == machine.id
        add(rig, machine)
    with pytest.raises(Conflict, match=r"a volume of that name already \(2\); fails the constraint .* \(1\)"):
        volumes.choose_node(rig.state, wanted, bool)
