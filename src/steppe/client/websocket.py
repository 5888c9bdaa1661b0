"""The client side of a WebSocket (RFC 6455): enough to exchange JSON, and much quicker to import than a library."""

import base64
import hashlib
import json
import os
import struct
import threading

from steppe.client.api import Api, Json, Params
from steppe.model.errors import Unavailable

_ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_TEXT, _CLOSE, _PING, _PONG = 0x1, 0x8, 0x9, 0xA
_FINAL = _MASKED = 0x80
_LONGEST_MESSAGE = 64 << 20


class WebSocket:
    """One thread may receive while any number send."""

    def __init__(self, api: Api, path: str, params: Params) -> None:
        key = base64.b64encode(os.urandom(16)).decode()
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": key,
        }
        self._stream = api.stream("GET", path, params, headers=headers)
        self._sending = threading.Lock()
        self.close_reason = ""
        digest = hashlib.sha1((key + _ACCEPT_SUFFIX).encode(), usedforsecurity=False).digest()
        if self._stream.response.headers.get("Sec-WebSocket-Accept") != base64.b64encode(digest).decode():
            self._stream.close()
            raise Unavailable("The server did not open a WebSocket. A proxy in between must let them through.")

    def send(self, message: Json) -> None:
        """Raises `OSError` once the connection has ended."""
        self._send_frame(_TEXT, json.dumps(message).encode())

    def receive(self) -> Json | None:
        """The next message, or None once the connection has ended."""
        message = b""
        try:
            while True:
                final, opcode, payload = self._receive_frame(_LONGEST_MESSAGE - len(message))
                if opcode == _CLOSE:
                    self.close_reason = payload[2:].decode(errors="replace")
                    return None
                if opcode == _PING:
                    self._send_frame(_PONG, payload)
                elif opcode != _PONG:
                    message += payload
                    if final:
                        decoded: Json = json.loads(message)
                        return decoded
        except (OSError, EOFError, ValueError) as error:
            self.close_reason = str(error)
            return None

    def interrupt(self) -> None:
        """Make `receive` return, from another thread."""
        self._stream.interrupt()

    def close(self) -> None:
        self._stream.interrupt()
        self._stream.close()

    def _send_frame(self, opcode: int, payload: bytes) -> None:
        size = len(payload)
        if size < 126:
            header = struct.pack("!BB", _FINAL | opcode, _MASKED | size)
        elif size < 1 << 16:
            header = struct.pack("!BBH", _FINAL | opcode, _MASKED | 126, size)
        else:
            header = struct.pack("!BBQ", _FINAL | opcode, _MASKED | 127, size)
        mask = os.urandom(4)
        masked = int.from_bytes(payload) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
        with self._sending:
            self._stream.socket.sendall(header + mask + masked.to_bytes(size))

    def _receive_frame(self, most: int) -> tuple[bool, int, bytes]:
        first, size = self._read(2)
        if size >= 126:
            size = int.from_bytes(self._read(2 if size == 126 else 8))
        if size > most:
            raise ValueError("the server sent too long a message")
        return bool(first & _FINAL), first & 0x0F, self._read(size)

    def _read(self, size: int) -> bytes:
        # The response's own buffer, because frames may have arrived together with its headers.
        data = self._stream.response.fp.read(size)
        if len(data) < size:
            raise EOFError("the connection was closed")
        return data
