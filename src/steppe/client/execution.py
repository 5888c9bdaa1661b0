"""A command that runs inside a task, with its input and output carried over a WebSocket."""

import base64
import json
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from steppe.client.api import Api, Json, route
from steppe.client.websocket import WebSocket
from steppe.model.errors import Invalid, Unavailable

_HEARTBEAT_SECONDS = 10.0
_CHUNK_BYTES = 32 * 1024


class Execution:
    def __init__(
        self, api: Api, allocation_id: str, namespace: str | None, task: str, command: Sequence[str], *, tty: bool
    ) -> None:
        if isinstance(command, str) or not command:
            raise Invalid('Give the command as a list of words, such as ["ls", "-l"].')
        params = {"namespace": namespace, "task": task, "command": json.dumps(list(command)), "tty": tty}
        self._socket = WebSocket(api, route("client", "allocation", allocation_id, "exec"), params)
        self._ended = threading.Event()

    def resize(self, columns: int, rows: int) -> None:
        self._send({"tty_size": {"width": columns, "height": rows}})

    def hang_up(self) -> None:
        """Make `run` give up, from another thread."""
        self._socket.interrupt()

    def run(self, stdin: Iterable[bytes], stdout: Callable[[bytes], object], stderr: Callable[[bytes], object]) -> int:
        """Carry input and output until the command ends, and return its exit code."""
        # Input has its own thread, or a command that writes before it reads could block both sides.
        threading.Thread(target=self._feed, args=(stdin,), daemon=True).start()
        threading.Thread(target=self._keep_alive, daemon=True).start()
        try:
            while (message := self._socket.receive()) is not None:
                for name, write in (("stdout", stdout), ("stderr", stderr)):
                    if data := (message.get(name) or {}).get("data"):
                        write(base64.b64decode(data))
                if message.get("exited"):
                    return int((message.get("result") or {}).get("exit_code") or 0)
            raise Unavailable(f"The command gave no exit code: {self._socket.close_reason or 'the server hung up'}")
        finally:
            self._ended.set()
            self._socket.close()

    def _feed(self, stdin: Iterable[bytes]) -> None:
        for data in stdin:
            for start in range(0, len(data), _CHUNK_BYTES):
                if self._ended.is_set():
                    return
                self._send({"stdin": {"data": base64.b64encode(data[start : start + _CHUNK_BYTES]).decode()}})
        self._send({"stdin": {"close": True}})

    def _keep_alive(self) -> None:
        while not self._ended.wait(_HEARTBEAT_SECONDS):
            self._send({})

    def _send(self, message: Json) -> None:
        with suppress(OSError):  # the receiving side reports a connection that has ended
            self._socket.send(message)
