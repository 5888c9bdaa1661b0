"""Short ways to write tasks and allocations."""

import socket
import uuid

from steppe.model.allocation import Allocation
from steppe.model.base import MILLISECOND, MINUTE
from steppe.model.group import Group
from steppe.model.job import Job
from steppe.model.policy import RestartPolicy
from steppe.model.task import Lifecycle, Task

IDLE = "exec sleep 600"
NO_RESTART = RestartPolicy(attempts=0)
PRESTART, POSTSTART, POSTSTOP = Lifecycle("prestart"), Lifecycle("poststart"), Lifecycle("poststop")
SIDECAR = Lifecycle("prestart", sidecar=True)


def retries(attempts, delay_ns=10 * MILLISECOND, mode="fail"):
    return RestartPolicy(attempts, MINUTE, delay_ns, mode)


def loop(setup):
    """A script that runs `setup`, prints "ready" and stays responsive to signals."""
    return f"{setup}; echo ready; while :; do sleep 0.02; done"


def task(script=IDLE, name="main", config=None, **fields):
    config = {"command": "/bin/sh", "args": ["-c", script]} | (config or {})
    return Task(name, "raw_exec", config, **{"restart": NO_RESTART} | fields)


def allocation(*tasks, type="service", group=None, job=None, **fields):
    groups = (Group("app", tasks or (task(),), **group or {}),)
    job = Job("demo", groups, type=type, **job or {})
    return Allocation(
        **{"id": str(uuid.uuid4()), "slot": 0} | fields, group_name="app", node_id="", eval_id="", job=job
    )


def batch(*tasks, **fields):
    return allocation(*tasks, type="batch", **fields)


def event_types(state):
    return [event.type for event in state.events]


def exit_codes(state):
    return [event.exit_code for event in state.events if event.type == "Terminated"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
