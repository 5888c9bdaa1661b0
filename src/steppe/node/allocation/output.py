"""A task's `output`: its submitter's own files, in place of its logs. They are only ever opened as that user.

Others may read a task's logs, and the path may by then lead to any file of the user's. So a reader gets only the span
that was written while the task ran, and only from the same file with the same content at both ends of that span.
"""

import asyncio
import contextlib
import os
import posixpath
import re
import stat
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from steppe.drivers import driver_spec
from steppe.link.calls import Chunk, ReadLogs
from steppe.model.allocation import Allocation
from steppe.model.errors import Conflict, Invalid, NotFound, Refusal
from steppe.model.task import Task
from steppe.node.allocation.progress import OutputSpan, TaskProgress
from steppe.node.process.file_helpers import FileHelpers
from steppe.node.process.users import credentials, find_account
from steppe.node.shim.opening import describe
from steppe.node.shim.protocol import Credentials, FileRequest, MeasureFile, OpenedFile, OpenFiles, StreamFiles
from steppe.node.shim.user_files import checksum_of
from steppe.node.storage import files
from steppe.node.storage.folders import LOGS, AllocationFolder

STREAMS = {"stdout": 1, "stderr": 2}
_PATTERN = re.compile(r"%%|%([0-9]?)([jaxuN])")
_CHUNK_BYTES = 64 * 1024
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 10.0  # for a file system that hangs


def fill_patterns(path: str, allocation: Allocation, node_name: str) -> str:
    """What a pattern stands for adds no folder to the path."""
    job = allocation.job
    values = {"j": job.id, "a": str(allocation.slot), "x": job.name or job.id, "u": job.unix_user, "N": node_name}

    def value(pattern: re.Match[str]) -> str:
        text = values[pattern[2]].replace("/", "_") if pattern[2] else "%"
        return text.zfill(int(pattern[1])) if pattern[1] and text.isdigit() else text

    return _PATTERN.sub(value, path)


class SubmitterFiles:
    """Its methods raise a `Refusal`."""

    def __init__(self, helpers: FileHelpers, allocation: Allocation, node_name: str) -> None:
        self._helpers, self._allocation, self._node_name = helpers, allocation, node_name

    def stream_files(self, task: Task, progress: TaskProgress, folder: str, umask: int | None) -> StreamFiles:
        """What a run is to open. `folder` is the task's working folder."""
        assert task.output is not None
        is_first = not (task.output.append or self._allocation.restart_count or progress.output)
        requests = {}
        for stream, given in enumerate((task.output.stdin, task.output.stdout, task.output.stderr)):
            if given:
                path = fill_patterns(given, self._allocation, self._node_name)
                if driver_spec(task.driver).isolated and not path.startswith("/"):
                    raise Invalid(f'An isolated task has no folder on the node for "{path}". Give an absolute path.')
                request = FileRequest(os.fsencode(posixpath.join(folder, path)), "replace" if is_first else "append")
                request.keep_since_ns = self._shared_since_ns(given)
                requests[stream] = request if stream else FileRequest(request.path, "read")
        # Missing folders are made for the files, but never the working folder, whose absence is a mistake.
        within = "/" if driver_spec(task.driver).isolated or not task.config.get("work_dir") else folder
        command = OpenFiles(os.fsencode(within), list(requests.values()), umask)
        return StreamFiles(self._user(), tuple(requests), command)

    async def open_streams(self, wanted: StreamFiles) -> tuple[dict[int, int], dict[int, OpenedFile]]:
        """For a driver that cannot. Descriptors and their files, by stream."""
        opened = await self._helpers.open(wanted.user, wanted.command)
        found = map(describe, wanted.command.files, opened)
        return dict(zip(wanted.streams, opened, strict=True)), dict(zip(wanted.streams, found, strict=True))

    async def seal(self, span: OutputSpan) -> OutputSpan:
        """Mark the end of a run's output. If that cannot be found, nobody is given any."""
        if not span.path or span.end is not None:
            return span
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                found = await self._helpers.measure(self._user(), MeasureFile(span.path, span.inode, span.start))
        except (Refusal, TimeoutError):
            return replace(span, inode=0, end=span.start)
        return replace(span, end=found.end, checksum=found.checksum)

    async def read(self, call: ReadLogs, latest: Callable[[], TaskProgress]) -> AsyncGenerator[Chunk, None]:
        """A stream that shares the other's file, or that goes to a device, is empty."""
        if call.offset < 0:
            raise Invalid("An offset cannot be negative. To count from the end, set the origin.")
        name, span = f"{LOGS}/{call.task}.{call.output}.0", span_of(latest(), call.output)
        if span is None or not span.path:
            yield Chunk(file=name)
            while call.follow and latest().phase != "dead":
                await asyncio.sleep(_POLL_SECONDS)
            return
        async with self._reading(span) as descriptor:
            end = await asyncio.to_thread(_end_of, span, descriptor)
            at = min(span.start + call.offset, end) if call.origin == "start" else max(end - call.offset, span.start)
            yield Chunk(file=name, offset=at - span.start)
            while True:
                while at < end:
                    if not (data := await asyncio.to_thread(os.pread, descriptor, min(end - at, _CHUNK_BYTES), at)):
                        break
                    at += len(data)
                    yield Chunk(data, name, at - span.start)
                is_over, now = latest().phase == "dead", span_of(latest(), call.output)
                if not call.follow or now is None or (now.inode, now.start) != (span.inode, span.start):
                    return
                if (end := await asyncio.to_thread(_end_of, now, descriptor)) <= at:
                    if is_over:
                        return
                    await asyncio.sleep(_POLL_SECONDS)

    async def relay(
        self, folder: AllocationFolder, task: str, streams: Mapping[int, int], marks: Path, is_over: Callable[[], bool]
    ) -> None:
        """Copy a task's logs to its files, for a driver that cannot write there. `marks` keep the places reached."""

        async def copy(name: str, descriptor: int) -> None:
            mark = Path(f"{marks}.{name}")
            number, offset = map(int, mark.read_text().split() or (0, 0)) if mark.exists() else (0, 0)
            mark.parent.mkdir(exist_ok=True)
            with mark.open("r+b" if mark.exists() else "wb", buffering=0) as place:
                async for chunk in files.read_logs_from(folder, f"{task}.{name}.", (number, offset), None, is_over):
                    await asyncio.to_thread(_write_all, descriptor, chunk.data)
                    os.pwrite(place.fileno(), b"%20d %20d" % (int(chunk.file.rpartition(".")[2]), chunk.offset), 0)

        async with asyncio.TaskGroup() as copies:
            for name, stream in STREAMS.items():
                if stream in streams:
                    copies.create_task(copy(name, streams[stream]))

    async def reopen(self, spans: tuple[OutputSpan, ...], task: Task) -> dict[int, int]:
        """The streams of a relayed run that an earlier agent began."""
        assert task.output is not None
        given = {1: task.output.stdout, 2: task.output.stderr}
        paths = {span.stream: fill_patterns(given[span.stream], self._allocation, self._node_name) for span in spans}
        opened = await self._open([FileRequest(os.fsencode(path), "append") for path in paths.values()])
        return dict(zip(paths, opened, strict=True))

    def _shared_since_ns(self, pattern: str) -> int:
        """The members of a gang or an array may share one file, and must not erase what the first have written."""
        job = self._allocation.job
        if any(found[2] == "a" for found in _PATTERN.finditer(pattern)):
            return 0
        return self._allocation.create_time_ns if job.gang else job.submit_time_ns if job.is_array else 0

    async def _open(self, requests: list[FileRequest]) -> list[int]:
        return await self._helpers.open(self._user(), OpenFiles(b"/", requests))

    def _user(self) -> Credentials | None:
        if not (user := self._allocation.job.unix_user):
            raise Invalid("A task's `output` is opened as its submitter, and this job has no Unix user.")
        return credentials(find_account(user))

    @contextlib.asynccontextmanager
    async def _reading(self, span: OutputSpan) -> AsyncIterator[int]:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                (descriptor,) = await self._open([FileRequest(span.path, "read")])
        except (Invalid, TimeoutError) as error:
            raise NotFound(f"The task's output is in its submitter's own file. {str(error) or 'That hangs.'}") from None
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def spans_from(opened: Mapping[int, OpenedFile], earlier: tuple[OutputSpan, ...]) -> tuple[OutputSpan, ...]:
    """Where a run's output starts. One that goes on just where the last run's ended takes that in."""
    by_stream, spans = {span.stream: span for span in earlier}, []
    for stream in sorted(opened.keys() - {0}):
        file = opened[stream]
        span = OutputSpan(stream, file.path, file.inode, file.size)
        is_merged = stream == 2 and 1 in opened and (file.device, file.inode) == (opened[1].device, opened[1].inode)
        if is_merged or not file.is_regular:
            span = OutputSpan(stream)
        elif (before := by_stream.get(stream)) and (before.inode, before.end) == (span.inode, span.start):
            span = replace(span, start=before.start)
        spans.append(span)
    return tuple(spans)


def span_of(task: TaskProgress, stream: str) -> OutputSpan | None:
    return next((span for span in task.output if span.stream == STREAMS[stream]), None)


def _end_of(span: OutputSpan, descriptor: int) -> int:
    """Where the task's output ends for now, if this is still its file."""
    found = os.fstat(descriptor)
    is_same = stat.S_ISREG(found.st_mode) and found.st_ino == span.inode
    if not is_same or (span.end is not None and checksum_of(descriptor, span.start, span.end) != span.checksum):
        path = span.path.decode(errors="replace")
        raise Conflict(f"The task's output went to {path}, which has been replaced or rewritten since.")
    return max(found.st_size, span.start) if span.end is None else span.end


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
