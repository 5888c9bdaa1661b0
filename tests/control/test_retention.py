"""What is kept, and for how long."""

from steppe.control.operations import job
from steppe.model.base import HOUR, MINUTE
from steppe.model.policy import DisconnectPolicy
from tests.control.rig import Rig, key


def test_a_version_outlives_a_purge_and_a_namesake_while_an_allocation_runs_it():
    rig = Rig(10)
    rig.submit("web", "service", cpu=1500, exits_ns=HOUR)
    (old,) = rig.live("web")
    rig.do(job.stop, key("web"), purge=True)
    rig.submit("web", "service", cpu=2500)
    rig.collect()
    rig.compact()
    rig.crash()
    assert rig.state.job_version(key("web"), 0, old.job.create_index).groups[0].size.cpu == 1500
    assert rig.state.job_version(key("web"), 0).groups[0].size.cpu == 2500
    assert rig.state.allocations[old.id].group.size.cpu == 1500


def test_steady_work_leaves_the_state_no_larger():
    rig, sizes = Rig(4), []
    for hour in range(72):
        rig.submit(f"job-{hour}", count=4, runs_ns=MINUTE)
        rig.run_for(HOUR)
        state = rig.state
        sizes.append([len(each) for each in (state.jobs, state.job_scopes, state.allocations, state.evaluations)])
    assert sizes[-1] == sizes[47]


def test_work_on_a_disconnected_node_is_unknown_until_it_returns():
    rig = Rig(1)
    rig.submit("web", "service", disconnect=DisconnectPolicy(lost_after_ns=HOUR, replace=False))
    (first,) = rig.live("web")
    rig.cut_off(rig.nodes[0])
    rig.add_node(1)
    rig.run_for(10 * MINUTE)
    assert [(each.id, each.client_status) for each in rig.allocations("web")] == [(first.id, "unknown")]
    rig.connect(rig.nodes[0])
    rig.run_for(MINUTE)
    assert [(each.id, each.client_status) for each in rig.allocations("web")] == [(first.id, "running")]
