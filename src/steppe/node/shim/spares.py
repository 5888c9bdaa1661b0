"""Children that are forked ahead of the tasks that they will become.

After each fork the shim must fault its pages back in, which costs more than the fork. So when tasks have just ended,
it forks for all their successors in a row, while the servers are still choosing them.
"""

import contextlib
import math
import os
import socket
import time
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import msgspec

from steppe.node.shim import family, spawning
from steppe.node.shim.protocol import Start

_MOST = 16
_LULL_SECONDS = 0.005  # without an end, after which the shim forks
_KEPT_SECONDS = 1.0
_MOST_BYTES = 64 * 1024  # of a start, so that one message takes it
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Start).decode


class Spare(NamedTuple):
    pid: int
    mark: int
    connection: socket.socket

    def become(self, start: Start, streams: Sequence[int]) -> tuple[int, int] | None:
        """As `spawning.spawn`, or None if it cannot. Either way it is used up."""
        with self.connection, contextlib.suppress(OSError):
            if len(message := _encode(start)) <= _MOST_BYTES:
                socket.send_fds(self.connection, [message], streams)
                return self.pid, self.connection.detach()
        return None


class Spares:
    def __init__(self, helpers: set[int]) -> None:
        """`helpers` are the shim's children that are no task's."""
        self.due = math.inf  # when `tend` has something to do
        self._helpers = helpers
        self._ready: list[Spare] = []
        self._wanted = 0

    def expect(self) -> None:
        """A task that needed a fork has ended."""
        self._wanted, self.due = self._wanted + 1, time.monotonic() + _LULL_SECONDS

    def take(self) -> Spare | None:
        return self._ready.pop() if self._ready else None

    def tend(self) -> None:
        if time.monotonic() < self.due:
            return
        count = min(self._wanted, _MOST - len(self._ready))
        while self._ready and not self._wanted:
            self._ready.pop().connection.close()
        with contextlib.suppress(OSError):
            for _ in range(count):
                self._fork()
        self._wanted, self.due = 0, time.monotonic() + _KEPT_SECONDS if self._ready else math.inf

    def _fork(self) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, family.marking(mark := family.new_mark()):
            if (pid := os.fork()) == 0:
                _wait_for_start(theirs.fileno())
        ours.setblocking(False)
        self._helpers.add(pid)
        self._ready.append(Spare(pid, mark, ours))


def _wait_for_start(descriptor: int) -> NoReturn:
    try:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, spawning.keep_only(descriptor))
        message, streams, _, _ = socket.recv_fds(connection, _MOST_BYTES, 3)
        if message:
            spawning.become_task(_decode(message), streams, connection.fileno(), max(streams))
    finally:
        os._exit(0)
