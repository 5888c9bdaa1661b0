"""What the agent needs of a task driver. Everything above this knows nothing of processes."""

# ruff: noqa: B027 (a driver need not override the methods that are not abstract)

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec

from steppe.model.allocation import Allocation
from steppe.model.capabilities import ALL, NUMBERS, capability
from steppe.model.errors import Invalid, did_you_mean
from steppe.model.task import Task
from steppe.node.allocation.environment import Mapped, TaskEnv
from steppe.node.allocation.progress import GroupNetwork as GroupNetwork
from steppe.node.process.commands import ExecSession
from steppe.node.shim.protocol import StreamFiles
from steppe.node.storage.folders import AllocationFolder

UNKNOWN_EXIT_CODE = -1
_MEBIBYTE = 1024 * 1024


class Limits(msgspec.Struct, frozen=True):
    cpu_mhz: int  # a share of the time when the CPUs are busy, and no ceiling
    memory_mb: int
    memory_max_mb: int  # at which the task is killed; 0 for never
    cores: tuple[int, ...] = ()  # by number
    shared_cores: tuple[int, ...] = ()  # for a task without `cores`: those that no task has reserved; empty for all


class Mount(msgspec.Struct, frozen=True):
    source: str
    target: str
    read_only: bool = False
    propagation: str = "private"
    selinux_label: str = ""


class NetworkGateway(NamedTuple):
    """The node's address on a network that tasks are in."""

    address: str
    subnet: str


HOST_NETWORK = NetworkGateway("127.0.0.1", "127.0.0.0/8")


class Launch(msgspec.Struct, frozen=True):
    """One run of one task: from a start to the exit that follows."""

    allocation: Allocation
    task: Task
    folder: AllocationFolder
    run_folder: Path  # names the run; the driver keeps there what it needs to find the run again
    scope: TaskEnv
    config: dict[str, Any]  # interpolated, and checked against the driver's declaration
    limits: Limits
    mounts: tuple[Mount, ...]
    network: GroupNetwork | None
    note: Callable[[str], None]  # adds an event to the task
    submitted: Mapping[str, str] = {}  # the submitter's environment, which must reach no disk, event or command line
    files: StreamFiles | None = None  # the submitter's
    name_server: str = ""  # for an isolated task that names none; empty for the host's or the engine's own

    @property
    def environment(self) -> dict[str, str]:
        return {**self.submitted, **self.scope.environment}

    @property
    def umask(self) -> int | None:
        """The submitter's, if their environment tells it."""
        text = self.submitted.get("STEPPE_UMASK", "")
        return int(text, 8) if len(text) == 3 and not text.strip("01234567") else None

    @property
    def task_folder(self) -> Path:
        return self.folder.task(self.task.name)

    @property
    def working_folder(self) -> str:
        """Of a task that is not isolated."""
        return self.config.get("work_dir") or f"{self.folder.root}/{self.task.name}"

    @property
    def gpus(self) -> list[str]:
        return self.allocation.gpus_of(self.task.name)

    @property
    def log_limits(self) -> tuple[int, int]:
        """How many files, and the bytes in each."""
        return max(self.task.logs.max_files, 1), max(self.task.logs.max_file_mb, 1) * _MEBIBYTE


class DriverHealth(msgspec.Struct, frozen=True):
    healthy: bool
    problem: str = ""  # why the driver is unhealthy, or what a healthy one lacks
    attributes: dict[str, str] = {}  # under "driver.NAME."


class Exit(msgspec.Struct, frozen=True):
    time_ns: int
    code: int
    signal: int = 0
    message: str = ""  # why the code is not the task's own
    out_of_memory: bool = False
    peak_bytes: int = 0  # these two are the least that the run is known to have used
    cpu_ns: int = 0
    is_accounted: bool = False  # by a cgroup, so they cover all of its processes

    @property
    def succeeded(self) -> bool:
        return self.code == 0


class Reading(msgspec.Struct, frozen=True):
    """A run's resource usage so far."""

    user_seconds: float
    system_seconds: float
    rss_bytes: int


class StartFailure(Exception):
    """A task did not start. Only a `transient` cause is worth a restart."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class TaskHandle(Protocol):
    @property
    def address(self) -> str:
        """The task's own address, if the driver has given it one."""

    @property
    def alive(self) -> bool: ...

    async def started(self) -> int | None:
        """When the task started, or None if nobody can tell whether it did. Raises `StartFailure`."""

    async def ended(self) -> Exit:
        """Returns once every process of the run has gone."""

    def signal(self, number: int) -> None: ...

    def stop(self, number: int | None, timeout_ns: int) -> None:
        """Send the signal (None for the driver's choice) and kill after the timeout. Only the first call counts."""

    def execute(self, launch: Launch, command: Sequence[str], *, tty: bool) -> AbstractAsyncContextManager[ExecSession]:
        """Run a command as the task would."""

    def release(self) -> None:
        """Let go of the run, without ending it."""


class TaskDriver(ABC):
    """Made with the driver's settings, the node's id and the agent's data folder, whether it is enabled or not."""

    takes_streams = False  # whether it gives a task `Launch.files`; otherwise the task's logs are copied there
    networks: "Networks | None" = None  # set by a driver whose tasks cannot join the node's own bridge

    @abstractmethod
    async def examine(self) -> DriverHealth:
        """Whether the driver can run tasks just now. Asked every few seconds while it is enabled."""

    async def gateway(self, launch: Launch, usual: NetworkGateway | None) -> NetworkGateway | None:
        """Where an isolated task reaches the node, if it does. `usual` is that of its group's network."""
        return usual

    async def fetch(self, launch: Launch) -> None:
        """Whatever is slow and comes before a start. It may be cancelled, and raises as `start` does."""

    @abstractmethod
    async def start(self, launch: Launch) -> TaskHandle:
        """Raises `Invalid` for a mistake in the task's `config`, and `StartFailure` otherwise."""

    @abstractmethod
    async def recover(
        self, run_folder: Path, task_folder: Path, *, may_have_run: bool, rebooted: bool
    ) -> TaskHandle | None:
        """Find a run that an earlier agent meant to start. None means that it never started and never will."""

    @abstractmethod
    async def measure(self) -> dict[Path, Reading]:
        """Each live run's resource usage, by its `run_folder`."""

    async def confine(self, run_folders: Collection[Path], cores: Sequence[int]) -> Collection[Path]:
        """Change the cores of runs that have reserved none. Returns those for which that should be tried again."""
        return ()

    async def sweep(self, is_live: Callable[[str], bool]) -> None:
        """Remove what the driver made for allocations that have ended."""

    async def close(self) -> None:
        """The agent is stopping. Tasks keep running."""


class NetworkInUse(NamedTuple):
    allocation_id: str
    network: GroupNetwork
    ports: tuple[Mapped, ...]


class Networks(Protocol):
    """Gives a group in bridge mode its own network. Each call may be repeated, and raises `StartFailure`."""

    async def gateway(self) -> NetworkGateway | None: ...

    async def open(
        self, allocation: Allocation, scopes: Mapping[str, TaskEnv], known: GroupNetwork | None, name_server: str
    ) -> GroupNetwork:
        """`scopes` are by task, with the group's under the empty name."""

    async def close(self, allocation_id: str) -> None: ...

    async def mend(self, groups: Collection[NetworkInUse]) -> list[NetworkInUse]:
        """Repair what can be repaired under running tasks. Returns the networks that are gone."""


def capabilities_for(config: Mapping[str, Any], usual: Collection[str], allowed: Collection[str]) -> list[str]:
    """The `usual` capabilities that the node allows, less `cap_drop`, with `cap_add`."""

    def named(spellings: Collection[str]) -> set[str]:
        names = set(map(capability, spellings))
        return set(NUMBERS) if ALL in names else names

    added = named(config.get("cap_add", ()))
    if refused := sorted(added - named(allowed)):
        raise Invalid(
            f"This node does not allow the capabilities {', '.join(refused)}. See `allow_caps` in its plugin."
        )
    return sorted(named(usual) & named(allowed) - named(config.get("cap_drop", ())) | added)


def signal_number(name: str) -> int:
    known = signal.Signals.__members__
    full = "SIG" + name.upper().removeprefix("SIG")
    if full not in known:
        raise Invalid(f'This node knows no signal "{name}".{did_you_mean(full, known) or " Use a name like SIGHUP."}')
    return known[full].value
