"""A task group: the tasks that are placed together as one allocation."""

from functools import lru_cache
from typing import Annotated

from pyroaring import FrozenBitMap

from steppe.model.base import MAX_AMOUNT, MAX_COUNT, Record
from steppe.model.fields import IDENTITY, IN_PLACE, PER_FIELD, REPLACES, SCHEDULING, Syntax, Updatable
from steppe.model.identity import WorkloadIdentity
from steppe.model.indexes import parse_indexes
from steppe.model.placement import Affinity, Constraint, Spread
from steppe.model.policy import (
    DisconnectPolicy,
    MigratePolicy,
    ReschedulePolicy,
    RestartPolicy,
    ScalingPolicy,
    UpdatePolicy,
)
from steppe.model.service import ConsulScope, Service
from steppe.model.task import DEFAULT_RESTART, Task
from steppe.model.volume import ACCESS_MODES, READER_ONLY, SINGLE_WRITER, WRITER, VolumeWrite

_DISK = "ephemeral_disk"


class PortRequest(Record, frozen=True):
    label: Annotated[str, Syntax(label=True)]
    static: Annotated[int, Syntax(json="Value", range=(0, 65535))] = 0  # 0: any free port of the node's dynamic range
    to: Annotated[int, Syntax(range=(-1, 65535))] = 0
    # One of the node's named networks; empty for its usual address.
    host_network: Annotated[str, Syntax(unset="default")] = ""
    # The one whose own `network` block declares it; `label` is then "TASK_LABEL".
    task: Annotated[str, Syntax(set_by="hook")] = ""

    @property
    def own_label(self) -> str:
        """As the job file has it."""
        return self.label.removeprefix(f"{self.task}_") if self.task else self.label


class Dns(Record, frozen=True):
    servers: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class Network(Record, frozen=True):
    mode: str = "host"
    ports: Annotated[tuple[PortRequest, ...], Syntax(set_by="hook")] = ()
    hostname: str = ""
    dns: Dns | None = None


class VolumeRequest(Record, frozen=True):
    name: Annotated[str, Syntax(label=True)]
    source: str  # one of the node's host volumes
    read_only: bool = False
    per_alloc: bool = False  # the source ends in the allocation's index, as "data[0]" does
    sticky: bool = False  # each slot keeps to the node where it first had the volume
    access_mode: Annotated[str, Syntax(choices=ACCESS_MODES)] = ""

    @property
    def mode(self) -> str:
        """The access mode in force."""
        return self.access_mode or (READER_ONLY if self.read_only else WRITER)

    def source_of(self, slot: int) -> str:
        return f"{self.source}[{slot}]" if self.per_alloc else self.source


class Size(Record, frozen=True):
    cpu: int = 0  # MHz
    memory_mb: int = 0
    disk_mb: int = 0
    cores: int = 0  # whole ones, besides `cpu`; each takes its node's MHz for a core
    gpu: int = 0  # only for queues' accounts; the devices themselves are granted one by one
    exclusive: int = 0  # nodes of which it takes all the CPU that services leave; `cpu` and `cores` are then the least


_shared_size = lru_cache(maxsize=4096)(Size)
_SIZES_CACHED = 4096
_sizes: dict[int, tuple["Group", Size]] = {}  # each holds its group, so no id is reused


class Group(Updatable, frozen=True):
    name: Annotated[str, IDENTITY, Syntax(label=True)]
    tasks: Annotated[tuple[Task, ...], PER_FIELD]
    count: Annotated[int, SCHEDULING, Syntax(range=(0, MAX_COUNT))] = 1
    # Of an array, such as "3,5-9:2", in place of 0 to `count` - 1. `count` is then how many there are.
    indexes: Annotated[str, SCHEDULING, Syntax(alias=True)] = ""
    meta: Annotated[dict[str, str], REPLACES] = {}
    constraints: Annotated[tuple[Constraint, ...], IN_PLACE] = ()
    affinities: Annotated[tuple[Affinity, ...], IN_PLACE] = ()
    spreads: Annotated[tuple[Spread, ...], IN_PLACE] = ()
    network: Annotated[Network | None, REPLACES, Syntax(set_by="hook")] = None
    disk_mb: Annotated[int, REPLACES, Syntax(hcl="size", inside=_DISK, range=(10, MAX_AMOUNT))] = 300
    # A replacement prefers its predecessor's node, and there inherits its data.
    sticky: Annotated[bool, REPLACES, Syntax(inside=_DISK)] = False
    # A replacement on another node gets a copy of the data; implies `sticky`.
    migrate_disk: Annotated[bool, IN_PLACE, Syntax(hcl="migrate", inside=_DISK)] = False
    volumes: Annotated[tuple[VolumeRequest, ...], REPLACES, Syntax(by_name=True)] = ()
    max_run_duration_ns: Annotated[int, SCHEDULING, Syntax(unset=0, alias=True)] = 0  # 0: no limit
    # Allocations that already run take that limit even if it is shorter than theirs.
    shorten_running: Annotated[bool, SCHEDULING, Syntax(extension=True)] = False
    # Work that reaches that limit starts again, until it has been restarted this often.
    max_requeues: Annotated[int, SCHEDULING, Syntax(range=(0, 10_000), alias=True)] = 0
    exclusive: Annotated[bool, REPLACES, Syntax(alias=True)] = False  # no other batch work shares its node
    services: Annotated[tuple[Service, ...], IN_PLACE] = ()
    shutdown_delay_ns: Annotated[int, IN_PLACE] = 0
    restart: Annotated[RestartPolicy, IN_PLACE, Syntax(json="RestartPolicy")] = DEFAULT_RESTART
    reschedule: Annotated[ReschedulePolicy | None, IN_PLACE, Syntax(json="ReschedulePolicy")] = None
    # In force: the job's, with the group's own settings over it.
    update: Annotated[UpdatePolicy | None, IN_PLACE] = None
    migrate: Annotated[MigratePolicy | None, IN_PLACE] = None
    disconnect: Annotated[DisconnectPolicy | None, IN_PLACE] = None
    scaling: Annotated[ScalingPolicy | None, IN_PLACE] = None
    consul: Annotated[ConsulScope | None, IN_PLACE] = None

    @property
    def size(self) -> Size:
        """The room that one allocation takes."""
        if (known := _sizes.get(id(self))) is None:
            if len(_sizes) >= _SIZES_CACHED:
                _sizes.clear()
            known = _sizes[id(self)] = (self, self._summed_size())
        return known[1]

    def _summed_size(self) -> Size:
        """Tasks that only prepare or tidy up never run beside the main ones."""
        if len(self.tasks) == 1 and not (own := self.tasks[0].resources).devices:
            cpu = 0 if own.cores else own.cpu
            return _shared_size(cpu, own.memory_mb, self.disk_mb, own.cores, 0, int(self.exclusive))
        phases = {phase: [0, 0, 0] for phase in ("always", "prestart", "main", "poststop")}
        gpu = 0
        for task in self.tasks:
            resources, sums = task.resources, phases[_phase(task)]
            sums[0] += 0 if resources.cores else resources.cpu
            sums[1] += resources.memory_mb
            sums[2] += resources.cores
            gpu += sum(device.count for device in resources.devices if device.is_gpu)
        cpu, memory_mb, cores = (always + max(others) for always, *others in zip(*phases.values(), strict=True))
        return _shared_size(cpu, memory_mb, self.disk_mb, cores, gpu, int(self.exclusive))

    @property
    def slots(self) -> FrozenBitMap:
        return _slots(self.indexes, self.count)

    def has_slot(self, slot: int) -> bool:
        return slot in self.slots if self.indexes else slot < self.count

    @property
    def has_volumes_by_slot(self) -> bool:
        """Whether the nodes that suit an allocation depend on its slot."""
        return any(volume.per_alloc or volume.sticky for volume in self.volumes)

    def volume_writes(self, slot: int) -> list[VolumeWrite]:
        return [(each.source_of(slot), each.mode == SINGLE_WRITER) for each in self.volumes if not each.read_only]

    @property
    def checkpoints(self) -> bool:
        return any(task.checkpoint for task in self.tasks)

    @property
    def ports(self) -> tuple[PortRequest, ...]:
        return self.network.ports if self.network else ()

    def identities_of(self, task: Task) -> list[tuple[WorkloadIdentity, str]]:
        """Those that the task declares, and those that its services expose to it, each with its service's name."""
        if not (task.identity or task.identities or task.services or self.services):
            return []
        return [(identity, "") for identity in (task.identity, *task.identities) if identity] + [
            (service.identity, service.name)
            for service in (*self.services, *task.services)
            if service.identity and service.identity.is_exposed and service.task in ("", task.name)
        ]

    @property
    def bridged(self) -> bool:
        return self.network is not None and self.network.mode == "bridge"

    def port(self, label: str, task: str = "") -> PortRequest | None:
        """The port that a task, or else the group, means by a label. A task's own come first."""
        named = [port for port in self.ports if label in (port.label, port.own_label)]
        return min(named, key=lambda port: (port.task != task, port.task != ""), default=None)

    @property
    def rolls_out(self) -> bool:
        """Whether a change to this group goes through a deployment."""
        return self.update is not None and self.update.max_parallel > 0


@lru_cache(maxsize=1024)
def _slots(indexes: str, count: int) -> FrozenBitMap:
    return parse_indexes(indexes) if indexes else FrozenBitMap(range(count))


def _phase(task: Task) -> str:
    if task.lifecycle is None:
        return "main"
    if task.lifecycle.sidecar:
        return "always"
    return "main" if task.lifecycle.hook == "poststart" else task.lifecycle.hook
