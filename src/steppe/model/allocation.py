"""An allocation: one copy of a group, of one job version, on one node."""

from typing import Literal

from steppe.model.base import MINUTE, NEVER, SECOND, Record
from steppe.model.group import Group
from steppe.model.job import Job
from steppe.model.outcome import Outcome
from steppe.model.service import Registration

DesiredStatus = Literal["run", "stop", "evict"]
ClientStatus = Literal["pending", "running", "complete", "failed", "lost", "unknown"]
DiskCopy = Literal["", "copied", "failed"]  # of a predecessor's data, for a disk that asks to migrate
ENDED: frozenset[ClientStatus] = frozenset({"complete", "failed", "lost"})

# Why the scheduler ended an allocation.
StopCause = Literal[
    "job-stopped",
    "not-needed",
    "updated",
    "migrated",
    "node-lost",
    "node-unsuitable",
    "duplicate",
    "preempted",
    "gang-broken",
    "requeued",
]
_RERUN_CAUSES = frozenset({"migrated", "preempted", "gang-broken", "requeued"})

_STOP_OUTCOMES: dict[StopCause | None, Outcome] = {
    "job-stopped": "cancelled",
    "not-needed": "cancelled",
    "preempted": "preempted",
}

TIMED_OUT = "Ran for longer than max_run_duration"  # the description, and at format level 1 the only sign of it

OUTPUT_TAIL_BYTES = 16 << 10
KEPT_STEPS = 100
_LEAST_PROOF_NS, _LONGEST_CRASHING_RUN_NS = 10 * SECOND, 10 * MINUTE
# Stands in for the job while an allocation is stored or sent; the job travels once, beside its allocations.
DETACHED = Job(id="")


class Port(Record, frozen=True, array_like=True):
    label: str
    value: int
    to: int = 0
    # Where a static port is held; empty for the node's usual address. None holds the number on every address, which
    # is also how a server that does not know this field reads it, so it needs no format level.
    host_network: str | None = None


class DeviceGrant(Record, frozen=True):
    task: str
    vendor: str
    type: str
    model: str
    ids: tuple[str, ...]


class TaskEvent(Record, frozen=True):
    type: str  # Nomad's names: "Received", "Started", "Terminated", "Not Restarting", ...
    time_ns: int
    message: str = ""
    exit_code: int | None = None
    signal: int = 0
    fails_task: bool = False
    details: dict[str, str] = {}  # under Nomad's keys, such as "restart_reason"


class TaskState(Record, frozen=True):
    name: str
    state: Literal["pending", "running", "dead"] = "pending"
    failed: bool = False
    restarts: int = 0
    last_restart_ns: int = 0
    start_time_ns: int = 0
    finish_time_ns: int = 0
    events: tuple[TaskEvent, ...] = ()  # the latest ten, oldest first

    @property
    def exit_code(self) -> int | None:
        """Of its latest run."""
        return next((each.exit_code for each in reversed(self.events) if each.exit_code is not None), None)

    @property
    def ran_out_of_memory(self) -> bool:
        """In its latest run."""
        exits = [each for each in self.events if each.exit_code is not None]
        return bool(exits) and exits[-1].details.get("oom_killed") == "true"

    @property
    def crashing_until_ns(self) -> int:
        """A task is crashing while it awaits a restart after a failure and, after two, until a new run has lasted."""
        restarts = [each for each in self.events if each.type == "Restarting"][-2:] if self.restarts else []
        are_crashes = [bool(each.details.get("restart_reason")) for each in restarts]  # an ordered one has no reason
        if self.state == "pending" and are_crashes[-1:] == [True]:
            return NEVER
        if self.state != "running" or are_crashes != [True, True]:
            return 0
        earlier, last = restarts
        between = self.events[self.events.index(earlier) : self.events.index(last)]
        began_ns = next((each.time_ns for each in between if each.type == "Started"), last.time_ns)
        return _proven_at_ns(self.start_time_ns, last.time_ns - began_ns)


def _proven_at_ns(start_ns: int, last_run_ns: int) -> int:
    """When a run has lasted twice as long as the one that failed before it. 0 if that one was too long for a loop."""
    return start_ns + max(_LEAST_PROOF_NS, 2 * last_run_ns) if last_run_ns < _LONGEST_CRASHING_RUN_NS else 0


class Reschedule(Record, frozen=True):
    """One earlier failure in the chain that led to an allocation."""

    time_ns: int
    allocation_id: str
    node_id: str
    delay_ns: int = 0


class Health(Record, frozen=True):
    healthy: bool
    time_ns: int = 0


class Usage(Record, frozen=True, array_like=True):
    """What an allocation's processes use just now. It is measured, never journaled."""

    cpu: int  # MHz
    memory_bytes: int
    tasks: dict[str, tuple[int, int]] | None = None  # the same of each, in a group that has several


class UsageTotals(Record, frozen=True, array_like=True):
    """What an allocation's processes used over its whole life, restarts included."""

    peak_memory_mb: int
    cpu_ns: int


class OutputTail(Record, frozen=True):
    """The end of a failed task's streams. History keeps it, and the state does not."""

    task: str
    stdout: bytes = b""  # each at most OUTPUT_TAIL_BYTES
    stderr: bytes = b""


class Step(Record, frozen=True, array_like=True):
    """A command that the job's owner ran inside an allocation, by that client's own account."""

    number: int
    name: str
    start_time_ns: int
    tasks: int = 1
    cores: int = 1  # of all its tasks
    nodes: tuple[str, ...] = ()  # by name
    end_time_ns: int = 0
    exit_code: int = 0
    signal: int = 0


class GangHosts(Record, frozen=True):
    """Where a gang's members are, by rank. All of them share one."""

    hosts: tuple[str, ...]
    ports: dict[str, tuple[int, ...]] = {}  # by label; 0 for a member that has no such port


class Allocation(Record, frozen=True):
    id: str
    group_name: str
    slot: int  # the index in its name
    node_id: str
    eval_id: str
    job: Job = DETACHED  # the version that it runs, kept alive by this reference through GC and purge
    create_index: int = 0
    create_time_ns: int = 0
    modify_index: int = 0
    modify_time_ns: int = 0
    deployment_id: str = ""

    # Decided by the servers
    ports: tuple[Port, ...] = ()
    devices: tuple[DeviceGrant, ...] = ()
    volume_paths: tuple[tuple[str, str], ...] = ()  # the name and the path of each dynamic volume that it was given
    awaits: tuple[str, ...] = ()  # allocations on its node whose room it takes over; they must end before it starts
    roster: GangHosts | None = None
    oversubscribed: bool = False  # its tasks' `memory_max` is in force
    canary: bool = False  # until it is promoted
    desired_status: DesiredStatus = "run"
    stop_cause: StopCause | None = None
    migrate: bool = False  # a drain or `alloc stop` has asked for it to be replaced
    force_reschedule: bool = False
    move_to: str = ""  # the node where rebalancing wants it; it runs on until its replacement there is healthy
    requeued: bool = False  # its slot runs again, however it ends
    restart_count: int = 0  # of batch work: how many of its slot's earlier allocations had started
    no_shutdown_delay: bool = False
    previous_id: str = ""
    next_id: str = ""
    reschedules: tuple[Reschedule, ...] = ()
    followup_eval_id: str = ""
    preempted_by: str = ""
    preempted: tuple[str, ...] = ()
    unknown_since_ns: int = 0  # when its node last stopped answering, under a `disconnect` policy
    end_time_ns: int = 0  # when they learnt that it had ended, or gave it up as lost

    # Reported by its node
    client_status: ClientStatus = "pending"
    client_description: str = ""
    tasks: tuple[TaskState, ...] = ()
    health: Health | None = None  # in its deployment, or as a migration's replacement
    services: tuple[Registration, ...] = ()
    disk_copy: DiskCopy = ""
    timed_out: bool = False  # it failed by reaching its `max_run_duration`
    finished: bool = False  # it succeeded before the stop that was ordered could reach it
    usage: UsageTotals | None = None  # once it has ended, if anything was measured

    steps: tuple[Step, ...] = ()  # the latest, oldest first

    @property
    def name(self) -> str:
        return f"{self.job.id}.{self.group_name}[{self.slot}]"

    @property
    def group(self) -> Group:
        if len(groups := self.job.groups) == 1:
            return groups[0]
        group = self.job.group(self.group_name)
        assert group is not None
        return group

    @property
    def rank(self) -> int:
        """In a gang: groups count in the order of the job file."""
        names = [group.name for group in self.job.groups]
        return self.slot + sum(group.count for group in self.job.groups[: names.index(self.group_name)])

    def gpus_of(self, task: str) -> list[str]:
        return [id for grant in self.devices if grant.task == task and grant.type == "gpu" for id in grant.ids]

    @property
    def outcome(self) -> Outcome:
        if self.client_status == "complete" and (self.desired_status == "run" or self.finished):
            return "succeeded"
        if self.client_status == "complete" or (
            self.client_status == "failed" and self.stop_cause == "node-unsuitable"
        ):
            return _STOP_OUTCOMES.get(self.stop_cause, "replaced")
        if self.client_status == "failed":
            is_out_of_memory = any(task.failed and task.ran_out_of_memory for task in self.tasks)
            return "timed-out" if self.timed_out else "out-of-memory" if is_out_of_memory else "failed"
        return "lost" if self.client_status == "lost" else ""

    @property
    def exit_code(self) -> int | None:
        """Once it has ended: that of the task that failed first, or else of the main task that ended last."""
        exited = [task for task in self.tasks if task.exit_code is not None] if self.ended else []
        if failed := [task for task in exited if task.failed]:
            return min(failed, key=lambda task: task.finish_time_ns).exit_code
        if len(exited) > 1:
            helpers = {task.name for task in self.group.tasks if task.lifecycle}
            exited.sort(key=lambda task: (task.name in helpers, -task.finish_time_ns))
        return exited[0].exit_code if exited else None

    def has_done_work_of(self, job: Job) -> bool:
        """Whether it did the job's work to the end. A new version runs again, unless it has the same work."""
        is_done = job.runs_to_completion and self.outcome == "succeeded" and not self.requeued
        return is_done and self.job.has_work_of(job)

    @property
    def ends_before_rerun(self) -> bool:
        """Whether its replacement must wait for its end, since it may still be writing what that will read."""
        return self.requeued or (self.job.runs_to_completion and self.group.checkpoints)

    @property
    def delays_rerun(self) -> bool:
        """Whether it is stopping, and its job will place its replacement only afterwards."""
        return self.stop_cause in _RERUN_CAUSES and not self.ended and self.ends_before_rerun

    @property
    def failing_until_ns(self) -> int:
        """Until when it counts as failing: `NEVER` if only a change can end that, and 0 if it does not."""
        status = self.client_status
        if status == "failed" or status == "unknown":
            return 0 if self.next_id else NEVER
        if status in ENDED:
            return 0
        return NEVER if self.services and self.failing_service else self.crashing_until_ns

    @property
    def crashing_until_ns(self) -> int:
        """By its tasks' restarts, or by the failures of the allocations that it replaces."""
        until_ns = 0
        for task in self.tasks:
            if task.restarts:
                until_ns = max(until_ns, task.crashing_until_ns)
        if len(self.reschedules) > 1:
            earlier, last = self.reschedules[-2:]
            until_ns = max(until_ns, _proven_at_ns(last.time_ns, last.time_ns - last.delay_ns - earlier.time_ns))
        return until_ns

    @property
    def failing_service(self) -> str:
        """The name of one whose check does not pass. Until its rollout has judged the allocation, that is expected."""
        is_judged = self.health is not None or not self.deployment_id
        return next((each.name for each in self.services if each.failing and is_judged), "")

    @property
    def ended(self) -> bool:
        """Whether its processes have gone. Until then it holds its room and its ports, whatever is desired."""
        return self.client_status in ENDED

    @property
    def live(self) -> bool:
        """Whether it is meant to run and has not ended."""
        return self.desired_status == "run" and self.client_status not in ENDED


class AllocationReport(Record, frozen=True):
    """A node's whole account of one allocation. Applying it twice changes nothing."""

    id: str
    client_status: ClientStatus
    description: str = ""
    tasks: tuple[TaskState, ...] = ()
    health: Health | None = None
    deployment_id: str = ""  # the one that `health` was judged for; a verdict for an earlier one is dropped
    services: tuple[Registration, ...] = ()
    disk_copy: DiskCopy = ""
    finished: bool = False  # its tasks succeeded before the stop that the servers ordered could reach them
    returned: bool = False  # the node cannot run it, through no fault of the job's
    timed_out: bool = False
    usage: UsageTotals | None = None  # these two come with its end
    output: tuple[OutputTail, ...] = ()
