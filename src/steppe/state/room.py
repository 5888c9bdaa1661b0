"""What a node's allocations hold, and the one test of whether more fits. The scheduler and the applier both use it."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from steppe.model.allocation import Allocation, DeviceGrant, Port
from steppe.model.evaluation import Exhausted, Full, PortTaken
from steppe.model.group import Size
from steppe.model.node import Fingerprint

DeviceKey = tuple[str, str, str, str]  # vendor, type, model and id
K = TypeVar("K")


class Load(msgspec.Struct, gc=False):
    """Ports and devices are counted, since a successor is given them while its predecessor is still stopping."""

    cpu: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    cores: int = 0
    gpu: int = 0
    ports: dict[int, int] = {}
    devices: dict[DeviceKey, int] = {}

    def add(self, size: Size, times: int = 1) -> None:
        self.cpu += size.cpu * times
        self.memory_mb += size.memory_mb * times
        self.disk_mb += size.disk_mb * times
        if size.cores or size.gpu:
            self.cores += size.cores * times
            self.gpu += size.gpu * times

    def add_grants(self, ports: Iterable[Port], devices: Iterable[DeviceGrant], times: int = 1) -> None:
        for port in ports:
            tally(self.ports, port.value, times)
        for grant in devices:
            for device_id in grant.ids:
                tally(self.devices, (grant.vendor, grant.type, grant.model, device_id), times)

    def add_allocation(self, allocation: Allocation, times: int = 1) -> None:
        self.add(allocation.group.size, times)
        if allocation.ports or allocation.devices:
            self.add_grants(allocation.ports, allocation.devices, times)

    def copy(self) -> "Load":
        return Load(
            self.cpu, self.memory_mb, self.disk_mb, self.cores, self.gpu, self.ports.copy(), self.devices.copy()
        )


def free_room(machine: Fingerprint, load: Load) -> tuple[int, int, int]:
    """CPU, memory and disk. Negative while a predecessor and its successor are both counted."""
    capacity, reserved = machine.capacity, machine.reserved
    return (
        capacity.cpu - reserved.cpu - load.cpu - (load.cores and load.cores * machine.core_mhz),
        capacity.memory_mb - reserved.memory_mb - load.memory_mb,
        capacity.disk_mb - reserved.disk_mb - load.disk_mb,
    )


def gpus_of(machine: Fingerprint) -> int:
    return sum(len(group.ids) for group in machine.devices if group.type == "gpu")


def misfit(
    machine: Fingerprint,
    load: Load,
    size: Size,
    times: int = 1,
    ports: Iterable[Port] = (),
    devices: Iterable[DeviceGrant] = (),
) -> Full | None:
    """What keeps `times` allocations of this size, and these ports and devices, off the node; None if they fit."""
    cpu, memory_mb, disk_mb = free_room(machine, load)
    if (size.cpu + (size.cores and size.cores * machine.core_mhz)) * times > cpu:
        return Exhausted("cpu")
    if size.memory_mb * times > memory_mb:
        return Exhausted("memory")
    if size.disk_mb * times > disk_mb:
        return Exhausted("disk")
    for port in ports:
        if port.value in load.ports or port.value in machine.reserved_ports:
            return PortTaken(port.label, port.value)
    for grant in devices:
        if any((grant.vendor, grant.type, grant.model, device_id) in load.devices for device_id in grant.ids):
            return Exhausted("devices")
    return None


def tally(counts: dict[K, int], key: K, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]
