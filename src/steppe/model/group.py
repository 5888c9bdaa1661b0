"""A task group: the tasks that are placed together as one allocation."""

from functools import cached_property

from steppe.model.base import Record
from steppe.model.placement import Affinity, Constraint, Spread
from steppe.model.policy import (
    DisconnectPolicy,
    MigratePolicy,
    ReschedulePolicy,
    RestartPolicy,
    ScalingPolicy,
    UpdatePolicy,
)
from steppe.model.service import Service
from steppe.model.task import DEFAULT_RESTART, Task

MAX_COUNT = 2_000_000


class PortRequest(Record, frozen=True):
    label: str
    static: int = 0  # 0: any free port of the node's dynamic range
    to: int = 0


class Network(Record, frozen=True):
    mode: str = "host"
    ports: tuple[PortRequest, ...] = ()


class Size(Record, frozen=True):
    cpu: int = 0  # MHz
    memory_mb: int = 0
    disk_mb: int = 0


# Equal groups are shared between jobs (hence `weakref`), and each works out its size once (hence `dict`).
class Group(Record, frozen=True, gc=True, dict=True, weakref=True):
    name: str
    tasks: tuple[Task, ...]
    count: int = 1
    meta: dict[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    network: Network | None = None
    disk_mb: int = 300
    services: tuple[Service, ...] = ()
    shutdown_delay_ns: int = 0
    restart: RestartPolicy = DEFAULT_RESTART
    reschedule: ReschedulePolicy | None = None
    update: UpdatePolicy | None = None  # in force: the job's, with the group's own settings over it
    migrate: MigratePolicy | None = None
    disconnect: DisconnectPolicy | None = None
    scaling: ScalingPolicy | None = None

    @cached_property
    def size(self) -> Size:
        """The room that one allocation takes. Tasks that only prepare or tidy up never run beside the main ones."""
        cpu = {"always": 0, "prestart": 0, "main": 0, "poststop": 0}
        memory = dict(cpu)
        for task in self.tasks:
            phase = _phase(task)
            cpu[phase] += task.resources.cpu
            memory[phase] += task.resources.memory_mb
        return Size(cpu.pop("always") + max(cpu.values()), memory.pop("always") + max(memory.values()), self.disk_mb)

    @property
    def ports(self) -> tuple[PortRequest, ...]:
        return self.network.ports if self.network else ()

    @property
    def rolls_out(self) -> bool:
        """Whether a change to this group goes through a deployment."""
        return self.update is not None and self.update.max_parallel > 0


def _phase(task: Task) -> str:
    if task.lifecycle is None:
        return "main"
    if task.lifecycle.sidecar:
        return "always"
    return "main" if task.lifecycle.hook == "poststart" else task.lifecycle.hook
