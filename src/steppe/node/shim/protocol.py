"""What an agent and its shim say to each other, and what the shim keeps in its ledger.

A shim outlives upgrades, so a field may be added here, with a default, but never removed or given another meaning.
"""

import os
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Generic, Literal, TypeVar

import msgspec

_HEADER_BYTES = 4
_READ_BYTES = 64 * 1024
_MOST_DESCRIPTORS = 8  # with one message

T = TypeVar("T")
Credentials = tuple[int, int, tuple[int, ...]]  # user, group and further groups


class _Message(msgspec.Struct, omit_defaults=True, gc=False, tag=True):
    """The class names travel as tags."""


class Place(_Message):
    """What a process joins before it runs a task's program."""

    cgroups: tuple[str, ...] = ()
    network: str = ""  # the path of a namespace
    cores: tuple[int, ...] = ()
    user: Credentials | None = None
    folder: bytes = b""  # entered last, so only if that user may
    umask: int | None = None


class LogFiles(_Message):
    folder: bytes
    task: str
    max_files: int
    max_bytes: int


class FileRequest(_Message):
    path: bytes
    mode: Literal["read", "append", "replace"]
    keep_since_ns: int = 0  # "replace" appends to a file that has been written since


class OpenFiles(_Message):
    folder: bytes
    files: list[FileRequest]
    umask: int | None = None


class StreamFiles(_Message):
    """Files in place of a task's streams. Its first process opens them, as this user, before it takes its place."""

    user: Credentials | None
    streams: tuple[int, ...]  # 0, 1 or 2 for each file
    command: OpenFiles


class OpenedFile(_Message):
    """As it stood before the task wrote to it."""

    path: bytes
    device: int
    inode: int
    size: int
    is_regular: bool


class Start(_Message):
    """A run that the ledger already has is not started again."""

    run: str
    arguments: list[bytes]  # a program without a slash is looked for on the environment's PATH
    environment: dict[bytes, bytes]
    folder: bytes
    place: Place
    logs: LogFiles | None = None
    files: StreamFiles | None = None
    make_executable: bool = False
    sandboxed: bool = False  # signals are for the process inside
    stops_all: bool = False  # the stop signal is for every process, and not only the first
    oom_score_adj: int = 0


class SendSignal(_Message):
    run: str
    number: int


class StopRun(_Message):
    """Signal, and kill after the timeout. Only the first counts, since an agent that has restarted says it again."""

    run: str
    number: int
    timeout_seconds: float


class Forget(_Message):
    """The agent has stored how these runs ended."""

    runs: list[str]


class StartHelper(_Message):
    """Comes with a socket, on which a child of the shim answers each `FileCommand` as this user."""

    user: Credentials | None


class MeasureFile(_Message):
    """Where what was written from `start` on ends, if the path still leads to that inode."""

    path: bytes
    inode: int
    start: int


class FileAnswer(_Message):
    """To `OpenFiles` it comes with the files' descriptors, unless there is a failure."""

    failure: str = ""
    end: int = 0
    checksum: int = 0


class ChildNews(_Message):
    """From a task's first process, until it has become the task's program."""

    files: dict[int, OpenedFile] = {}
    failure: str = ""


class RunRecord(_Message):
    """All that is known of one run. It holds neither arguments nor environment."""

    run: str
    mark: int  # see `family`
    logs: LogFiles | None = None
    sandboxed: bool = False
    stops_all: bool = False
    cgroups: tuple[str, ...] = ()
    fifos: dict[int, str] = {}  # by stream
    files: dict[int, OpenedFile] = {}  # by stream
    pid: int = 0
    ticks: int = 0  # that process's start time
    started_ns: int = 0
    failure: str = ""  # why it did not start
    is_transient: bool = False
    ended_ns: int = 0
    status: int | None = None  # its wait status, unless nobody could learn that
    peak_bytes: int = 0  # of its largest process
    cpu_ns: int = 0
    is_over: bool = False  # no process is left, and its output has been copied
    is_foreign: bool = False  # the ledger is a copy, and the run belongs to the original's shim


class Greeting(_Message):
    """The first message to each agent, and with no records the first entry of a ledger."""

    pid: int
    ticks: int
    boot_id: str
    records: list[RunRecord] = []


Command = Start | SendSignal | StopRun | Forget | StartHelper
FileCommand = OpenFiles | MeasureFile
News = Greeting | RunRecord

_encode = msgspec.msgpack.Encoder().encode


def frame(message: _Message) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(_HEADER_BYTES) + body


def take_frames(data: bytearray) -> Iterator[bytearray]:
    """Remove each whole frame from the front of `data`."""
    while len(data) >= (end := _HEADER_BYTES + int.from_bytes(data[:_HEADER_BYTES])):
        body = data[_HEADER_BYTES:end]
        del data[:end]
        yield body


class Channel(Generic[T]):
    """Messages and descriptors over a Unix socket. Nothing blocks, and `OSError` means that the other end has gone."""

    def __init__(self, connection: socket.socket, decoder: msgspec.msgpack.Decoder[T]) -> None:
        connection.setblocking(False)
        self._socket, self._decode = connection, decoder.decode
        self._inbox = bytearray()
        self._received: deque[int] = deque()
        self._outbox: deque[tuple[bytearray, list[int]]] = deque()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: _Message, descriptors: Sequence[int] = ()) -> None:
        """Queue a message for `flush`. The descriptors stay the caller's."""
        if descriptors or not self._outbox:
            self._outbox.append((bytearray(), [os.dup(each) for each in descriptors]))
        self._outbox[-1][0].extend(frame(message))

    def flush(self) -> bool:
        """Returns whether all has been sent."""
        while self._outbox:
            data, descriptors = self._outbox[0]
            try:
                sent = socket.send_fds(self._socket, [data], descriptors) if descriptors else self._socket.send(data)
            except BlockingIOError:
                return False
            while descriptors:
                os.close(descriptors.pop())
            del data[:sent]
            if not data:
                self._outbox.popleft()
        return True

    def receive(self) -> list[T]:
        try:
            data, descriptors, flags, _ = socket.recv_fds(self._socket, _READ_BYTES, _MOST_DESCRIPTORS)
        except BlockingIOError:
            return []
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self._received += descriptors
        if not data or flags & int(socket.MSG_CTRUNC):
            raise ConnectionResetError("The connection has ended.")
        self._inbox += data
        return [self._decode(body) for body in take_frames(self._inbox)]

    def take_descriptors(self, count: int) -> list[int]:
        """Those of the next message that has any."""
        return [self._received.popleft() for _ in range(count)]

    def close(self) -> None:
        self._socket.close()
        for descriptor in (*self._received, *(each for _, unsent in self._outbox for each in unsent)):
            os.close(descriptor)
        self._received.clear()
        self._outbox.clear()
