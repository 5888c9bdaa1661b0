import pytest

from steppe.client.failure import JobFailed
from steppe.client.outcome import judge_batch


def attempt(slot, status, *events, index=1, version=0, desired="run", node="n1"):
    return {
        "ID": f"{index:08}",
        "Name": f"j.g[{slot}]",
        "TaskGroup": "g",
        "NodeID": node,
        "JobVersion": version,
        "CreateIndex": index,
        "ClientStatus": status,
        "DesiredStatus": desired,
        "TaskStates": {"t": {"Failed": status == "failed", "Events": list(events)}},
    }


def ended(code, **more):
    return {"Type": "Terminated", "ExitCode": code, **more}


KILLING = {"Type": "Killing"}
NO_PROGRAM = {"Type": "Driver Failure", "DisplayMessage": "no such program"}

SCENARIOS = {
    "all complete": ({}, [attempt(0, "complete", ended(0))], None),
    "a failure that a later attempt made good": (
        {},
        [attempt(0, "complete", ended(0), index=2), attempt(0, "failed", ended(1))],
        None,
    ),
    "a failure of an older version": (
        {"Version": 1},
        [attempt(1, "failed", ended(1)), attempt(0, "complete", ended(0), index=2, version=1)],
        None,
    ),
    "stopped after it had finished": ({"Stop": True}, [attempt(0, "complete", ended(0), desired="stop")], None),
    "stopped part way": (
        {"Stop": True},
        [attempt(0, "complete", KILLING, ended(0), desired="stop")],
        ("stopped before it finished", None),
    ),
    "the last attempt counts": (
        {},
        [attempt(0, "failed", ended(1)), attempt(0, "failed", ended(2), index=2)],
        ("exited with code 2", 2),
    ),
    "a signal": ({}, [attempt(0, "failed", ended(0, Signal=15))], ("killed by signal 15", 143)),
    "out of memory": (
        {},
        [attempt(0, "failed", ended(137, Signal=9, Details={"oom_killed": "true"}))],
        ("more than its memory", 137),
    ),
    "no process the last time": ({}, [attempt(0, "failed", ended(3), NO_PROGRAM)], ("no such program", None)),
    "lost": ({}, [attempt(0, "lost")], ("lost with its node", None)),
    "never placed": ({"StatusDescription": "withdrawn"}, [], ("0 of 1 allocation complete. withdrawn", None)),
    "a sysbatch job fails on one node": (
        {"Type": "sysbatch"},
        [attempt(0, "failed", ended(1)), attempt(0, "complete", ended(0), index=2, node="n2")],
        ("exited with code 1", 1),
    ),
}


@pytest.mark.parametrize(("changes", "allocations", "failure"), SCENARIOS.values(), ids=SCENARIOS)
def test_judging_a_batch_job(changes, allocations, failure):
    job = {"ID": "j", "Type": "batch", "Version": 0, "TaskGroups": [{"Count": 1}], **changes}
    if failure is None:
        assert judge_batch(job, allocations) is None
        return
    with pytest.raises(JobFailed, match=failure[0]) as raised:
        judge_batch(job, allocations)
    assert raised.value.exit_code == failure[1]
