"""What the agent needs of a task driver. Everything above this knows nothing of processes."""

import signal
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

import msgspec

from steppe.model.errors import Invalid, did_you_mean
from steppe.model.task import Task
from steppe.node.commands import Command
from steppe.node.folders import AllocationFolder


class Launch(msgspec.Struct, frozen=True):
    """One run of one task: from a start to the exit that follows."""

    task: Task
    folder: AllocationFolder
    run_folder: Path  # names the run; the driver keeps there what it needs to find the run again
    environment: dict[str, str]
    config: dict[str, Any]  # interpolated


class Exit(msgspec.Struct, frozen=True):
    time_ns: int
    code: int
    signal: int = 0
    message: str = ""  # why the code is not the task's own

    @property
    def succeeded(self) -> bool:
        return self.code == 0


class Reading(msgspec.Struct, frozen=True):
    """What a run has used so far."""

    user_seconds: float
    system_seconds: float
    rss_bytes: int


class StartFailure(Exception):
    """A task did not start. Only a `transient` cause is worth a restart."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class Run(Protocol):
    @property
    def alive(self) -> bool: ...

    async def started(self) -> int | None:
        """When the task started, or None if nobody can tell whether it did. Raises `StartFailure`."""

    async def ended(self) -> Exit:
        """Returns once every process of the run has gone."""

    def signal(self, number: int) -> None: ...

    def stop(self, number: int | None, timeout_ns: int) -> None:
        """Send the signal (None for the driver's choice) and kill after the timeout. Only the first call counts."""

    def execute(self, launch: Launch, command: Sequence[str], *, tty: bool) -> AbstractAsyncContextManager[Command]:
        """Run a command as the task would."""

    def release(self) -> None:
        """Let go of the run, without ending it."""


class TaskDriver(Protocol):
    async def start(self, launch: Launch) -> Run:
        """Raises `Invalid` for a mistake in the task's `config`, and `StartFailure` otherwise."""

    async def recover(self, run_folder: Path, task_folder: Path, *, may_have_run: bool, rebooted: bool) -> Run | None:
        """Find a run that an earlier agent meant to start. None means that it never started and never will."""

    async def measure(self) -> dict[Path, Reading]:
        """Each live run's use, by its `run_folder`."""


def signal_number(name: str) -> int:
    known = signal.Signals.__members__
    full = "SIG" + name.upper().removeprefix("SIG")
    if full not in known:
        raise Invalid(f'This node knows no signal "{name}".{did_you_mean(full, known) or " Use a name like SIGHUP."}')
    return known[full].value
