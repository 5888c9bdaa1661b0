"""Sockets that tell a frozen server from a slow one.

The kernel of a frozen server accepts connections and data, so no timeout on one request can tell it from a server that
holds a blocking query or an idle stream. A socket that has waited for a while asks whether the server answers at all.
"""

import contextlib
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

QUIET_SECONDS = 2.0
_LAST_LOOK_SECONDS = 0.01


class WatchedSocket(socket.socket):
    """Once it has `is_frozen`, a wait ends in `TimeoutError` as soon as that says so, whatever its own timeout."""

    is_frozen: Callable[[], bool] | None = None

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        receive = super().recv_into
        return self._patiently(lambda: receive(*arguments, **options))

    def sendall(self, data: Any, flags: int = 0) -> None:
        unsent = memoryview(data).cast("B")
        while unsent:
            unsent = unsent[self._patiently(partial(self.send, unsent, flags)) :]

    def _patiently(self, transfer: Callable[[], int]) -> int:
        timeout, began = self.gettimeout(), time.monotonic()
        if self.is_frozen is None or (timeout is not None and timeout <= QUIET_SECONDS):
            return transfer()
        try:
            while (left := QUIET_SECONDS if timeout is None else began + timeout - time.monotonic()) > 0:
                self.settimeout(min(left, QUIET_SECONDS))
                with contextlib.suppress(TimeoutError):
                    return transfer()
                if left >= QUIET_SECONDS and self.is_frozen():
                    self.settimeout(_LAST_LOOK_SECONDS)  # the answer may have come meanwhile
                    with contextlib.suppress(TimeoutError):
                        return transfer()
                    raise TimeoutError("the server has stopped answering")
            raise TimeoutError("timed out")
        finally:
            with contextlib.suppress(OSError):  # another thread has closed it
                self.settimeout(timeout)
