"""Room that is held for the first waiting job, and who may use it meanwhile."""

import pytest

from steppe.model.base import HOUR, MINUTE, SECOND
from steppe.model.job import Gang
from tests.control.rig import Rig


def limited(rig, name, minutes, **fields):
    rig.submit(name, runs_ns=minutes * MINUTE, max_run_duration_ns=minutes * MINUTE, **fields)


def test_only_work_that_ends_in_time_passes_the_first_job():
    rig = Rig(4)
    limited(rig, "running", 60, count=2)
    limited(rig, "wide", 10, cpu=4000)
    start_ns = rig.now_ns + HOUR
    limited(rig, "long", 61)
    rig.submit("unlimited")
    limited(rig, "short", 60)
    assert rig.running() == {"running": 2, "short": 1}
    assert rig.why("wide")["EstimatedStart"] == start_ns
    assert 'room held for job "wide"' in rig.reasons("long")["resources"]
    rig.run_until(start_ns)
    assert rig.running() == {"wide": 1}
    rig.run_for(10 * MINUTE)
    assert rig.running() == {"long": 1, "unlimited": 1}


def test_room_is_held_on_the_fewest_nodes_and_the_rest_stays_open():
    rig = Rig(4, 4, 4)
    for minutes in (30, 20, 40):
        limited(rig, f"ends-{minutes}", minutes, cpu=3000)
    rig.submit("wide", cpu=4000)
    rig.submit("small", count=3)
    held = rig.live("ends-20")[0].node_id
    assert {each.node_id for each in rig.live("small")} == rig.machines.keys() - {held}
    rig.run_for(20 * MINUTE)
    assert [each.node_id for each in rig.live("wide")] == [held]


@pytest.mark.parametrize("queue_of_the_small", ["a", "b"])
@pytest.mark.parametrize("fields", [{"cpu": 4000}, {"count": 4, "gang": Gang()}], ids=["one", "gang"])
def test_a_stream_of_small_jobs_cannot_starve_a_large_one(queue_of_the_small, fields):
    rig = Rig(4)
    rig.queues(a=1, b=1)
    for number in range(12):
        rig.submit(f"small-{number}", queue=queue_of_the_small, runs_ns=2 * MINUTE)
        if number == 2:
            rig.submit("large", queue="a", runs_ns=SECOND, **fields)
        rig.run_for(MINUTE)
    assert rig.started().index("large") == 3


def test_room_is_never_held_against_a_service():
    rig = Rig(4)
    limited(rig, "running", 60, count=2)
    rig.submit("wide", cpu=4000)
    rig.submit("small")
    rig.submit("web", "service")
    assert rig.running() == {"running": 2, "web": 1, "small": 1}  # with a service there, it can never fit


def test_a_job_that_can_never_fit_blocks_nobody_and_the_next_one_holds():
    rig = Rig(4)
    limited(rig, "running", 60, count=2)
    rig.submit("huge", cpu=9000)
    rig.submit("small")
    rig.submit("wide", cpu=3000)
    rig.submit("later")
    assert rig.running() == {"running": 2, "small": 1}
    assert rig.why("huge")["EstimatedStart"] is None


def test_a_hold_with_no_known_start_lapses():
    rig = Rig(4)
    rig.submit("endless", count=2)
    rig.submit("wide", cpu=4000)
    rig.submit("small")
    rig.run_for(10 * MINUTE - SECOND)
    assert not rig.live("small")
    rig.run_for(SECOND)
    assert rig.live("small")


def test_stopping_the_first_job_frees_what_was_held():
    rig = Rig(4)
    limited(rig, "running", 60, count=2)
    rig.submit("wide", cpu=4000)
    rig.submit("small")
    rig.stop("wide")
    assert rig.live("small")


def test_estimates_follow_the_line():
    rig = Rig(1)
    for name in "abcd":
        limited(rig, name, 10)
    estimates = [rig.why(name)["EstimatedStart"] for name in "bcd"]
    rig.run_for(HOUR)
    assert estimates == [each.create_time_ns for each in rig.placed[1:]]
