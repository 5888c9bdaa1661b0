"""A task's output, in the node's logs or in its submitter's files: setting it up for a run, and reading it."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from steppe.link.calls import Chunk, ReadLogs
from steppe.model.allocation import OUTPUT_TAIL_BYTES, OutputTail
from steppe.model.errors import Conflict, Invalid, NotFound, Refusal, Unavailable
from steppe.model.task import Task
from steppe.node.allocation.context import NodeContext, Runner
from steppe.node.allocation.lifecycle import find_task
from steppe.node.allocation.output import STREAMS, SubmitterFiles, span_of, spans_from
from steppe.node.allocation.preparation import SetupFailure
from steppe.node.allocation.progress import OutputSpan, TaskProgress, event
from steppe.node.drivers.base import Exit, Launch, TaskHandle
from steppe.node.process.runs import run_name
from steppe.node.storage import files


class RunOutput:
    """The files of one run's `output`, if it has any."""

    def __init__(self, context: NodeContext, runner: Runner, task: Task) -> None:
        self._context, self._runner, self._task = context, runner, task
        self._streams: dict[int, int] = {}

    async def open(self, launch: Launch) -> Launch:
        """Raises `SetupFailure`."""
        task, runner = launch.task, self._runner
        if task.output is None:
            return launch
        files, progress = _files(self._context, runner), runner.progress.task(task.name)
        try:
            wanted = files.stream_files(task, progress, launch.working_folder, launch.umask)
            if _is_direct(self._context, task):
                return replace(launch, files=wanted)
            if task.output.stdin:
                raise Invalid(f'A task of the driver "{task.driver}" cannot read a file as its standard input.')
            self._streams, opened = await files.open_streams(wanted)
        except Refusal as error:
            transient = isinstance(error, Unavailable)
            raise SetupFailure("Setup Failure", "setup_error", error, transient=transient) from None
        runner.amend(task.name, output=spans_from(opened, progress.output))
        await runner.wait_saved()
        return replace(launch, task=replace(task, logs=replace(task.logs, disabled=False)))

    def with_spans(self, task: TaskProgress, run_folder: Path) -> TaskProgress:
        """Once a run may have started. The shim's record has what its first process opened."""
        if self._task.output is None or task.phase == "running" or not _is_direct(self._context, self._task):
            return task
        if (record := self._context.registry.shim.records.get(run_name(run_folder))) and record.files:
            return replace(task, output=spans_from(record.files, task.output))
        # Nobody knows where this run wrote, so none of it is shown. The next must still not erase it.
        named = (number for name, number in STREAMS.items() if getattr(self._task.output, name))
        return replace(task, output=task.output or tuple(map(OutputSpan, named)))

    async def attend(self, handle: TaskHandle) -> Exit:
        """Wait for the run's end, and until all of its output is in the files."""
        if not _is_direct(self._context, self._task):
            ended = asyncio.Event()
            async with asyncio.TaskGroup() as relays:
                relays.create_task(self._relay(ended))
                exit = await handle.ended()
                ended.set()
            return exit
        exit, files = await handle.ended(), _files(self._context, self._runner)
        spans = [await files.seal(span) for span in self._runner.progress.task(self._task.name).output]
        self._runner.amend(self._task.name, output=tuple(spans))
        return exit

    def close(self) -> None:
        while self._streams:
            with contextlib.suppress(OSError):  # a network file system reports failed writes here
                os.close(self._streams.popitem()[1])

    async def _relay(self, ended: asyncio.Event) -> None:
        runner, name, files = self._runner, self._task.name, _files(self._context, self._runner)
        try:
            self._streams = self._streams or await files.reopen(runner.progress.task(name).output, self._task)
            await files.relay(runner.folder, name, self._streams, runner.runs_folder / f"{name}.copied", ended.is_set)
        except* (Refusal, OSError) as errors:
            message = f"The rest of the task's output is only in its logs on the node. {errors.exceptions[0]}"
            runner.note(name, event("Driver", time.time_ns(), message, "driver_message"))


def _is_direct(context: NodeContext, task: Task) -> bool:
    driver = context.registry.drivers.get(task.driver)
    return driver is not None and driver.takes_streams


def _files(context: NodeContext, runner: Runner) -> SubmitterFiles:
    return SubmitterFiles(context.registry.shim.files, runner.allocation, context.host.node.fingerprint.name)


def read_logs(context: NodeContext, runner: Runner, call: ReadLogs) -> AsyncGenerator[Chunk, None]:
    spec, task = find_task(runner.allocation, call.task), runner.progress.task(call.task)
    if spec.logs.disabled and not spec.output:
        raise Conflict(f'Task "{call.task}" keeps no logs. Remove `disabled` from its `logs` block.')
    if not task.start_time_ns and task.phase != "dead":
        raise NotFound(f'Task "{call.task}" has not started yet, so it has no logs. Try again once it runs.')
    if _is_direct(context, spec) and span_of(task, call.output):
        return _files(context, runner).read(call, lambda: runner.progress.task(call.task))
    return files.read_logs(runner.folder, call, lambda: runner.progress.task(call.task).phase == "dead")


async def read_tails(context: NodeContext, runner: Runner) -> tuple[OutputTail, ...]:
    """The end of each failed task's streams, as far as they can be read."""

    async def tail(task: str, stream: Literal["stdout", "stderr"]) -> bytes:
        call = ReadLogs(runner.allocation.id, task, stream, OUTPUT_TAIL_BYTES, "end")
        with contextlib.suppress(Refusal, OSError):
            return b"".join([chunk.data async for chunk in read_logs(context, runner, call)])[-OUTPUT_TAIL_BYTES:]
        return b""

    failed = [task.name for task in runner.progress.tasks if task.failed and task.start_time_ns]
    tails = [OutputTail(task, await tail(task, "stdout"), await tail(task, "stderr")) for task in failed]
    return tuple(each for each in tails if each.stdout or each.stderr)
