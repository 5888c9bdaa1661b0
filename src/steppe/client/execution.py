"""A command that runs inside a task, with its input and output carried over a WebSocket.

`Api` makes the handshake, so TLS, proxies, failover and errors are those of every other request. `websockets` does
the framing, without I/O.
"""

import base64
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from websockets import Frame, InvalidState, Opcode, Protocol, Side
from websockets.utils import accept_key, generate_key

from steppe.client.api import Api, Json, route
from steppe.model.errors import Invalid, Unavailable

_HEARTBEAT_SECONDS = 10.0
_CHUNK_BYTES = 32 * 1024
_LONGEST_MESSAGE = 64 << 20
_UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}


class Execution:
    def __init__(
        self, api: Api, allocation_id: str, namespace: str | None, task: str, command: Sequence[str], *, tty: bool
    ) -> None:
        if isinstance(command, str) or not command:
            raise Invalid('Give the command as a list of words, such as ["ls", "-l"].')
        params = {"namespace": namespace, "task": task, "command": json.dumps(list(command)), "tty": tty}
        path, key = route("client", "allocation", allocation_id, "exec"), generate_key()
        self._stream = api.stream("GET", path, params, headers=_UPGRADE | {"Sec-WebSocket-Key": key})
        if self._stream.response.headers.get("Sec-WebSocket-Accept") != accept_key(key):
            self._stream.close()
            raise Unavailable("The server did not open a WebSocket. A proxy in between must let them through.")
        self._protocol = Protocol(Side.CLIENT, max_size=_LONGEST_MESSAGE)
        # Two locks, so that output is still read while a send waits for the command to take its input.
        self._framing, self._sending = threading.Lock(), threading.Lock()
        self._ended = threading.Event()
        self._exit_code = 0

    def resize(self, columns: int, rows: int) -> None:
        self._send({"tty_size": {"width": columns, "height": rows}})

    def hang_up(self) -> None:
        """Make `run` or `output` give up, from another thread."""
        self._stream.interrupt()

    def run(self, stdin: Iterable[bytes], stdout: Callable[[bytes], object], stderr: Callable[[bytes], object]) -> int:
        """Carry input and output until the command ends, and return its exit code."""
        # Input has its own thread, or a command that writes before it reads could block both sides.
        threading.Thread(target=self._feed, args=(stdin,), daemon=True).start()
        threading.Thread(target=self._keep_alive, daemon=True).start()
        try:
            for name, data in self.output():
                (stdout if name == "stdout" else stderr)(data)
            return self._exit_code
        finally:
            self.close()

    def output(self, silence_seconds: float | None = None) -> Iterator[tuple[str, bytes]]:
        """Pieces of "stdout" and "stderr" until the command ends. Raises `Unavailable` if the connection does first."""
        self._stream.socket.settimeout(silence_seconds)
        for message in self._messages():
            for name in ("stdout", "stderr"):
                if data := (message.get(name) or {}).get("data"):
                    yield name, base64.b64decode(data)
            if message.get("exited"):
                self._exit_code = int((message.get("result") or {}).get("exit_code") or 0)
                return
        close = self._protocol.close_rcvd or self._protocol.close_sent
        raise _no_exit_code((close.reason or "the server hung up") if close else "the connection was closed")

    def write(self, data: bytes) -> None:
        """Waits while the command takes no input."""
        for start in range(0, len(data), _CHUNK_BYTES):
            if self._ended.is_set():
                return
            self._send({"stdin": {"data": base64.b64encode(data[start : start + _CHUNK_BYTES]).decode()}})

    def close_input(self) -> None:
        self._send({"stdin": {"close": True}})

    def heartbeat(self) -> None:
        """Keeps proxies from closing a quiet connection, and carries out the answers to any pings."""
        if not self._sending.locked():
            self._send({})

    def close(self) -> None:
        self._ended.set()
        self._stream.interrupt()
        self._stream.close()

    def _messages(self) -> Iterator[Json]:
        message = b""
        try:
            # From the response's own buffer, because frames may have arrived together with its headers.
            while not self._protocol.close_expected() and (data := self._stream.response.fp.read1(_CHUNK_BYTES)):
                with self._framing:
                    self._protocol.receive_data(data)
                    frames = self._protocol.events_received()
                for frame in frames:
                    if isinstance(frame, Frame) and frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                        message += frame.data
                        if frame.fin:
                            yield json.loads(message)
                            message = b""
        except (OSError, ValueError) as error:
            raise _no_exit_code(error) from None

    def _feed(self, stdin: Iterable[bytes]) -> None:
        for data in stdin:
            if self._ended.is_set():
                return
            self.write(data)
        self.close_input()

    def _keep_alive(self) -> None:
        while not self._ended.wait(_HEARTBEAT_SECONDS):
            self.heartbeat()

    def _send(self, message: Json) -> None:
        with self._sending, suppress(OSError, InvalidState):  # `output` reports a connection that has ended
            with self._framing:
                self._protocol.send_text(json.dumps(message).encode())
                data = b"".join(self._protocol.data_to_send())
            try:
                self._stream.socket.sendall(data)
            except TimeoutError:  # part of a frame is missing, so the command must not go on as if it had its input
                self._stream.interrupt()


def _no_exit_code(cause: object) -> Unavailable:
    return Unavailable(f"The command gave no exit code: {cause}")
