"""A node: what it says of itself, and what the cluster says of it."""

from collections.abc import Callable
from operator import attrgetter
from typing import Literal

from steppe.model.base import SECOND, Record
from steppe.model.group import Size

NodeStatus = Literal["ready", "down", "disconnected"]
NO_SIZE = Size()
USUAL_MAX_KILL_TIMEOUT_NS = 30 * SECOND


class Driver(Record, frozen=True):
    healthy: bool = True
    description: str = ""


class DeviceGroup(Record, frozen=True):
    """Devices of one model. Attribute values may carry a unit, as in "16 GiB"."""

    vendor: str
    type: str
    model: str
    ids: tuple[str, ...]
    attributes: dict[str, str] = {}
    unhealthy: dict[str, str] = {}  # the reason, by id; no new task is granted such a device


class HostVolume(Record, frozen=True):
    path: str
    read_only: bool = False


class Fingerprint(Record, frozen=True):
    """What a node's agent finds on its machine and in its settings."""

    name: str
    capacity: Size
    reserved: Size = NO_SIZE  # the part of `capacity` that is kept for the machine itself
    datacenter: str = "dc1"
    node_class: str = ""
    pool: str = "default"
    attributes: dict[str, str] = {}
    meta: dict[str, str] = {}
    drivers: dict[str, Driver] = {}
    devices: tuple[DeviceGroup, ...] = ()
    cores: int = 1
    address: str = "127.0.0.1"  # where its tasks' ports are
    interface: str = "lo"
    min_dynamic_port: int = 20000
    max_dynamic_port: int = 32000
    reserved_ports: tuple[int, ...] = ()
    host_volumes: dict[str, HostVolume] = {}
    host_networks: dict[str, str] = {}  # the address on each
    max_kill_timeout_ns: int = USUAL_MAX_KILL_TIMEOUT_NS  # the longest that it waits for a task to stop
    trouble: str = ""  # why it can start no work, such as a full disk; empty while it is healthy

    @property
    def core_mhz(self) -> int:
        return self.capacity.cpu // max(1, self.cores)


class Drain(Record, frozen=True):
    """The latest drain of a node, under way or ended."""

    status: Literal["draining", "complete", "canceled"] = "draining"
    deadline_ns: int = 0  # as asked for: a duration; 0 for none, negative for at once
    force_at_ns: int = 0  # when whatever is left is stopped; 0 for never
    ignore_system_jobs: bool = False
    meta: dict[str, str] = {}
    start_time_ns: int = 0
    update_time_ns: int = 0
    left_behind: tuple[str, ...] = ()  # allocations whose disk asked to migrate, and had not when the drain ended


class Quarantine(Record, frozen=True):
    """A node fails work that succeeds on others."""

    reason: str
    strikes: int  # how often in a row it has been quarantined
    until_ns: int  # 0 once that time has passed and it is being tried again


class NodeEvent(Record, frozen=True):
    message: str
    subsystem: str = "Cluster"
    time_ns: int = 0
    index: int = 0


class AgentStart(Record, frozen=True, array_like=True):
    """One start of a node's agent. Copies of a data folder draw different tokens from then on."""

    number: int
    token: str


class Node(Record, frozen=True):
    id: str
    fingerprint: Fingerprint
    secret_digest: bytes = b""  # of the secret that the agent chose at first start, so that no other can take its id
    agent_start: AgentStart | None = None  # the latest that joined
    status: NodeStatus = "ready"
    status_time_ns: int = 0
    eligible: bool = True
    drain: Drain | None = None
    quarantine: Quarantine | None = None
    dynamic_meta: dict[str, str | None] = {}  # over the fingerprint's; None hides a key
    events: tuple[NodeEvent, ...] = ()  # the latest few, oldest first
    create_index: int = 0
    modify_index: int = 0

    @property
    def draining(self) -> bool:
        return self.drain is not None and self.drain.status == "draining"

    @property
    def accepts_work(self) -> bool:
        return self.status == "ready" and self.eligible and not self.trouble

    @property
    def is_quarantined(self) -> bool:
        return self.quarantine is not None and self.quarantine.until_ns > 0

    @property
    def trouble(self) -> str:
        """Why it takes no work, though it may be ready and eligible."""
        if self.quarantine and self.is_quarantined:
            return f"it is quarantined, since {self.quarantine.reason}"
        return self.fingerprint.trouble

    @property
    def meta(self) -> dict[str, str]:
        if not self.dynamic_meta:
            return self.fingerprint.meta
        merged = self.fingerprint.meta | self.dynamic_meta
        return {key: value for key, value in merged.items() if value is not None}

    def resolve(self, text: str) -> str | None:
        """One side of a constraint, which is a literal or a reference."""
        return reader_of(text)(self)

    def lookup(self, name: str) -> str | None:
        """The value of a name that a job writes between `${` and `}`, or None if this node has none."""
        return _reader_of_name(name)(self)


NodeReader = Callable[[Node], str | None]
_PROPERTIES: dict[str, NodeReader] = {
    "node.unique.id": attrgetter("id"),
    "node.unique.name": attrgetter("fingerprint.name"),
    "node.datacenter": attrgetter("fingerprint.datacenter"),
    "node.class": attrgetter("fingerprint.node_class"),
    "node.pool": attrgetter("fingerprint.pool"),
}


def is_reference(text: str) -> bool:
    return text.startswith("${") and text.endswith("}")


def reader_of(text: str) -> NodeReader:
    """`Node.resolve` for many nodes, with the text parsed once."""
    return _reader_of_name(text[2:-1]) if is_reference(text) else lambda _: text


def _reader_of_name(name: str) -> NodeReader:
    key = name[5:]
    if name.startswith("attr."):
        return lambda node: node.fingerprint.attributes.get(key)
    if name.startswith("meta."):
        return lambda node: node.meta.get(key)
    return _PROPERTIES.get(name, lambda _: None)
