"""Child processes, and what they consume according to Linux's process file system."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.api import BenchError

PROC = Path("/proc")
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


@dataclass
class Usage:
    """Totals since the start, summed over a process tree."""

    cpu_seconds: float = 0.0
    peak_rss_bytes: int = 0
    disk_bytes: int = 0


def read_stat(pid: int) -> list[str]:
    """The fields after the command's name, starting with the state and the parent."""
    return (PROC / str(pid) / "stat").read_text().rpartition(")")[2].split()


def read_counter(pid: int, file: str, name: str) -> int:
    for line in (PROC / str(pid) / file).read_text().splitlines():
        if line.startswith(f"{name}:"):
            return int(line.split()[1])
    return 0


class ProcessTree:
    """A command and its descendants."""

    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        # The driver's own virtual environment must not leak into a `uv run` below it.
        environment = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
        with log.open("ab") as output:
            self._root = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                process_group=0,
            )

    @property
    def pid(self) -> int:
        return self._root.pid

    def require_alive(self, what: str) -> None:
        if (status := self._root.poll()) is not None:
            raise BenchError(f"{what} exited with status {status}")

    def _members(self) -> Iterator[int]:
        """The live descendants, and any orphans still in the command's process group."""
        children: dict[int, list[int]] = {}
        found = set()
        for pid in (int(entry.name) for entry in PROC.iterdir() if entry.name.isdigit()):
            with contextlib.suppress(OSError):
                parent, group = read_stat(pid)[1:3]
                children.setdefault(int(parent), []).append(pid)
                if int(group) == self._root.pid:
                    found.add(pid)
        pending = list(found)
        while pending:
            pid = pending.pop()
            yield pid
            pending += [child for child in children.get(pid, []) if child not in found]

    def usage(self) -> Usage:
        total = Usage()
        if self._root.returncode is not None:
            return total  # killed children may linger as zombies, and must not count
        for pid in self._members():
            with contextlib.suppress(OSError):
                # User and system time, its own and that of children it has waited for.
                total.cpu_seconds += sum(map(int, read_stat(pid)[11:15])) / TICKS_PER_SECOND
                total.peak_rss_bytes += read_counter(pid, "status", "VmHWM") * 1024
                total.disk_bytes += read_counter(pid, "io", "write_bytes")
        return total

    def terminate(self) -> None:
        """Give it the chance to end its tasks and unmount their folders."""
        self._root.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._root.wait(60)

    def kill(self) -> None:
        """Send SIGKILL to the whole tree, and wait until its ports and locks are released."""
        handles = []
        for pid in list(self._members()):
            with contextlib.suppress(ProcessLookupError):
                handles.append(os.pidfd_open(pid))
                signal.pidfd_send_signal(handles[-1], signal.SIGKILL)
        for handle in handles:
            select.select([handle], [], [], 30)
            os.close(handle)
        self._root.wait()
