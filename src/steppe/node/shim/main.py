"""The shim's loop. It serves one agent at a time, and ends when it has neither an agent nor a task.

An agent starts it with its folder's lock held and a listening socket, on which that agent is already waiting.
"""

import contextlib
import os
import selectors
import signal
import socket
import time
from typing import assert_never

import msgspec

from steppe.node.shim import family, spawning, user_files
from steppe.node.shim.ledger import Ledger
from steppe.node.shim.logs import complain
from steppe.node.shim.output import Fifos
from steppe.node.shim.protocol import (
    Channel,
    Command,
    Forget,
    Greeting,
    RunRecord,
    SendSignal,
    Start,
    StartHelper,
    StopRun,
)
from steppe.node.shim.runs import Runs

_RETRY_SECONDS = 1.0
_decoder: msgspec.msgpack.Decoder[Command] = msgspec.msgpack.Decoder(Command)


class Shim:
    def __init__(self, folder: str, listener: socket.socket) -> None:
        self._folder, self._listener = folder, listener
        self._selector = selectors.DefaultSelector()
        self._agent: Channel[Command] | None = None
        self._is_blocked = False  # by an agent that is slow to read
        boot_id = family.read("/proc/sys/kernel/random/boot_id").decode().strip()
        self._identity = Greeting(os.getpid(), family.start_ticks(os.getpid()), boot_id)
        self._ledger = Ledger(f"{folder}/ledger", self._identity)
        self._fifos = Fifos(folder)
        self._runs = Runs(self._fifos, self._selector, self._ledger, self._tell)
        self._child_ended = _watch_children()

    def serve(self) -> None:
        self._take_over()
        self._selector.register(self._child_ended, selectors.EVENT_READ, self._reap)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._accept()
        watched = self._selector.get_map()
        while self._flush():
            seconds = self._runs.seconds_to_look or (_RETRY_SECONDS if self._ledger.is_behind else None)
            for key, _ in self._selector.select(seconds):
                if watched.get(key.fd) is key:  # or an earlier handler has closed it
                    key.data()
            self._runs.look()
        self._fifos.remove_all_but(())

    def _take_over(self) -> None:
        earlier = self._ledger.earlier_writer
        is_same_boot = earlier is not None and earlier.boot_id == self._identity.boot_id != ""
        is_copy = is_same_boot and earlier is not None and _holds_another_folder(earlier)
        unfinished = [record for record in self._ledger.records.values() if not record.is_over]
        for record in unfinished:
            if is_same_boot and not is_copy:
                self._runs.adopt(record)
            else:
                record.ended_ns, record.is_over, record.is_foreign = record.ended_ns or time.time_ns(), True, is_copy
        self._fifos.remove_all_but({name for each in unfinished if not each.is_over for name in each.fifos.values()})
        self._runs.look()
        self._ledger.begin()

    def _accept(self) -> None:
        """What an earlier agent sent and we have not read is dropped, so the greeting names every run that may be."""
        self._hang_up()
        with contextlib.suppress(OSError):
            self._agent = Channel(self._listener.accept()[0], _decoder)
            self._selector.register(self._agent, selectors.EVENT_READ, self._listen)
            self._agent.send(msgspec.structs.replace(self._identity, records=list(self._ledger.records.values())))

    def _listen(self) -> None:
        assert self._agent is not None
        try:
            commands = self._agent.receive()
        except OSError:
            self._hang_up()
            return
        for command in commands:
            self._obey(command, self._agent)
            if isinstance(command, Start):  # the agent deals with earlier tasks' ends while later ones start
                self._runs.reap()
                with contextlib.suppress(OSError):  # `_flush` meets it again
                    self._agent.flush()

    def _obey(self, command: Command, agent: Channel[Command]) -> None:
        match command:
            case Start():
                self._runs.start(command)
            case Forget():
                self._ledger.forget(command.runs)
            case SendSignal():
                self._runs.signal(command.run, command.number)
            case StopRun():
                self._runs.stop(command)
            case StartHelper():
                (reply,) = agent.take_descriptors(1)
                try:
                    self._runs.helpers.add(user_files.start_helper(command.user, reply))
                except OSError as error:
                    complain(f"cannot fork: {error}")
                os.close(reply)
            case _:
                assert_never(command)

    def _reap(self) -> None:
        os.read(self._child_ended, 4096)
        self._runs.reap()

    def _tell(self, record: RunRecord) -> None:
        if self._agent:
            self._agent.send(record)

    def _flush(self) -> bool:
        """Pass on the news, to the agent or else to the disk. Returns whether the shim is still needed."""
        try:
            if self._agent and self._is_blocked == self._agent.flush():
                self._is_blocked = not self._is_blocked
                events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._is_blocked else 0)
                self._selector.modify(self._agent, events, self._listen)
        except OSError:
            self._hang_up()
        if self._agent:
            return True
        self._ledger.flush()
        has_unwritten = self._ledger.is_behind and bool(self._ledger.records) and os.path.exists(self._folder)
        return bool(self._runs) or has_unwritten

    def _hang_up(self) -> None:
        if self._agent:
            self._selector.unregister(self._agent)
            self._agent.close()
        self._agent, self._is_blocked = None, False


def main(folder: str, lock: str, listener: str) -> None:
    for descriptor in (lock, listener):
        os.set_inheritable(int(descriptor), False)
    spawning.become_parent_of_tasks()
    Shim(folder, socket.socket(fileno=int(listener))).serve()


def _holds_another_folder(shim: Greeting) -> bool:
    """We have this folder's lock. So a shim that is still there, and not just dying, must have another's."""
    is_there = shim.ticks != 0 and family.start_ticks(shim.pid) == shim.ticks
    return is_there and family.is_running(shim.pid) and bool(family.read(f"/proc/{shim.pid}/cmdline"))


def _watch_children() -> int:
    """A descriptor that becomes readable when a child ends."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    return readable
