"""Sockets that tell a frozen server from a slow one.

The kernel of a frozen server accepts connections and data, so no timeout on one request can tell it from a server that
holds a blocking query or an idle stream. A socket that has waited for a while asks whether the server answers at all.
"""

import contextlib
import itertools
import math
import select
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

QUIET_SECONDS = 2.0
_LAST_LOOK_MILLISECONDS = 10


class WatchedSocket(socket.socket):
    """Once it is watched, a wait ends in `TimeoutError` as soon as the server is frozen, whatever its own timeout.

    The timeout is waited out in equal slices. A transfer never changes the socket's mode, because one thread may send
    while another receives, and each would undo the other's setting.
    """

    _is_frozen: Callable[[], bool] | None = None
    _slices: int | None = 1  # None for no timeout

    def watch(self, is_frozen: Callable[[], bool] | None, timeout: float | None) -> None:
        self._is_frozen = is_frozen
        self.settimeout(timeout)

    def settimeout(self, seconds: float | None) -> None:
        if self._is_frozen is None:
            super().settimeout(seconds)
        elif seconds is None:
            self._slices = None
            super().settimeout(QUIET_SECONDS)
        else:
            self._slices = max(1, math.ceil(seconds / QUIET_SECONDS))
            super().settimeout(seconds / self._slices)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        return self._patiently(partial(super().recv_into, *arguments, **options), select.POLLIN)

    def sendall(self, data: Any, flags: int = 0) -> None:
        unsent = memoryview(data).cast("B")
        while unsent:
            unsent = unsent[self._patiently(partial(self.send, unsent, flags), select.POLLOUT) :]

    def _patiently(self, transfer: Callable[[], int], event: int) -> int:
        for _ in itertools.count() if self._slices is None else range(self._slices - 1):
            with contextlib.suppress(TimeoutError):
                return transfer()
            if self._is_frozen and self._is_frozen() and not self._is_ready(event):  # the answer may have come since
                raise TimeoutError("the server has stopped answering")
        return transfer()

    def _is_ready(self, event: int) -> bool:
        if self.fileno() < 0:  # another thread has closed it, as the next transfer will say
            return True
        poll = select.poll()
        poll.register(self, event)
        return bool(poll.poll(_LAST_LOOK_MILLISECONDS))
