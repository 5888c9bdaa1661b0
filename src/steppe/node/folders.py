"""An allocation's folder: its layout, and the only way in for those who read it from outside."""

import contextlib
import errno
import os
import shutil
import stat
from pathlib import Path, PurePosixPath

import msgspec

from steppe.model.errors import Forbidden, Invalid, NotFound
from steppe.model.group import Group
from steppe.model.task import Task
from steppe.node.accounts import find_account

SHARED = "alloc"
LOGS = f"{SHARED}/logs"


def check_name(name: str) -> None:
    if name in ("", ".", "..", SHARED) or "/" in name or "\0" in name:
        raise Invalid(f'"{name}" cannot be the name of a folder. Choose another, without slashes.')


class AllocationFolder(msgspec.Struct, frozen=True):
    root: Path  # absolute, and free of links

    @property
    def shared(self) -> Path:
        return self.root / SHARED

    @property
    def logs(self) -> Path:
        return self.root / LOGS

    def task(self, name: str) -> Path:
        return self.root / name

    def build(self, group: Group, payload: bytes) -> None:
        """Call this only before any task has run: afterwards a task could have swapped a folder for a link."""
        _make(self.root, 0o755)
        # Tasks of different users share these. The sticky bit keeps them from replacing the logs.
        for folder, mode in (("", 0o1777), ("logs", 0o1777), ("data", 0o777), ("tmp", 0o777)):
            _make(self.shared / folder, mode)
        for task in group.tasks:
            check_name(task.name)
            self._build_task(task, payload)

    def _build_task(self, task: Task, payload: bytes) -> None:
        home = self.task(task.name)
        for folder, mode in (("", 0o755), ("local", 0o755), ("secrets", 0o700), ("tmp", 0o1777)):
            _make(home / folder, mode)
        if task.payload_file and payload:
            target = Path(os.path.normpath(home / "local" / task.payload_file.lstrip("/")))
            if home not in target.parents:
                raise Invalid(f'The dispatch_payload file "{task.payload_file}" is outside the task\'s folder.')
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                file.write(payload)
                file.flush()
                os.fsync(file.fileno())
        if account := find_account(task.user):
            for path in (home, *home.rglob("*")):
                os.chown(path, account.uid, account.gid)

    def open(self, path: str) -> int:
        """A descriptor for a file or folder in here that is not a secret, wherever `..` and links lead."""
        if "\0" in path:
            raise Invalid("A path cannot hold a NUL character.")
        resolved = Path(os.path.realpath(self.root / path.lstrip("/")))
        if not resolved.is_relative_to(self.root):
            raise Forbidden(f'"{path}" leads outside the allocation\'s folder.')
        parts = resolved.relative_to(self.root).parts
        if len(parts) > 1 and parts[0] != SHARED and parts[1].casefold() == "secrets":
            raise Forbidden(f"Reading secret file prohibited: {PurePosixPath(*parts)}")
        try:
            return _open_without_links(self.root, parts)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f'"{path}": no such file or directory in this allocation.') from None
        except OSError as error:
            kind = Forbidden if error.errno in (errno.EACCES, errno.EPERM) else Invalid
            raise kind(f'Cannot open "{path}": {error.strerror}.') from None


def _make(folder: Path, mode: int) -> None:
    folder.mkdir(exist_ok=True)
    folder.chmod(mode)


def _open_without_links(root: Path, parts: tuple[str, ...]) -> int:
    """A step at a time, so that a link made after the path was checked is refused rather than followed."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for part in parts:
        parent = descriptor
        try:
            descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor


def remove_tree(root: Path) -> None:
    """Also where a task has left folders read-only, as Go's module cache does."""
    try:
        shutil.rmtree(root)
    except FileNotFoundError:
        pass
    except PermissionError:
        for parent, names, _ in os.walk(root):
            for folder in (Path(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not folder.is_symlink():
                        folder.chmod(stat.S_IRWXU)
        shutil.rmtree(root)
