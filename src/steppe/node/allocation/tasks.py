"""Running an allocation's tasks through their drivers: one coroutine takes each run from preparation to exit."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from steppe.model.base import SECOND
from steppe.model.errors import Conflict, Invalid
from steppe.node.allocation import lifecycle, restarts
from steppe.node.allocation.context import NodeContext, Runner
from steppe.node.allocation.logs import RunOutput
from steppe.node.allocation.preparation import Preparation, SetupFailure
from steppe.node.allocation.progress import Progress, TaskProgress, event
from steppe.node.drivers.base import Exit, Reading, StartFailure, TaskHandle, signal_number
from steppe.node.process.commands import ExecSession


class TaskRunners:
    def __init__(self, context: NodeContext, owner: Runner, preparation: Preparation) -> None:
        self.launched: set[str] = set()  # the tasks that have a coroutine
        self.ended_runs: list[Path] = []  # run folders, which the owner removes once it has saved those runs' ends
        self._context, self._owner, self._preparation = context, owner, preparation
        self._handles: dict[str, TaskHandle] = {}
        self._run_folders: dict[str, tuple[int, Path]] = {}  # each task's latest, since paths are slow to make
        self._checkpoints = {task.name: task.checkpoints for task in owner.progress.tasks}  # the signals sent
        self._preparing: dict[str, asyncio.Timeout] = {}  # each is made to expire to call its preparation off

    def is_preparing(self, name: str) -> bool:
        return name in self._preparing

    def is_running(self, name: str) -> bool:
        return name in self._handles and self._task(name).phase == "running"

    def running(self) -> dict[str, tuple[Path, int]]:
        """The run folder and the start time of each task that runs."""
        running = (task for task in self._owner.progress.tasks if task.phase == "running")
        return {task.name: (self._run_folder(task), task.start_time_ns) for task in running}

    def active_runs(self) -> list[Path]:
        return [self._run_folder(task) for task in self._owner.progress.tasks if task.active]

    def handle(self, name: str) -> TaskHandle:
        allocation = self._owner.allocation
        lifecycle.find_task(allocation, name)
        if not self.is_running(name):
            raise Conflict(f'Task "{name}" is not running. See why with `steppe alloc status {allocation.id[:8]}`.')
        return self._handles[name]

    @contextlib.asynccontextmanager
    async def execute(self, name: str, command: Sequence[str], *, tty: bool = False) -> AsyncIterator[ExecSession]:
        self.handle(name)
        await self._preparation.read_environment(lifecycle.find_task(self._owner.allocation, name))
        launch = self._preparation.launch(name, self._run_folder(self._task(name)))
        async with self.handle(name).execute(launch, command, tty=tty) as session:
            yield session

    def reconcile(self, saved: Progress, runners: asyncio.TaskGroup, *, durable: bool) -> None:
        """Start and stop tasks as `saved` says. Only a start must be durable, since a task may have filled the disk."""
        for spec, task in lifecycle.pairs(self._owner.allocation, saved):
            current = self._task(task.name)
            if not current.active or current.run != task.run:
                continue  # the task moved on during the save
            if task.checkpoints > self._checkpoints[task.name] and task.name in self._handles:
                self._checkpoints[task.name] = task.checkpoints
                if spec.checkpoint and (number := _known_signal(spec.checkpoint.signal)):
                    self._handles[task.name].signal(number)
            if task.name not in self.launched:
                if current.ending:  # called off before it was launched
                    self._owner.put_task(restarts.after_no_start(current))
                elif durable:
                    self.launched.add(task.name)
                    runners.create_task(self._run(task.name, None))
            elif task.ending and task.name in self._preparing:
                if not self._preparing[task.name].expired():
                    self._preparing[task.name].reschedule(0)
            elif task.ending and task.ending.signalled and task.name in self._handles:
                timeout_ns = lifecycle.kill_timeout_ns(spec, self._context.settings.max_kill_timeout_ns)
                self._handles[task.name].stop(_known_signal(lifecycle.kill_signal(spec)), timeout_ns)

    async def recover(self, runners: asyncio.TaskGroup) -> bool:
        """Find the runs that an earlier agent began. Returns whether any is still alive."""
        any_alive = False
        for spec, task in lifecycle.pairs(self._owner.allocation, self._owner.progress):
            if not task.active:
                continue
            handle = None
            if driver := self._context.registry.drivers.get(spec.driver):
                handle = await driver.recover(
                    self._run_folder(task),
                    self._owner.folder.task(task.name),
                    may_have_run=task.phase == "running",
                    rebooted=task.boot_id != self._context.boot_id,
                )
            if handle is None:
                self.ended_runs.append(self._run_folder(task))
                self._owner.put_task(restarts.after_no_start(self._task(task.name)))
                continue
            any_alive |= handle.alive
            self._handles[task.name] = handle
            self.launched.add(task.name)
            running = runners.create_task(self._run(task.name, handle))
            if not handle.alive:
                await running  # or the first report would call the task running
        return any_alive

    async def restore_secrets(self) -> None:
        for spec, task in lifecycle.pairs(self._owner.allocation, self._owner.progress):
            if task.phase != "dead":
                await self._preparation.restore_secrets(spec, has_process=spec.name in self._handles)

    def release(self) -> None:
        """Let go of every run, without ending it."""
        self.launched.clear()
        while self._handles:
            self._handles.popitem()[1].release()

    async def _run(self, name: str, handle: TaskHandle | None) -> None:
        """One run of a task, which is started unless it was recovered."""
        owner, rng = self._owner, self._context.rng
        spec = lifecycle.find_task(owner.allocation, name)
        output = RunOutput(self._context, owner, spec)
        try:
            if handle is None:
                handle = self._handles[name] = await self._start(name, output)
                if self._task(name).ending:
                    owner.wake()
            started_ns = await handle.started()
            owner.now_ns()  # a step of the clock during preparation must not shift the start time
            task = output.with_spans(self._task(name), self._run_folder(self._task(name)))
            if started_ns is None:
                owner.put_task(task)
            else:
                owner.put_task_quietly(restarts.after_start(task, started_ns, handle.address))
                self._context.task_started.set()
            exit = await (output.attend(handle) if spec.output else handle.ended())
            exit = _with_samples(exit, self._context.sampled.pop(self._run_folder(self._task(name)), None))
        except _CalledOff:
            task = restarts.after_no_start(self._task(name))
        except (SetupFailure, StartFailure) as failure:
            now_ns = owner.now_ns()
            if isinstance(failure, SetupFailure):
                cause = failure.cause
            else:
                cause = event("Driver Failure", now_ns, str(failure), "driver_error")
            task = restarts.after_failed_start(
                self._task(name), spec, cause, transient=failure.transient, now_ns=now_ns, rng=rng
            )
        else:
            spec, job, now_ns = lifecycle.find_task(owner.allocation, name), owner.allocation.job, owner.now_ns()
            task = restarts.after_exit(self._task(name), spec, job, exit, owner.progress.stop, now_ns=now_ns, rng=rng)
        finally:
            output.close()
        if handle:
            self._handles.pop(name).release()
        self.launched.remove(name)
        self.ended_runs.append(self._run_folder(task))
        owner.put_task(task)

    async def _start(self, name: str, output: RunOutput) -> TaskHandle:
        """In one coroutine, so that the shim starts one task while the agent prepares the next."""
        try:
            async with asyncio.timeout(None) as self._preparing[name]:
                launch = await output.open(await self._preparation.prepare(name, self._run_folder(self._task(name))))
        except TimeoutError:
            if self._preparing[name].expired():
                raise _CalledOff from None
            raise
        finally:
            del self._preparing[name]
        try:
            return await self._context.registry.drivers[launch.task.driver].start(launch)
        except Invalid as error:
            raise SetupFailure("Failed Validation", "validation_error", error) from None

    def _task(self, name: str) -> TaskProgress:
        return self._owner.progress.task(name)

    def _run_folder(self, task: TaskProgress) -> Path:
        known = self._run_folders.get(task.name)
        if known is None or known[0] != task.run:
            known = self._run_folders[task.name] = task.run, self._owner.runs_folder / f"{task.name}.{task.run}"
        return known[1]


class _CalledOff(Exception):
    """A task was stopped or restarted while it was being prepared."""


def _with_samples(exit: Exit, sampled: Reading | None) -> Exit:
    """A process's own account leaves out what ran beside it, and samples miss what happened between them."""
    if sampled is None or exit.is_accounted:
        return exit
    cpu_ns = round((sampled.user_seconds + sampled.system_seconds) * SECOND)
    return replace(exit, peak_bytes=max(exit.peak_bytes, sampled.rss_bytes), cpu_ns=max(exit.cpu_ns, cpu_ns))


def _known_signal(name: str) -> int | None:
    try:
        return signal_number(name) if name else None
    except Invalid:
        return None
