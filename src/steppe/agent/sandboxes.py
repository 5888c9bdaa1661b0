"""Whether a socket belongs to a container or an `exec` task, which may have any uid and the host's network.

A socket keeps the version 2 cgroup of the process that made it, and a sandbox cannot leave its cgroup, so the cgroup's
name usually decides. Some sandboxes have no such cgroup of their own: the node may not make one, or the machine has
only version 1. While one of those shares the socket's cgroup, a process outside it must be found to hold the socket.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from steppe.agent.sock_diag import SocketOwner

# The cgroups of the exec driver, of Docker and of Podman, under systemd or not. Podman's conmon is no sandbox.
_SANDBOX = re.compile(r"/(steppe-[0-9a-f-]{36}-[0-9a-f]{8}|(?:docker[-/]|libpod-|steppe\.slice/)[0-9a-f]{64})")
# Arguments of the process just outside a task's sandbox: bubblewrap, or the conmon of a Podman that has no cgroups.
_LAUNCHERS = ((b"\0/alloc\0", b"\0/secrets\0"), (b"conmon\0", b"\0steppe-"))
_GONE = (FileNotFoundError, ProcessLookupError)
_MOST_CGROUPS = 4096
_MEMORY_SECONDS = 2.0  # of which processes are in a sandbox, since their ids are reused


class Sandboxes:
    """The agent's own container, if it runs in one, does not count. Methods raise `OSError` if they cannot look."""

    def __init__(self) -> None:
        self._own = set(_SANDBOX.findall(_read("self", "cgroup").decode(errors="replace")))
        self._depth = len(_status("self", "NSpid"))
        mounts = (line.split() for line in _read("self", "mounts").decode(errors="replace").splitlines())
        self._hierarchy = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
        self._cgroups: dict[int, str] = {}  # by id, which is never reused
        self._verdicts: dict[str, dict[str, bool]] = {}  # by cgroup and pid: whether that process is in a sandbox
        self._forget_at = 0.0
        self._searching = threading.Lock()

    def quick_verdict(self, owner: SocketOwner) -> bool | None:
        """None if it takes `verdict`, which is slower, to tell."""
        cgroup = self._cgroups.get(owner.cgroup_id)
        if cgroup is None:
            return None
        if self._is_sandbox(cgroup):
            return True
        known = self._verdicts.get(cgroup, {}) if time.monotonic() < self._forget_at else {}
        return False if known and all(known.get(pid) is False for pid in _members(cgroup)) else None

    def verdict(self, owner: SocketOwner) -> bool:
        """It may read every cgroup's name and many processes' descriptors, so call it in a thread."""
        with self._searching:
            cgroup = self._find_cgroup(owner.cgroup_id)
            if self._is_sandbox(cgroup):
                return True
            if time.monotonic() >= self._forget_at:
                self._verdicts, self._forget_at = {}, time.monotonic() + _MEMORY_SECONDS
            known = self._verdicts.get(cgroup, {})
            members = {pid: known[pid] if pid in known else self._is_inside(pid) for pid in _members(cgroup)}
            self._verdicts[cgroup] = members
            if not any(members.values()):
                return False
            if os.geteuid() not in (0, owner.uid):  # another user's descriptors are hidden from this agent
                return any(_could_own(pid, owner.uid) for pid, is_inside in members.items() if is_inside)
            outside = sorted((pid for pid, is_inside in members.items() if not is_inside), key=int, reverse=True)
            return not any(_holds(pid, owner.inode) and not self._is_inside(pid) for pid in outside)

    def _find_cgroup(self, cgroup_id: int) -> str:
        """Its folder, or "" if the agent cannot see it, which stands for all processes."""
        if cgroup_id not in self._cgroups:
            if len(self._cgroups) > _MOST_CGROUPS:
                self._cgroups = {}
            folders = _folders(self._hierarchy) if self._hierarchy and cgroup_id else ()
            self._cgroups[cgroup_id] = next((path for inode, path in folders if inode == cgroup_id), "")
        return self._cgroups[cgroup_id]

    def _is_sandbox(self, cgroups: str) -> bool:
        return not self._own.issuperset(_SANDBOX.findall(cgroups))

    def _is_inside(self, pid: str) -> bool:
        """This never changes: a sandbox has a PID namespace, and a process is born into its own."""
        if len(_status(pid, "NSpid")) <= self._depth:
            return False
        while pid not in ("", "0"):
            arguments = _read(pid, "cmdline")
            if self._is_sandbox(_read(pid, "cgroup").decode(errors="replace")):
                return True
            if any(all(word in arguments for word in launcher) for launcher in _LAUNCHERS):
                return True
            pid = "".join(_status(pid, "PPid"))
        return pid == ""  # an ancestor ended meanwhile, so there is no telling


def _folders(top: str) -> Iterator[tuple[int, str]]:
    """A cgroup's id is its folder's inode."""
    pending = [(Path(top).stat().st_ino, top)]
    for inode, path in pending:
        yield inode, path
        with contextlib.suppress(FileNotFoundError, PermissionError), os.scandir(path) as entries:
            pending += [(each.inode(), each.path) for each in entries if each.is_dir()]


def _members(cgroup: str) -> list[str]:
    if not cgroup:
        return [each.name for each in Path("/proc").iterdir() if each.name.isdigit()]
    with open(f"{cgroup}/cgroup.procs", "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        return [pid for pid in file.readall().decode().split() if pid != "0"]


def _holds(pid: str, inode: int) -> bool:
    wanted = f"socket:[{inode}]"
    with contextlib.suppress(*_GONE, PermissionError), os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in reversed(list(entries)):  # the newest is likeliest
            with contextlib.suppress(*_GONE):
                if os.readlink(entry.path) == wanted:  # noqa: PTH115 (a Path for each would triple the time)
                    return True
    return False


def _could_own(pid: str, uid: int) -> bool:
    """Whether it may act as that user on the agent's network. Each network namespace has its own /proc/net."""
    with contextlib.suppress(*_GONE, PermissionError):
        is_on_network = Path("/proc", pid, "net/dev").stat().st_ino == Path("/proc/self/net/dev").stat().st_ino
        return is_on_network and not {"0", str(uid)}.isdisjoint(_status(pid, "Uid"))
    return False


def _status(pid: str, field: str) -> list[str]:
    found = re.search(rb"^%b:(.*)$" % field.encode(), _read(pid, "status"), re.MULTILINE)
    return found[1].decode().split() if found else []


def _read(pid: str, name: str) -> bytes:
    with contextlib.suppress(*_GONE, PermissionError):
        return Path("/proc", pid, name).read_bytes()
    return b""
