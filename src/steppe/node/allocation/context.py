"""What the parts of an allocation's runner need of the node and of the runner, which both import them."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from random import Random
from typing import Any, Protocol

from steppe.config.settings import NodeSettings
from steppe.link.dialer import Dialer
from steppe.link.messages import Orders
from steppe.model.allocation import Allocation, TaskEvent
from steppe.node.allocation.cohort import Cohort
from steppe.node.allocation.environment import Host
from steppe.node.allocation.progress import Progress, StopRequest, TaskProgress
from steppe.node.allocation.submitter import SubmitterEnvironments
from steppe.node.consul.agent import ConsulAgent
from steppe.node.credentials.task_api import TaskApi
from steppe.node.dns.client import NameService
from steppe.node.drivers.base import Reading
from steppe.node.drivers.registry import DriverRegistry
from steppe.node.process.commands import ExecSession
from steppe.node.storage.disk_health import DiskHealth
from steppe.node.storage.folders import AllocationFolder
from steppe.node.store import NodeStore
from steppe.node.templates.renderer import Renderer
from steppe.node.vault.client import VaultClient


class Cores(Protocol):
    shared: tuple[int, ...]

    def reserve(self, count: int) -> tuple[int, ...]: ...


class NodeContext(Protocol):
    host: Host
    settings: NodeSettings
    boot_id: str
    link: Dialer[Orders]
    store: NodeStore
    disk: DiskHealth
    registry: DriverRegistry
    renderer: Renderer
    task_api: TaskApi
    vault: VaultClient | None
    consul: ConsulAgent | None
    names: NameService
    environments: SubmitterEnvironments
    rng: Random
    cohort: Cohort
    task_started: asyncio.Event
    sampled: dict[Path, Reading]  # by run folder: the latest CPU times, and the most memory that was seen

    @property
    def owes_results(self) -> bool:
        """Whether the servers have yet to confirm results that may spare new allocations their work."""

    def awaited(self, allocation: Allocation) -> list[str]:
        """The allocations that must end here before this one starts."""

    def previous_folder(self, allocation: Allocation) -> AllocationFolder | None:
        """The folder whose data a sticky disk takes over."""

    @property
    def cores(self) -> Cores: ...


class Runner(Protocol):
    allocation: Allocation
    progress: Progress
    folder: AllocationFolder
    runs_folder: Path

    def now_ns(self) -> int: ...
    def wake(self) -> None: ...
    def set_progress(self, progress: Progress) -> None: ...
    def put_task(self, task: TaskProgress) -> None: ...
    def put_task_quietly(self, task: TaskProgress) -> None: ...
    async def wait_saved(self) -> None: ...
    def amend(self, task: str, **fields: Any) -> None: ...
    def note(self, task: str, task_event: TaskEvent) -> None: ...
    def signal(self, task: str, name: str) -> None: ...
    def restart_for_change(self, task: str, reason: str) -> None: ...
    def restart_for_network(self) -> None: ...
    def stop(self, stop: StopRequest, cause: TaskEvent | None = None) -> None: ...
    def execute(self, task: str, command: Sequence[str]) -> AbstractAsyncContextManager[ExecSession]: ...
