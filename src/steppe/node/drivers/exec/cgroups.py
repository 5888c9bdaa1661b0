"""Limits on a run's processes, in cgroups of either version.

They are made in the tasks' slice where systemd gives one, and otherwise below the agent's own cgroup.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import psutil

from steppe.node.drivers.base import Limits
from steppe.node.host import systemd
from steppe.node.host.device_filter import deny_devices
from steppe.node.shim import family

_WORDS = {"memory": "memory", "cpu": "CPU", "cpuset": "cores", "pids": "processes"}
CONTROLLERS = tuple(_WORDS)
LEAF = "agent"  # in version 2 a cgroup has either processes or children with limits, so the agent moves down
_OPTIONAL = ("memory.swap.max", "memory.memsw.limit_in_bytes", "memory.swappiness", "memory.soft_limit_in_bytes")
_OWN_PROCESS = Path("/proc/self")
_SHELTER = "shim"
_MEBIBYTE = 1024 * 1024


class Cgroups:
    """Making one may block, to start the slice. The agent's own cgroup is only read until a task needs a limit."""

    def __init__(self, proc: Path = _OWN_PROCESS) -> None:
        self._parents: dict[str, Path] = {}  # by controller
        self._unified: Path | None = None
        self._labelling: Path | None = None  # in version 2, with or without controllers
        self._slice = systemd.tasks_slice() if proc == _OWN_PROCESS else None
        if self._slice:
            self._unified = self._labelling = self._slice
            on = _read(self._slice / "cgroup.subtree_control").split()
            self._parents = {name: self._slice for name in CONTROLLERS if name in on}
            return
        own = {names: path for _, names, path in (line.split(":", 2) for line in _read(proc / "cgroup").splitlines())}
        for line in _read(proc / "mountinfo").splitlines():
            fields, _, rest = line.partition(" - ")
            (root, mount), (kind, *_, options) = fields.split()[3:5], rest.split()
            for names, path in own.items():
                ours = set(names.split(",")) <= set(options.split(",")) if kind == "cgroup" else not names
                if kind in ("cgroup", "cgroup2") and ours and Path(path).is_relative_to(root):
                    self._consider(Path(mount, Path(path).relative_to(root)), names)

    @property
    def enforced(self) -> list[str]:
        return [name for name in CONTROLLERS if name in self._parents]

    @property
    def missing(self) -> str:
        """The limits that cannot be enforced, and the remedy; empty if all can be."""
        words = [word for name, word in _WORDS.items() if name not in self._parents]
        return f"This node cannot enforce limits on {', '.join(words)}. {systemd.remedy_for_limits()}" if words else ""

    def create(self, name: str, limits: Limits, pids: int, withheld: Collection[Path] = ()) -> list[str]:
        """The folders that a process must join. Only root can have device files `withheld`. Raises `OSError`."""
        self._delegate()
        folders: list[str] = []  # as text, since paths cost more than the kernel's work here

        def make(parent: Path) -> str:
            if (folder := f"{parent}/{name}") not in folders:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder)
                folders.append(folder)
            return folder

        try:
            for controller in self.enforced:
                if controller == "pids" and not pids and self._parents[controller] != self._unified:
                    continue  # a folder of its own, which would limit nothing
                folder = make(parent := self._parents[controller])
                for file, value in _files(controller, limits, pids, parent, unified=parent == self._unified).items():
                    _write(f"{folder}/{file}", value, is_optional=file in _OPTIONAL)
            devices = [] if os.geteuid() else _device_numbers(withheld)
            if devices and "devices" in self._parents:
                for major, minor in devices:
                    _write(f"{make(self._parents['devices'])}/devices.deny", f"c {major}:{minor} rwm")
            elif devices and self._labelling:
                deny_devices(Path(make(self._labelling)), devices)
        except OSError:
            remove(folders)
            raise
        # A socket carries its version 2 cgroup, by which a server on this machine knows it for a sandbox's.
        if self._labelling:
            with contextlib.suppress(OSError):
                make(self._labelling)
        return folders

    def find(self, name: str) -> list[str]:
        """The folders that `create` has made under this name."""
        parents = dict.fromkeys(filter(None, (*self._parents.values(), self._labelling)))
        return [str(parent / name) for parent in parents if (parent / name).is_dir()]

    def shelter(self, pid: int) -> None:
        """Move a process that must outlive the agent out of the agent's unit, if there is a slice."""
        if self._slice:
            with contextlib.suppress(OSError):
                (self._slice / _SHELTER).mkdir(exist_ok=True)
                (self._slice / _SHELTER / "cgroup.procs").write_text(str(pid))

    def _consider(self, folder: Path, names: str) -> None:
        if not names and folder.name == LEAF:
            folder = folder.parent
        if not os.access(folder, os.W_OK):
            return
        available = (names.replace(",", " ") or _read(folder / "cgroup.controllers")).split()
        if not names and not _can_be_emptied(folder):
            return
        if not names and os.access(folder / "cgroup.procs", os.W_OK):
            self._labelling = folder
        for controller in set(available) & {*CONTROLLERS, "devices"}:
            self._parents[controller] = folder
            self._unified = self._unified if names else folder

    def _delegate(self) -> None:
        if self._slice:
            systemd.tasks_slice()  # in case somebody has stopped it
        if self._slice or (parent := self._unified) is None:
            return
        wanted = {name for name, folder in self._parents.items() if folder == parent}
        if missing := wanted - set(_read(parent / "cgroup.subtree_control").split()):
            if not _is_top(parent):
                (parent / LEAF).mkdir(exist_ok=True)
                for pid in _read(parent / "cgroup.procs").split():
                    with contextlib.suppress(ProcessLookupError):
                        (parent / LEAF / "cgroup.procs").write_text(pid)
            (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in sorted(missing)))


def _files(controller: str, limits: Limits, pids: int, parent: Path, *, unified: bool) -> dict[str, object]:
    reserved, most = limits.memory_mb * _MEBIBYTE, limits.memory_max_mb * _MEBIBYTE
    match controller:
        case "memory" if unified:
            return {
                "memory.max": most or "max",
                "memory.low": 0 if most == reserved else reserved,
                "memory.swap.max": 0,
            }
        case "memory":
            hard = dict.fromkeys(("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"), most or -1)
            return {**hard, "memory.soft_limit_in_bytes": reserved, "memory.swappiness": 0}
        case "cpu":
            return {"cpu.weight": cpu_weight(limits.cpu_mhz)} if unified else {"cpu.shares": cpu_shares(limits.cpu_mhz)}
        case "cpuset":  # even with all cores, so that the task can be kept off those that are reserved later
            memory_nodes = {} if unified else {"cpuset.mems": _read(f"{parent}/cpuset.mems").strip()}
            return {
                "cpuset.cpus": core_list(limits.cores or limits.shared_cores or os.sched_getaffinity(0)),
                **memory_nodes,
            }
        case "pids":
            return {"pids.max": pids or "max"}
    return {}


def cpu_shares(cpu_mhz: int) -> int:
    return min(max(cpu_mhz, 2), 262_144)


def cpu_weight(cpu_mhz: int) -> int:
    return 1 + (cpu_shares(cpu_mhz) - 2) * 9999 // 262_142


def core_list(cores: Iterable[int]) -> str:
    return ",".join(map(str, sorted(cores)))


def has_cpuset(folders: Iterable[str]) -> bool:
    return any(_present(folders, "cpuset.cpus"))


def confine(folders: Sequence[str], cores: Sequence[int]) -> bool:
    """Change the cores of a run that has begun. Returns whether its cgroups govern those."""
    files = list(_present(folders, "cpuset.cpus"))
    for file in files:
        _write(file, core_list(cores), is_optional=True)  # the run may have just ended
    return bool(files)


def usage(folders: Sequence[str]) -> tuple[int, float]:
    """A run's peak memory in bytes, cached files included, and its CPU seconds. Each is 0 if the kernel cannot tell."""
    seconds = _counter(folders[::-1], "cpu.stat", "usage_usec ") / 1e6 or _counter(folders, "cpuacct.usage") / 1e9
    return _counter(folders, "memory.peak") or _counter(folders, "memory.max_usage_in_bytes"), seconds


def cached_bytes(folders: Iterable[str]) -> int:
    """Of files that a run has read or written. The kernel drops those when it needs the room."""
    text = next(map(_read, _present(folders, "memory.stat")), "")
    return (_count(text, "file ") or _count(text, "cache ")) - _count(text, "shmem ")


def killed_for_memory(folders: Sequence[str]) -> bool:
    return any(_counter(folders, file, "oom_kill ") for file in ("memory.events", "memory.oom_control"))


def remove(folders: Iterable[str]) -> list[str]:
    """Remove cgroups, and return those that still have a process in them."""
    busy = []
    for folder in folders:
        try:
            os.rmdir(folder)
        except FileNotFoundError:
            pass
        except OSError:
            busy.append(folder)
    return busy


def _present(folders: Iterable[str], file: str) -> Iterator[str]:
    return (path for folder in folders if os.access(path := f"{folder}/{file}", os.F_OK))


def _counter(folders: Iterable[str], file: str, label: str = "") -> int:
    """From the first of the folders that has it."""
    return next(filter(None, (_count(_read(path), label) for path in _present(folders, file))), 0)


def _count(text: str, label: str) -> int:
    """The number after the label that starts a line; 0 if no line has it."""
    return int(f"\n{text}".partition(f"\n{label}")[2].partition("\n")[0] or 0)


def _write(path: str, value: object, *, is_optional: bool = False) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        try:
            os.write(descriptor, str(value).encode())
        finally:
            os.close(descriptor)
    except OSError:
        if not is_optional:
            raise


def _device_numbers(files: Iterable[Path]) -> list[tuple[int, int]]:
    numbers = (file.stat().st_rdev for file in files if file.is_char_device())
    return [(os.major(each), os.minor(each)) for each in numbers]


def _is_top(folder: Path) -> bool:
    """The machine's root cgroup may have both processes and children."""
    return not (folder / "cgroup.type").exists()


def _can_be_emptied(folder: Path) -> bool:
    """The agent moves only itself and what it has started."""
    if _is_top(folder):
        return True
    ours = {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
    return set(map(int, _read(folder / "cgroup.procs").split())) <= ours


def _read(path: Path | str) -> str:
    return family.read(str(path)).decode(errors="replace")
