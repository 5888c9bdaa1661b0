"""What the drivers whose tasks are processes on the host share: the node's shim is the parent of each."""

import asyncio
import contextlib
import os
import signal
import sys
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from steppe.drivers.spec import DriverSettings
from steppe.node.drivers.base import Exit, Launch, Reading, StartFailure, TaskDriver, TaskHandle
from steppe.node.drivers.exec.cgroups import has_cpuset
from steppe.node.process.commands import ExecSession
from steppe.node.process.processes import measure_trees, pin_trees
from steppe.node.process.runs import GUESTS, ProcessRun, ShimRun, run_name
from steppe.node.process.shim import ShimClient
from steppe.node.process.supervised import SupervisedRun, was_supervised
from steppe.node.process.users import UnixUser, credentials
from steppe.node.shim.protocol import LogFiles, Place, Start
from steppe.node.storage.folders import LOGS

# As in `os.fsencode`, at a fraction of its cost.
_CODEC, _ERRORS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class ProcessDriver(TaskDriver):
    takes_streams = True

    def __init__(self, settings: DriverSettings, data_folder: Path, shim: ShimClient) -> None:
        self._shim = shim
        self._runs: dict[Path, ProcessRun] = {}

    @abstractmethod
    def execute(
        self, run: ProcessRun, launch: Launch, command: Sequence[str], *, tty: bool
    ) -> AbstractAsyncContextManager[ExecSession]: ...

    async def conclude(self, run_folder: Path, exit: Exit) -> Exit:
        """Clean up after a run whose processes have all gone, and add what the driver knows of its exit."""
        return exit

    async def recover(
        self, run_folder: Path, task_folder: Path, *, may_have_run: bool, rebooted: bool
    ) -> TaskHandle | None:
        run: ShimRun | SupervisedRun
        if was_supervised(run_folder):
            run = SupervisedRun(run_folder, task_folder, rebooted=rebooted)
        else:
            await self._shim.connect()
            run = ShimRun(self._shim, run_folder, task_folder, rebooted=rebooted)
        # A claim is not flushed to disk, so its absence proves nothing after a reboot.
        if run.alive or run.claimed or may_have_run or rebooted:
            return self._hold(run_folder, run)
        await self.conclude(run_folder, Exit(0, 0))
        return None

    async def measure(self) -> dict[Path, Reading]:
        trees = {folder: tree for folder, run in self._runs.items() if (tree := run.tree)}
        return await asyncio.to_thread(measure_trees, trees) if trees else {}

    async def confine(self, run_folders: Collection[Path], cores: Sequence[int]) -> Collection[Path]:
        trees = {folder: tree for folder in run_folders if (run := self._runs.get(folder)) and (tree := run.tree)}
        if trees:
            await asyncio.to_thread(pin_trees, trees, cores)
        return [folder for folder in run_folders if folder not in trees]

    def let_go(self, run_folder: Path) -> None:
        self._runs.pop(run_folder, None)

    async def _spawn(self, launch: Launch, start: Start) -> TaskHandle:
        try:
            await self._shim.connect()
        except OSError as error:
            await self.conclude(launch.run_folder, Exit(0, 0))
            raise StartFailure(f"Cannot start the node's shim: {error}", transient=True) from None
        run = ShimRun(self._shim, launch.run_folder, launch.task_folder)
        start.files = launch.files
        run.start(start)
        return self._hold(launch.run_folder, run)

    def _hold(self, run_folder: Path, run: ProcessRun) -> TaskHandle:
        self._runs[run_folder] = run
        return _ProcessHandle(self, run_folder, run)


class _ProcessHandle:
    address = ""

    def __init__(self, driver: ProcessDriver, folder: Path, run: ProcessRun) -> None:
        self._driver, self._folder, self._run = driver, folder, run
        self._stopping = False

    @property
    def alive(self) -> bool:
        return self._run.alive

    async def started(self) -> int | None:
        try:
            return await self._run.started()
        except StartFailure:
            await self._driver.conclude(self._folder, Exit(0, 0))
            raise

    async def ended(self) -> Exit:
        return await self._driver.conclude(self._folder, await self._run.ended())

    def signal(self, number: int) -> None:
        self._run.signal(number)

    def stop(self, number: int | None, timeout_ns: int) -> None:
        if not self._stopping:
            self._run.stop(number or signal.SIGINT.value, timeout_ns)
            self._stopping = True

    def execute(self, launch: Launch, command: Sequence[str], *, tty: bool) -> AbstractAsyncContextManager[ExecSession]:
        # The command is not the shim's child, so the agent must look for what is left of it at the task's end.
        with contextlib.suppress(OSError):  # a full disk is just when someone needs a shell
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / GUESTS).touch()
        return self._driver.execute(self._run, launch, command, tty=tty)

    def release(self) -> None:
        self._run.release()
        self._driver.let_go(self._folder)


def place_of(launch: Launch, account: UnixUser | None, cgroups: Sequence[str] = ()) -> Place:
    network = launch.network.namespace if launch.network else ""
    shared = launch.limits.shared_cores
    cores = launch.limits.cores or (shared if shared and not has_cpuset(cgroups) else ())
    return Place(tuple(cgroups), network, cores, credentials(account))


def start_of(launch: Launch, arguments: Sequence[str], environment: dict[str, str], folder: str, place: Place) -> Start:
    logs = LogFiles(os.fsencode(f"{launch.folder.root}/{LOGS}"), launch.task.name, *launch.log_limits)
    return Start(
        run_name(launch.run_folder),
        [os.fsencode(argument) for argument in arguments],
        {name.encode(_CODEC, _ERRORS): value.encode(_CODEC, _ERRORS) for name, value in environment.items()},
        os.fsencode(folder),
        place,
        None if launch.task.logs.disabled else logs,
    )
