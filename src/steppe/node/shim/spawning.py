"""Starting a task's first process."""

import contextlib
import ctypes
import os
import signal
import sys
import warnings  # noqa: F401 (`execvpe` imports it, by then as a user who may be unable to)
from collections.abc import Sequence
from typing import NoReturn

from steppe.node.shim.protocol import Credentials, Place, Start

_PR_SET_CHILD_SUBREAPER = 36
_CLONE_NEWNET = 0x40000000
_KEPT = 3  # the one descriptor that a child keeps besides its streams
_DESCRIPTORS = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
_NOWHERE = Place()

_libc = ctypes.CDLL(None, use_errno=True)


class CannotStart(Exception):
    pass


def become_parent_of_tasks() -> None:
    """Adopt orphans, and shed what tasks must not inherit from the agent."""
    # Whoever means to end the agent, or every Python on the machine, does not mean to end the shim. These are blocked
    # and not ignored, so that a child misses none.
    blocked = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
        with contextlib.suppress(OSError):  # this only undoes an agent's own protection, which may not be allowed
            _write("/proc/self/oom_score_adj", b"0")


def spawn(start: Start, streams: Sequence[int]) -> tuple[int, int | None]:
    """Start a task. Returns its process and, unless that has started, a pipe that closes or says why it cannot."""
    if (
        start.place == _NOWHERE
        and start.arguments[0][:1] == b"/"
        and not (start.make_executable or start.oom_score_adj)
    ):
        with contextlib.suppress(NotImplementedError):  # a Python built for an old C library, as conda's is
            return _spawn_plainly(start, streams), None
    errors, errors_writable = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            _become_task(start, streams, errors_writable)
    except OSError:
        os.close(errors)
        raise
    finally:
        os.close(errors_writable)
    return pid, errors


def take_place(place: Place) -> None:
    """Join a task's cgroups, network, cores and user, in a child that is about to exec."""
    for folder in place.cgroups:
        try:  # version 1 moves a single thread without a lock on the whole machine, which takes milliseconds
            _write(f"{folder}/tasks", b"0")
        except FileNotFoundError:
            _write(f"{folder}/cgroup.procs", b"0")
    if place.cores:
        os.sched_setaffinity(0, place.cores)
    if place.network and _libc.setns(os.open(place.network, os.O_RDONLY), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if place.umask is not None:
        os.umask(place.umask)
    become_user(place.user)


def _spawn_plainly(start: Start, streams: Sequence[int]) -> int:
    """Half the cost of a fork. `posix_spawn` cannot change folder, so the shim steps into the task's for a moment."""
    doing = f"enter {os.fsdecode(start.folder)}"
    actions = [(os.POSIX_SPAWN_DUP2, descriptor, target) for target, descriptor in enumerate(streams)]
    try:
        os.chdir(start.folder)
        doing = f"run {os.fsdecode(start.arguments[0])}"
        return os.posix_spawn(
            start.arguments[0], start.arguments, start.environment, file_actions=actions, setsid=True, setsigmask=()
        )
    except BlockingIOError:
        raise  # the machine is short of processes, which may pass
    except (OSError, ValueError) as error:
        raise CannotStart(cannot(doing, error)) from None
    finally:
        os.chdir("/")


def _become_task(start: Start, streams: Sequence[int], errors: int) -> NoReturn:
    doing, program = "set the task's streams", start.arguments[0]
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        errors = keep_only(errors)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if start.oom_score_adj and sys.platform == "linux":
            doing = "set oom_score_adj"
            _write("/proc/self/oom_score_adj", b"%d" % start.oom_score_adj)
        doing = f"enter {os.fsdecode(start.folder)}"
        os.chdir(start.folder)
        doing = "take the task's limits, network and user"
        take_place(start.place)
        if start.place.folder:
            doing = f"enter {os.fsdecode(start.place.folder)}"
            os.chdir(start.place.folder)
        doing = f"run {os.fsdecode(program)}"
        if start.make_executable:
            os.chmod(program, os.stat(program).st_mode | 0o111)
        os.execvpe(program, start.arguments, start.environment)
    except Exception as error:
        os.write(errors, cannot(doing, error).encode())
    finally:
        os._exit(127)


def keep_only(descriptor: int) -> int:
    """A child that hangs must not hold the shim's lock, and a user must not reach its files through /proc."""
    os.dup2(descriptor, _KEPT, inheritable=False)
    os.closerange(_KEPT + 1, max(map(int, os.listdir(_DESCRIPTORS))) + 1)
    return _KEPT


def become_user(user: Credentials | None) -> None:
    if user:
        uid, gid, groups = user
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)


def cannot(doing: str, error: Exception) -> str:
    return f"Cannot {doing}: {getattr(error, 'strerror', error)}.".encode(errors="replace").decode()


def _write(path: str, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, data)
    finally:
        os.close(descriptor)
