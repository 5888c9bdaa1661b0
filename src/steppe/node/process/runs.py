"""One run of a task as a process, as the agent follows it."""

import asyncio
import os
import time
from pathlib import Path
from typing import Protocol

from steppe.model.base import SECOND
from steppe.node.drivers.base import UNKNOWN_EXIT_CODE, Exit, StartFailure
from steppe.node.process.processes import ProcessTree, kill_strays
from steppe.node.process.shim import ShimClient
from steppe.node.shim.protocol import RunRecord, SendSignal, Start, StopRun

GUESTS = "guests"  # in the run's folder, once `alloc exec` has been used
REBOOTED = "The node restarted while the task ran."
_START_TRIES = 3


class ProcessRun(Protocol):
    @property
    def alive(self) -> bool: ...

    @property
    def task_pid(self) -> int: ...

    @property
    def tree(self) -> ProcessTree | None:
        """Where its processes are, while it has any."""

    async def started(self) -> int | None: ...

    async def ended(self) -> Exit: ...

    def signal(self, number: int) -> None: ...

    def stop(self, number: int, timeout_ns: int) -> None: ...

    def release(self) -> None: ...


def run_name(run_folder: Path) -> str:
    """What the shim calls a run."""
    return "/".join(str(run_folder).split("/")[-2:])


async def end_strays(task_folder: Path, leader: tuple[int, int] | None) -> None:
    while await asyncio.to_thread(kill_strays, task_folder, leader):
        await asyncio.sleep(0.05)


class ShimRun:
    """If the shim dies, whoever waits for the run reaches the next one, and tells it what the first may have missed."""

    def __init__(self, shim: ShimClient, run_folder: Path, task_folder: Path, *, rebooted: bool = False) -> None:
        self._shim, self._folder, self._task_folder, self._rebooted = shim, run_folder, task_folder, rebooted
        self._name = run_name(run_folder)
        self._start: Start | None = None  # until the shim has been heard to have it
        self._starts_sent = 0
        self._stop: StopRun | None = None
        self._signals: list[SendSignal] = []  # that came while there was no shim
        self._connection = shim.connection
        shim.keep([self._name])

    @property
    def record(self) -> RunRecord | None:
        return self._shim.records.get(self._name)

    @property
    def alive(self) -> bool:
        return not record.is_over if (record := self.record) else self._start is not None

    @property
    def claimed(self) -> bool:
        return self.record is not None

    @property
    def task_pid(self) -> int:
        return record.pid if (record := self.record) else 0

    @property
    def tree(self) -> ProcessTree | None:
        record = self.record
        return ProcessTree(self._shim.pid, record.pid, record.mark) if record and record.pid and self.alive else None

    def start(self, start: Start) -> None:
        self._start, self._starts_sent = start, 1
        self._shim.send(start)

    async def started(self) -> int | None:
        while self.alive and not (self.record and self.record.started_ns):
            await self._wait()
        self._start, record = None, self.record
        if record and record.failure:
            raise StartFailure(record.failure, transient=record.is_transient)
        return (record and record.started_ns) or None

    async def ended(self) -> Exit:
        while self.alive:
            await self._wait()
        record = self.record or RunRecord(self._name, 0, ended_ns=time.time_ns())
        may_have_strays = record.status is None or os.path.exists(f"{self._folder}/{GUESTS}")  # noqa: PTH110 (quicker)
        if may_have_strays and not (self._rebooted or record.is_foreign):
            await end_strays(self._task_folder, (record.pid, record.ticks))
        if record.status is None:
            message = REBOOTED if self._rebooted else "The node's shim was killed, so the task's exit code is unknown."
            return Exit(record.ended_ns, UNKNOWN_EXIT_CODE, message=message)
        code = os.waitstatus_to_exitcode(record.status)
        code, signal = (code, 0) if code >= 0 else (128 - code, -code)
        return Exit(record.ended_ns, code, signal, peak_bytes=record.peak_bytes, cpu_ns=record.cpu_ns)

    def signal(self, number: int) -> None:
        self._signals.append(SendSignal(self._name, number))
        self._send_signals()

    def stop(self, number: int, timeout_ns: int) -> None:
        self._stop = StopRun(self._name, number, timeout_ns / SECOND)
        self._shim.send(self._stop)

    def release(self) -> None:
        pass

    async def _wait(self) -> None:
        if self._shim.is_connected and self._connection == self._shim.connection:
            await self._shim.changed(self._name)
            return
        await self._shim.connect()
        self._connection = self._shim.connection
        if self._start and self.record is None:
            if self._starts_sent == _START_TRIES:
                raise StartFailure("The node's shim keeps ending before it starts the task.", transient=True)
            self._starts_sent += 1
            self._shim.send(self._start)
        self._send_signals()
        if self._stop:
            self._shim.send(self._stop)

    def _send_signals(self) -> None:
        while self._signals and self._shim.is_connected:
            self._shim.send(self._signals.pop(0))
