from steppe.control.operations import node
from steppe.model.base import HOUR, MINUTE, SECOND
from steppe.model.group import Network, PortRequest
from steppe.model.job import Gang
from steppe.sim.virtual.specs import plain_group
from tests.control.rig import Rig


def test_members_across_groups_get_ranks_and_addresses():
    rig = Rig()
    for number in (1, 2):
        rig.add_node(2, address=f"10.0.0.{number}")
    ports = Network(ports=(PortRequest("peer"),))
    rig.submit("job", gang=Gang(), groups=(plain_group(name="chief", network=ports), plain_group(name="rest", count=3)))
    members = sorted(rig.live("job"), key=lambda each: each.rank)
    assert [(each.rank, each.group_name) for each in members] == [(0, "chief"), (1, "rest"), (2, "rest"), (3, "rest")]
    assert members[3].roster.hosts == tuple(rig.machines[each.node_id].fingerprint.address for each in members)
    assert members[3].roster.ports == {"peer": (members[0].ports[0].value, 0, 0, 0)}


def test_a_gang_stays_within_one_value_and_takes_the_tightest():
    rig = Rig(9)
    for rack in "aabbbcccc":
        rig.add_node(1, meta={"rack": rack})
    rig.submit("job", gang=Gang("${meta.rack}"), count=3)
    assert [rig.state.nodes[each.node_id].meta["rack"] for each in rig.live("job")] == ["b"] * 3
    rig.submit("larger", gang=Gang("${meta.rack}"), count=5)
    assert "within one value of ${meta.rack}" in rig.reasons("larger")["gang"]
    rig.add_node(1, meta={"rack": "c"})
    assert len(rig.live("larger")) == 5


def test_one_failure_restarts_all_until_the_attempts_are_spent():
    rig = Rig(3)
    rig.submit("job", gang=Gang(), count=3)
    rig.end(rig.live("job")[0])
    rig.end(rig.live("job")[0], status="failed")
    assert not rig.live("job")
    assert "delay" in rig.reasons("job")
    rig.run_for(5 * SECOND)
    assert sorted(each.slot for each in rig.live("job")) == [0, 1, 2]
    rig.end(rig.live("job")[2], status="failed")
    rig.run_for(HOUR)
    assert (rig.status("job"), len(rig.placed)) == ("dead", 6)


def test_a_lost_node_stops_the_rest_until_all_fit_again():
    rig = Rig(2, 2)
    rig.submit("job", gang=Gang(), count=3)
    rig.cut_off(rig.nodes[0])
    rig.run_for(MINUTE)
    assert not rig.live("job")
    rig.add_node(1)
    assert len(rig.live("job")) == 3
    assert not rig.live("job")[0].reschedules


def test_a_drain_moves_a_gang_whole():
    rig = Rig(2, 2, 2)
    rig.submit("job", "service", gang=Gang(), count=3)
    first = {each.id for each in rig.live("job")}
    rig.do(node.start_drain, rig.live("job")[0].node_id, HOUR, False, {})
    assert len({each.id for each in rig.live("job")} - first) == 3


def test_priority_preempts_a_gang_whole():
    rig = Rig(2, 2)
    rig.configure(preempt_service=True)
    rig.submit("gang", gang=Gang(), count=4, priority=10)
    rig.submit("web", "service")
    assert (rig.running(), len(rig.preempted())) == ({"web": 1}, 4)
    rig.stop("web")
    assert rig.running() == {"gang": 4}


def test_an_update_that_does_not_fit_leaves_the_old_gang_running():
    rig = Rig(4)
    rig.submit("job", "service", gang=Gang(), count=3)
    rig.submit("job", "service", gang=Gang(), count=5)
    assert [each.job.version for each in rig.live("job")] == [0] * 3
    rig.add_node(1)
    assert [each.job.version for each in rig.live("job")] == [1] * 5
