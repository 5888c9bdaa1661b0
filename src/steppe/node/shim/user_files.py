"""A child of the shim that opens one user's files for the agent, as that user.

It is a process of its own because a user's file system may hang. It serves until the agent hangs up, since a fork
costs more than all else that a short task needs.
"""

import os
import socket
import stat
import zlib
from collections.abc import Iterator

import msgspec

from steppe.node.shim.protocol import (
    Credentials,
    FileAnswer,
    FileCommand,
    FileRequest,
    MeasureFile,
    OpenFiles,
    frame,
    take_frames,
)
from steppe.node.shim.spawning import become_user, cannot, keep_only

_CHECKED_BYTES = 4096
_READ_BYTES = 64 * 1024
_decoder: msgspec.msgpack.Decoder[FileCommand] = msgspec.msgpack.Decoder(FileCommand)


def start_helper(user: Credentials | None, descriptor: int) -> int:
    """Returns the process that answers on this socket."""
    if pid := os.fork():
        return pid
    try:
        connection = socket.socket(fileno=keep_only(descriptor))
        try:
            become_user(user)
        except (OSError, ValueError) as error:
            for _ in _commands(connection):
                connection.sendall(frame(FileAnswer(cannot("become the user", error))))
        else:
            _serve(connection)
    finally:
        os._exit(0)


def checksum_of(descriptor: int, start: int, end: int) -> int:
    """Of both ends of a span of a file."""
    length = min(end - start, _CHECKED_BYTES)
    return zlib.crc32(os.pread(descriptor, length, start) + os.pread(descriptor, length, end - length))


def _commands(connection: socket.socket) -> Iterator[FileCommand]:
    inbox = bytearray()
    while data := connection.recv(_READ_BYTES):
        inbox += data
        yield from map(_decoder.decode, take_frames(inbox))


def _serve(connection: socket.socket) -> None:
    usual_umask = os.umask(0)
    for command in _commands(connection):
        opened: list[int] = []
        if isinstance(command, OpenFiles):
            os.umask(usual_umask if command.umask is None else command.umask)
            answer = _open_all(command, opened)
        else:
            answer = _measure(command)
        socket.send_fds(connection, [frame(answer)], [] if answer.failure else opened)
        for descriptor in opened:
            os.close(descriptor)


def _open_all(command: OpenFiles, opened: list[int]) -> FileAnswer:
    doing = f"enter {os.fsdecode(command.folder)}"
    try:
        os.chdir(command.folder)
        for file in command.files:
            doing = f"open {os.fsdecode(file.path)}"
            opened.append(_open(file))
            _prepare(opened[-1], file)
    except (OSError, ValueError) as error:
        return FileAnswer(cannot(doing, error))
    finally:
        os.chdir("/")  # or the folder's file system could not be unmounted
    return FileAnswer()


def _open(file: FileRequest) -> int:
    flags = os.O_NONBLOCK | os.O_NOCTTY  # a FIFO would wait for its other end
    if file.mode == "read":
        return os.open(file.path, flags | os.O_RDONLY)
    if not os.path.exists(folder := os.path.dirname(file.path) or b"."):
        os.makedirs(folder, exist_ok=True)
    return os.open(file.path, flags | os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)


def _prepare(descriptor: int, file: FileRequest) -> None:
    if file.mode == "replace":
        found = os.fstat(descriptor)
        if found.st_size and stat.S_ISREG(found.st_mode) and not 0 < file.keep_since_ns <= found.st_mtime_ns:
            os.ftruncate(descriptor, 0)
    os.set_blocking(descriptor, True)


def _measure(command: MeasureFile) -> FileAnswer:
    try:
        descriptor = _open(FileRequest(command.path, "read"))
        try:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode) or found.st_ino != command.inode:
                return FileAnswer(f"{os.fsdecode(command.path)!r} has been replaced.")
            end = max(found.st_size, command.start)
            return FileAnswer(end=end, checksum=checksum_of(descriptor, command.start, end))
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        return FileAnswer(cannot(f"read {os.fsdecode(command.path)}", error))
