"""Starting a task's first process."""

import _signal  # type: ignore[import-not-found]  # `signal` without its conversions to enums
import contextlib
import ctypes
import os
import signal
import sys
import warnings  # noqa: F401 (`execvpe` imports it, by then as a user who may be unable to)
from collections.abc import Sequence
from typing import NoReturn

from steppe.node.shim.opening import CannotOpen, cannot, describe, open_all
from steppe.node.shim.protocol import ChildNews, Credentials, Place, Start, StreamFiles, frame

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


def needs_fork(start: Start) -> bool:
    has_steps = start.place != _NOWHERE or start.files or start.make_executable or start.oom_score_adj
    return bool(has_steps) or start.arguments[0][:1] != b"/"


def spawn(start: Start, streams: Sequence[int]) -> tuple[int, int | None]:
    """Start a task. Returns its process and, unless that has started, a pipe of its `ChildNews`."""
    if not needs_fork(start):
        with contextlib.suppress(NotImplementedError):  # a Python built for an old C library, as conda's is
            return _spawn_plainly(start, streams), None
    news, news_writable = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            become_task(start, streams, news_writable)
    except OSError:
        os.close(news)
        raise
    finally:
        os.close(news_writable)
    return pid, news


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
    doing = b"enter " + start.folder
    actions = [(os.POSIX_SPAWN_DUP2, descriptor, target) for target, descriptor in enumerate(streams)]
    try:
        os.chdir(start.folder)
        doing = b"run " + start.arguments[0]
        return os.posix_spawn(
            start.arguments[0], start.arguments, start.environment, file_actions=actions, setsid=True, setsigmask=()
        )
    except BlockingIOError:
        raise  # the machine is short of processes, which may pass
    except (OSError, ValueError) as error:
        raise CannotStart(cannot(doing, error)) from None
    finally:
        os.chdir("/")


def become_task(start: Start, streams: Sequence[int], news: int, highest: int = 0) -> NoReturn:
    """Each page that the child touches is copied first, which is most of a start's cost, so it does little."""
    doing, program = b"set the task's streams", start.arguments[0]
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        news = keep_only(news, highest)
        _signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if start.oom_score_adj and sys.platform == "linux":
            doing = b"set oom_score_adj"
            _write("/proc/self/oom_score_adj", b"%d" % start.oom_score_adj)
        if start.files:
            doing = b"open the task's files as their user"
            _redirect(start.files, news)
        doing = b"enter " + start.folder
        os.chdir(start.folder)
        doing = b"take the task's limits, network and user"
        take_place(start.place)
        if start.place.folder:
            doing = b"enter " + start.place.folder
            os.chdir(start.place.folder)
        doing = b"run " + program
        if start.make_executable:
            os.chmod(program, os.stat(program).st_mode | 0o111)
        (os.execve if b"/" in program else os.execvpe)(program, start.arguments, start.environment)
    except Exception as error:
        os.write(news, frame(ChildNews(failure=str(error) if isinstance(error, CannotOpen) else cannot(doing, error))))
    finally:
        os._exit(127)


def _redirect(files: StreamFiles, news: int) -> None:
    """Root lends the user only its effective ids, so it can take them back, and the user cannot reach the process."""
    own = (os.geteuid(), os.getegid(), tuple(os.getgroups())) if files.user else None
    if files.user:
        _act_as(files.user)
    opened = open_all(files.command)
    if own:
        os.seteuid(own[0])
        _act_as(own)
    found = {}
    for stream, file, descriptor in zip(files.streams, files.command.files, opened, strict=True):
        found[stream] = describe(file, descriptor)
        os.dup2(descriptor, stream)
    _signal.signal(signal.SIGPIPE, _signal.SIG_IGN)  # a shim that has died meanwhile must not take the task with it
    with contextlib.suppress(ConnectionError):
        os.write(news, frame(ChildNews(found)))
    _signal.signal(signal.SIGPIPE, _signal.SIG_DFL)


def _act_as(user: Credentials) -> None:
    uid, gid, groups = user
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)


def keep_only(descriptor: int, highest: int = 0) -> int:
    """A child that hangs must not hold the shim's lock, and a user must not reach its files through /proc.

    `highest` is its last open descriptor, if that is known.
    """
    os.set_inheritable(os.dup2(descriptor, _KEPT), False)
    os.closerange(_KEPT + 1, (highest or max(map(int, os.listdir(_DESCRIPTORS)))) + 1)
    return _KEPT


def become_user(user: Credentials | None) -> None:
    if user:
        uid, gid, groups = user
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)


def _write(path: str, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, data)
    finally:
        os.close(descriptor)
