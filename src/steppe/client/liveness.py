"""Sockets that tell a frozen server from a slow one.

The kernel of a frozen server accepts connections and data, so no timeout on one request can tell it from a server that
holds a blocking query or an idle stream. A socket that has waited for a while asks whether the server answers at all.
"""

import math
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

QUIET_SECONDS = 2.0
_LAST_LOOK_SECONDS = 0.01


class WatchedSocket(socket.socket):
    """Once it is watched, a wait ends in `TimeoutError` as soon as the server is frozen, whatever its own timeout.

    One thread may then send while another receives. OpenSSL does not allow both at once, so transfers take turns and
    never block, and all waiting is done between them.
    """

    _AWAITED: ClassVar[Mapping[type[OSError], int]] = {}  # errors that name the event to wait for
    _is_watched = False

    def watch(self, is_frozen: Callable[[], bool] | None, timeout: float | None) -> None:
        super().settimeout(0)
        self._is_watched, self._is_frozen, self._timeout, self._turn = True, is_frozen, timeout, threading.Lock()

    def settimeout(self, seconds: float | None) -> None:
        if self._is_watched:
            self._timeout = seconds
        else:
            super().settimeout(seconds)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        return self._patiently(partial(super().recv_into, *arguments, **options), select.POLLIN)

    def sendall(self, data: Any, flags: int = 0) -> None:
        unsent = memoryview(data).cast("B")
        while unsent:
            unsent = unsent[self._patiently(partial(self.send, unsent, flags), select.POLLOUT) :]

    def _patiently(self, transfer: Callable[[], int], usual_event: int) -> int:
        end = math.inf if self._timeout is None else time.monotonic() + self._timeout
        while True:
            try:
                with self._turn:
                    return transfer()
            except BlockingIOError:
                event = usual_event
            except tuple(self._AWAITED) as error:
                event = self._AWAITED[type(error)]
            if (left := end - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            is_quiet = not self._await(event, min(left, QUIET_SECONDS)) and left > QUIET_SECONDS
            # The answer may come while the question is being asked, hence the last look.
            if is_quiet and self._is_frozen and self._is_frozen() and not self._await(event, _LAST_LOOK_SECONDS):
                raise TimeoutError("the server has stopped answering")

    def _await(self, event: int, seconds: float) -> bool:
        if (descriptor := self.fileno()) < 0:  # another thread has closed it, as the next transfer will say
            return True
        poll = select.poll()
        poll.register(descriptor, event)
        return bool(poll.poll(seconds * 1000))
