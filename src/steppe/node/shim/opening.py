"""Opening a user's files, in a process that has become that user and may hang."""

import os
import stat

from steppe.node.shim.protocol import FileRequest, OpenedFile, OpenFiles


class CannotOpen(Exception):
    pass


def open_all(command: OpenFiles) -> list[int]:
    """Raises `CannotOpen`, and then leaves none open."""
    opened: list[int] = []
    doing, usual_umask = b"enter " + command.folder, None if command.umask is None else os.umask(command.umask)
    try:
        os.chdir(command.folder)
        for file in command.files:
            doing = b"open " + file.path
            opened.append(open_file(file))
            _prepare(opened[-1], file)
    except (OSError, ValueError) as error:
        for descriptor in opened:
            os.close(descriptor)
        raise CannotOpen(cannot(doing, error)) from None
    finally:
        os.chdir("/")  # or the folder's file system could not be unmounted
        if usual_umask is not None:
            os.umask(usual_umask)
    return opened


def open_file(file: FileRequest) -> int:
    flags = os.O_NONBLOCK | os.O_NOCTTY  # a FIFO would wait for its other end
    if file.mode == "read":
        return os.open(file.path, flags | os.O_RDONLY)
    flags |= os.O_WRONLY | os.O_APPEND | os.O_CREAT
    try:
        return os.open(file.path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(file.path) or b".", exist_ok=True)
        return os.open(file.path, flags, 0o666)


def describe(file: FileRequest, descriptor: int) -> OpenedFile:
    found = os.fstat(descriptor)
    return OpenedFile(file.path, found.st_dev, found.st_ino, found.st_size, stat.S_ISREG(found.st_mode))


def cannot(doing: bytes, error: Exception) -> str:
    return f"Cannot {os.fsdecode(doing)}: {getattr(error, 'strerror', error)}.".encode(errors="replace").decode()


def _prepare(descriptor: int, file: FileRequest) -> None:
    if file.mode == "replace":
        found = os.fstat(descriptor)
        if found.st_size and stat.S_ISREG(found.st_mode) and not 0 < file.keep_since_ns <= found.st_mtime_ns:
            os.ftruncate(descriptor, 0)
    os.set_blocking(descriptor, True)
