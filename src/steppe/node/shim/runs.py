"""The shim's runs, from the claim until the last process has gone."""

import contextlib
import fcntl
import math
import os
import resource
import selectors
import signal
import struct
import sys
import time
from collections.abc import Callable
from functools import partial

import msgspec

from steppe.node.shim import family, spawning
from steppe.node.shim.ledger import Ledger
from steppe.node.shim.logs import complain
from steppe.node.shim.output import Fifos, OutputPipes
from steppe.node.shim.protocol import ChildNews, RunRecord, Start, StopRun, take_frames
from steppe.node.shim.spares import Spares

_LOOK_SECONDS = 0.05  # between looks at processes whose end wakes nobody
_REAPING_SECONDS = 2.0  # for an adopted task's new parent to reap it, which reveals its status
_READ_BYTES = 96 * 1024  # more than any one message of a spare's
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _PIDFD_INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
_decode_news = msgspec.msgpack.Decoder(ChildNews).decode


class _Run:
    def __init__(self, record: RunRecord, output: OutputPipes, *, is_adopted: bool = False) -> None:
        self.record, self.output = record, output
        self.is_adopted = is_adopted  # from a shim that died, so its processes are not our children
        self.news: int | None = None  # the pipe from a child that has yet to exec
        self.unread = bytearray()
        self.pidfd: int | None = None  # of an adopted process
        self.is_stopping = self.needs_fork = False
        self.kill_at: float | None = None
        self.reaped_by: float | None = None


class Runs:
    def __init__(
        self, fifos: Fifos, selector: selectors.BaseSelector, ledger: Ledger, tell: Callable[[RunRecord], None]
    ) -> None:
        self.helpers: set[int] = set()  # children that are no task's
        self._spares = Spares(self.helpers)
        self._fifos, self._selector, self._ledger, self._tell = fifos, selector, ledger, tell
        self._runs: dict[str, _Run] = {}
        self._firsts: dict[int, _Run] = {}  # by their first process, until that is reaped
        self._killed: dict[int, _Run] = {}  # by leftover processes, whose CPU time is still to be added
        self._orphans: dict[int, int] = {}  # the marks of those that have been seen, until they are reaped
        self._marks: set[int] = set()  # of the runs
        self._watched: set[_Run] = set()  # those that `look` has work for
        self._look_at = 0.0
        self._null = os.open(os.devnull, os.O_RDWR)

    def __bool__(self) -> bool:
        return bool(self._runs)

    @property
    def seconds_to_look(self) -> float | None:
        due = min(self._spares.due, self._look_at if self._watched else math.inf)
        return None if due == math.inf else max(due - time.monotonic(), 0.001)

    def start(self, start: Start) -> None:
        if known := self._ledger.records.get(start.run):
            self._tell(known)
            return
        streams: dict[int, int] = {}  # the task's ends of its FIFOs
        try:
            self._start(start, streams)
        finally:
            for descriptor in streams.values():
                os.close(descriptor)

    def adopt(self, record: RunRecord) -> None:
        """Take over a run of a shim that died in this boot."""
        run = self._add(record, is_adopted=True)
        if not record.pid and (marked := self._members(run)):  # that shim died just as it started the task
            record.ticks, record.pid = min((family.start_ticks(pid), pid) for pid in marked)
        if record.pid:
            record.started_ns = record.started_ns or time.time_ns()
            with contextlib.suppress(OSError, AttributeError):
                run.pidfd = os.pidfd_open(record.pid)
        if run.pidfd is not None and not _is_same_process(record):
            os.close(run.pidfd)
            run.pidfd = None
        try:
            run.output.watch()
        except OSError as error:
            complain(f"cannot copy the output of {record.run}: {error}")
        if run.pidfd is None or record.ended_ns:
            self._watched.add(run)
        else:
            self._selector.register(run.pidfd, selectors.EVENT_READ, partial(self._hear_of_exit, run))

    def signal(self, name: str, number: int) -> None:
        if (run := self._runs.get(name)) and self._has_first_process(run):
            pid = run.record.pid
            family.kill((run.record.sandboxed and family.sandboxed_process(pid)) or pid, number)

    def stop(self, stop: StopRun) -> None:
        if (run := self._runs.get(stop.run)) is None or run.is_stopping or not self._has_first_process(run):
            return
        run.is_stopping, run.kill_at = True, time.monotonic() + stop.timeout_seconds
        self._watched.add(run)
        if not run.record.stops_all:
            self.signal(stop.run, stop.number)
            return
        # The group gets it in one step, which no fork can slip through.
        others = [pid for pid in self._members(run) if _group_of(pid) != run.record.pid]
        for pid in (-run.record.pid, *others):
            family.kill(pid, stop.number)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self.helpers.discard(pid)
                self._orphans.pop(pid, None)
                if run := self._killed.pop(pid, None):
                    _add_usage(run.record, usage)
                    self._look_at = 0
                if run := self._firsts.pop(pid, None):
                    _add_usage(run.record, usage)
                    self._hear_of_exec(run)
                    run.record.status, run.record.ended_ns = status, time.time_ns()
                    if not _has_grace(run):
                        family.kill(-pid, signal.SIGKILL)
                    if not self._finish(run):
                        self._ledger.note(run.record)

    def look(self) -> None:
        """Tend the spares, kill what is overdue, and see whether adopted and leftover processes have gone."""
        self._spares.tend()
        if not self._watched or time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + _LOOK_SECONDS
        for run in list(self._watched):
            if run.is_adopted and not run.record.ended_ns:
                _look_at_adopted(run)
            if run.record.ended_ns:
                self._finish(run)
            elif run.kill_at is not None and time.monotonic() >= run.kill_at and self._has_first_process(run):
                family.kill(run.record.pid, signal.SIGKILL)

    def _start(self, start: Start, streams: dict[int, int]) -> None:
        spare = self._spares.take() if (needs_fork := spawning.needs_fork(start)) else None
        mark = spare.mark if spare else family.new_mark()
        record = RunRecord(start.run, mark, start.logs, start.sandboxed, start.stops_all, start.place.cgroups)
        run = self._add(record)
        run.needs_fork = needs_fork
        try:
            if start.logs:
                is_trusted = not (start.place.user or start.sandboxed)
                logged = {1, 2}.difference(start.files.streams if start.files else ())
                run.output.create(logged, streams, is_trusted=is_trusted)
            self._ledger.claim(record)
            ends = [streams.get(each, self._null) for each in range(3)]
            if spare and (child := spare.become(start, ends)):
                record.pid, run.news = child
                self.helpers.discard(record.pid)
            else:
                with family.marking(record.mark):
                    record.pid, run.news = spawning.spawn(start, ends)
        except spawning.CannotStart as error:
            record.failure = str(error)
        except OSError as error:
            record.failure, record.is_transient = f"Cannot start the task: {error.strerror}.", True
        if record.failure:
            self._close(run)
            return
        self._firsts[record.pid], record.ticks = run, family.start_ticks(record.pid)
        if run.news is None:
            self._note_start(run)
        else:
            os.set_blocking(run.news, False)
            self._selector.register(run.news, selectors.EVENT_READ, partial(self._hear_of_exec, run))

    def _add(self, record: RunRecord, *, is_adopted: bool = False) -> _Run:
        output = OutputPipes(self._selector, self._fifos, record)
        run = self._runs[record.run] = _Run(record, output, is_adopted=is_adopted)
        self._marks.add(record.mark)
        return run

    def _hear_of_exit(self, run: _Run) -> None:
        assert run.pidfd is not None
        self._selector.unregister(run.pidfd)
        self._watched.add(run)

    def _hear_of_exec(self, run: _Run) -> None:
        while run.news is not None:
            try:
                data = os.read(run.news, _READ_BYTES)
            except BlockingIOError:
                return
            except ConnectionResetError:  # a spare was killed before it had read its start
                data = b""
            run.unread += data
            for news in map(_decode_news, take_frames(run.unread)):
                run.record.files, run.record.failure = news.files or run.record.files, news.failure
            if not data:
                self._selector.unregister(run.news)
                os.close(run.news)
                run.news = None
                if not run.record.failure:
                    self._note_start(run)

    def _note_start(self, run: _Run) -> None:
        run.record.started_ns = time.time_ns()
        self._ledger.note(run.record)
        self._tell(run.record)

    def _finish(self, run: _Run) -> bool:
        """The first process has ended, so kill the others. Returns whether they have gone, and the run is closed."""
        number = 0 if _has_grace(run) else signal.SIGKILL
        left = [pid for pid in self._members(run) if family.kill(pid, number)]
        if run.is_adopted:
            left = [pid for pid in left if family.is_running(pid)]  # their parent may never reap them
        if left:
            self._killed |= dict.fromkeys(left, run)
            self._watched.add(run)
        else:
            self._close(run)
        return not left

    def _close(self, run: _Run) -> None:
        run.output.close()
        if run.pidfd is not None:
            with contextlib.suppress(KeyError):
                self._selector.unregister(run.pidfd)
            os.close(run.pidfd)
        del self._runs[run.record.run]
        self._marks.remove(run.record.mark)
        if run in self._watched:
            self._watched.remove(run)
            self._killed = {pid: owner for pid, owner in self._killed.items() if owner is not run}
        if run.needs_fork:
            self._spares.expect()
        run.record.is_over = True
        self._ledger.note(run.record)
        self._tell(run.record)

    def _has_first_process(self, run: _Run) -> bool:
        return _is_same_process(run.record) if run.is_adopted else self._firsts.get(run.record.pid) is run

    def _members(self, run: _Run) -> set[int]:
        record = run.record
        if run.is_adopted:
            roots = [pid for pid in family.all_processes() if family.mark_of(pid) == record.mark]
        else:
            orphans = set(family.own_children()) - self._firsts.keys() - self.helpers
            roots = [pid for pid in orphans if self._is_orphan_of(run, pid)]
        if self._has_first_process(run):
            roots.append(record.pid)
        return family.with_descendants(roots) | family.in_cgroups(record.cgroups)

    def _is_orphan_of(self, run: _Run, pid: int) -> bool:
        """One that has shed both mark and session goes with the last of the runs that may have started it."""
        if pid not in self._orphans:
            self._orphans[pid] = family.mark_of(pid)
        if self._orphans[pid] in self._marks:
            return self._orphans[pid] == run.record.mark
        if family.session_of(pid) == run.record.pid:
            return True
        others = [each.record for each in self._runs.values() if each is not run and not each.is_adopted]
        ticks = family.start_ticks(pid)
        return bool(run.record.ended_ns) and all(each.ended_ns or each.ticks > ticks for each in others)


def _has_grace(run: _Run) -> bool:
    """Whether its other processes may go on. At a stop a shell dies at once, while its program may still be saving."""
    return run.record.stops_all and run.kill_at is not None and time.monotonic() < run.kill_at


def _is_same_process(record: RunRecord) -> bool:
    return record.ticks != 0 and family.start_ticks(record.pid) == record.ticks


def _look_at_adopted(run: _Run) -> None:
    record = run.record
    is_there = _is_same_process(record)
    if is_there and family.is_running(record.pid):
        return
    run.reaped_by = run.reaped_by or time.monotonic() + _REAPING_SECONDS
    if not is_there or time.monotonic() > run.reaped_by:
        record.status, record.ended_ns = _status_of(run.pidfd), time.time_ns()


def _status_of(pidfd: int | None) -> int | None:
    """From 6.15 on, Linux tells how a process ended to whoever held its descriptor."""
    if pidfd is None:
        return None
    try:
        known, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)))
    except OSError:
        return None
    return int(status) if known & _PIDFD_INFO_EXIT else None


def _group_of(pid: int) -> int:
    try:
        return os.getpgid(pid)
    except OSError:
        return 0


def _add_usage(record: RunRecord, usage: resource.struct_rusage) -> None:
    record.cpu_ns += round((usage.ru_utime + usage.ru_stime) * 1e9)
    record.peak_bytes = max(record.peak_bytes, usage.ru_maxrss * _RSS_UNIT)
