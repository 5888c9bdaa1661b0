"""Who is next within a queue, what one owner may have, and how past use counts."""

from collections import Counter

import pytest

from steppe.control.operations import runs
from steppe.model.base import HOUR, MINUTE
from steppe.model.errors import Invalid
from steppe.model.queue import Queue
from steppe.model.run import RunOverrides
from steppe.sim.faults.agreement import check_agreement
from steppe.sim.virtual.specs import plain_job
from tests.control.rig import Rig, slots


def by_owner(rig):
    return Counter(each.job.owner for each in rig.state.allocations.values() if each.live)


def flood(rig, owner, count, how, **fields):
    if how == "runs":
        rig.do(runs.submit, plain_job("", owner=owner, **fields), [RunOverrides()] * count)
    elif how == "array":
        rig.submit(owner, owner=owner, count=count, **fields)
    else:
        for number in range(count):
            rig.submit(f"{owner}-{number}", owner=owner, **fields)


def end_all(rig):
    rig.end(*(each for each in rig.state.allocations.values() if each.live))


def usage(rig, name):
    return next(each for each in rig.leader.scheduling.placer.queue_usage(rig.now_ns) if each.queue.name == name)


FORMS = pytest.mark.parametrize("how", ["jobs", "runs", "array"])


@FORMS
def test_a_flood_does_not_keep_later_owners_waiting(how):
    rig = Rig(6)
    for owner in ("ann", "bob", "cat"):
        flood(rig, owner, 30, how)
    assert by_owner(rig) == {"ann": 6}
    end_all(rig)
    assert by_owner(rig) == {"ann": 2, "bob": 2, "cat": 2}
    check_agreement(rig)


def test_priority_comes_before_owners_and_arrival_after_them():
    rig = Rig(5)
    rig.submit("stopper", count=5)
    for name, owner, priority in (("a1", "ann", 50), ("a2", "ann", 50), ("b1", "bob", 50), ("a3", "ann", 60)):
        rig.submit(name, owner=owner, priority=priority)
    rig.submit("c1", owner="cat")
    assert [rig.why(each)["Position"] for each in ("a3", "b1", "c1", "a1", "a2")] == [1, 2, 3, 4, 5]
    rig.finish("stopper")
    assert rig.started()[1:] == ["a3", "b1", "c1", "a1", "a2"]


@FORMS
def test_a_queue_caps_each_owner_in_all_of_its_children(how):
    rig = Rig(10)
    rig.queues(Queue("lab", max_per_owner=slots(3)), Queue("lab.x"), Queue("lab.y"))
    rig.submit("early", owner="ann", queue="lab.y")
    flood(rig, "ann", 5, how, queue="lab.x")
    flood(rig, "bob", 5, how, queue="lab.x")
    assert by_owner(rig) == {"ann": 3, "bob": 3}
    rig.submit("late", owner="ann", queue="lab.y")
    assert "owner-limit" in rig.reasons("late")
    rig.finish("early")
    assert by_owner(rig) == {"ann": 3, "bob": 3}
    rig.queues(Queue("lab", max_per_owner=slots(4)))
    assert by_owner(rig) == {"ann": 4, "bob": 4}
    check_agreement(rig)


@pytest.mark.parametrize("cap", ["maximum", "max_per_owner"])
def test_an_update_is_credited_only_with_what_each_predecessor_gives_back(cap):
    rig = Rig(5)
    rig.queues(Queue("lab", **{cap: slots(3)}))
    rig.submit("work", owner="ann", queue="lab", count=2)
    rig.submit("work", owner="ann", count=2, cpu=3000, revision=1)  # in another queue, with room to update one
    assert sorted(each.job.version for each in rig.live("work")) == [0, 1]
    rig.submit("work", owner="ann", queue="lab", count=2, cpu=3000, revision=2)
    assert sum(each.group.size.cpu for each in rig.live("work") if each.job.queue == "lab") <= 3000
    rig.add_node(3)
    assert sorted(each.job.version for each in rig.live("work")) == [1, 2]


def test_a_queue_caps_priority_in_its_children_too():
    rig = Rig(1)
    rig.queues(Queue("lab", max_priority=60), Queue("lab.x"))
    rig.submit("polite", queue="lab.x", priority=60)
    with pytest.raises(Invalid, match="60"):
        rig.submit("pushy", queue="lab.x", priority=61)


@pytest.mark.parametrize(("half_life_ns", "first"), [(0, "ann"), (HOUR, "bob"), (MINUTE // 60, "ann")])
@pytest.mark.parametrize("restart", [False, True])
def test_an_owner_who_has_lately_used_much_goes_later(half_life_ns, first, restart):
    rig = Rig(1)
    rig.queues(Queue("lab", half_life_ns=half_life_ns))
    rig.submit("past", owner="ann", queue="lab", runs_ns=HOUR)
    rig.submit("between", owner="cat", queue="lab")
    rig.run_for(HOUR + 10 * MINUTE)
    rig.submit("ann", owner="ann", queue="lab")
    rig.submit("bob", owner="bob", queue="lab")
    if restart:
        rig.compact()
        rig.crash()
        rig.run_for(MINUTE)
    assert ("past-use" in rig.reasons("ann")) == (first == "bob")
    rig.finish("between")
    assert list(rig.running()) == [first]


def test_past_use_halves_with_each_half_life_and_shifts_the_shares_of_child_queues():
    rig = Rig(90)
    rig.queues(Queue("lab", half_life_ns=HOUR), Queue("lab.x"), Queue("lab.y"))
    rig.submit("past", queue="lab.x", count=90, runs_ns=HOUR)
    rig.run_for(HOUR + 1)
    assert usage(rig, "lab.x").past_s == pytest.approx(3600 / 2 / 0.693147, rel=0.01)
    rig.run_for(2 * HOUR)
    assert usage(rig, "lab.x").past_s == pytest.approx(3600 / 8 / 0.693147, rel=0.01)
    rig.submit("stopper", count=90)
    rig.submit("x", queue="lab.x", count=200)
    rig.submit("y", queue="lab.y", count=200)
    rig.finish("stopper")
    assert rig.running() == {"x": 10, "y": 80}


@pytest.mark.parametrize("firm", [{"kind": "service"}, {"preemptible": False}])
def test_work_that_cannot_be_taken_back_stays_out_of_a_guarantee(firm):
    rig = Rig(10)
    rig.queues(Queue("a"), Queue("b", guaranteed=slots(4)))
    rig.submit("firm", queue="a", count=10, **firm)
    assert rig.running() == {"firm": 6}
    assert '"b"' in rig.reasons("firm")["guarantee"]
    rig.submit("borrower", queue="a", count=2)
    rig.submit("rightful", queue="b", count=2, **firm)
    assert rig.running() == {"firm": 6, "borrower": 2, "rightful": 2}
    rig.add_node(1)
    assert rig.running()["firm"] == 7
    rig.queues(Queue("b", guaranteed=slots(9)))
    assert rig.running()["firm"] == 7, "what already runs is left alone"
    rig.finish("borrower")
    rig.queues(Queue("b"))
    assert rig.running()["firm"] == 9
    check_agreement(rig)


def test_a_service_of_any_priority_leaves_the_services_of_a_guaranteed_queue_alone():
    rig = Rig(4)
    rig.configure(preempt_service=True)
    rig.queues(Queue("a"), Queue("b", guaranteed=slots(2)), Queue("b.x"))
    rig.submit("rightful", "service", queue="b.x", count=2, priority=20)
    rig.submit("pushy", "service", queue="a", cpu=3000, priority=100)
    assert rig.running() == {"rightful": 2}
    check_agreement(rig)
    rig.queues(Queue("b"))
    assert rig.running() == {"rightful": 1, "pushy": 1}


def test_work_that_a_guarantee_held_back_is_tried_once_the_guarantee_is_taken_up():
    rig = Rig(4, 1)
    rig.configure(preempt_service=True)
    rig.queues(Queue("a"), Queue("b", guaranteed=slots(1)))
    rig.submit("humble", "service", queue="a", cpu=4000, priority=20)
    rig.submit("urgent", "service", queue="a", cpu=4000, priority=80)
    assert rig.running() == {"humble": 1}
    rig.submit("rightful", "service", queue="b")
    assert rig.running() == {"urgent": 1, "rightful": 1}


def test_gpu_work_is_packed_and_other_work_keeps_off_gpus():
    rig = Rig()
    first, second = rig.add_node(16, gpus=4), rig.add_node(16, gpus=4)
    plain = rig.add_node(4)
    rig.submit("cpu", count=4)
    assert {each.node_id for each in rig.live("cpu")} == {plain.id}
    rig.submit("overflow", count=1)
    for name, count in (("one", 1), ("three", 3)):
        rig.submit(name, gpus=1, count=count)
    (used,) = {each.node_id for each in rig.live("one") + rig.live("three")}
    rig.submit("whole", gpus=4)
    assert {used, rig.live("whole")[0].node_id} == {first.id, second.id}
