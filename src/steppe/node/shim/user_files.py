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

from steppe.node.shim.opening import CannotOpen, cannot, open_all, open_file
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
from steppe.node.shim.spawning import become_user, keep_only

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
                connection.sendall(frame(FileAnswer(cannot(b"become the user", error))))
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
    for command in _commands(connection):
        opened: list[int] = []
        answer = FileAnswer()
        try:
            if isinstance(command, OpenFiles):
                opened = open_all(command)
            else:
                answer = _measure(command)
        except CannotOpen as error:
            answer = FileAnswer(str(error))
        socket.send_fds(connection, [frame(answer)], opened)
        for descriptor in opened:
            os.close(descriptor)


def _measure(command: MeasureFile) -> FileAnswer:
    try:
        descriptor = open_file(FileRequest(command.path, "read"))
        try:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode) or found.st_ino != command.inode:
                return FileAnswer(f"{os.fsdecode(command.path)!r} has been replaced.")
            end = max(found.st_size, command.start)
            return FileAnswer(end=end, checksum=checksum_of(descriptor, command.start, end))
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        return FileAnswer(cannot(b"read " + command.path, error))
