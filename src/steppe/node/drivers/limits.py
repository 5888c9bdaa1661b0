"""A run's cgroups, from its start until its exit has been explained."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from steppe.model.base import SECOND
from steppe.node.drivers.base import DriverHealth, Exit, Launch
from steppe.node.drivers.exec import cgroups
from steppe.node.host.gpus import withheld_files
from steppe.node.process.runs import run_name
from steppe.node.process.shim import ShimClient

_LEVEL_1_RECORD = "cgroups"  # in the run's folder


class Limiter:
    def __init__(self, shim: ShimClient, pids_limit: int, *, is_isolated: bool) -> None:
        self._cgroups, self._shim, self._pids_limit = cgroups.Cgroups(), shim, pids_limit
        # By the first prefix, a server on this machine knows a sandbox, which does not count as its user.
        self._prefix = "steppe" if is_isolated else "steppe-host"

    @property
    def health(self) -> DriverHealth:
        """A driver runs tasks even where limits are lacking, and says so."""
        return DriverHealth(True, self._cgroups.missing, {"limits": ",".join(self._cgroups.enforced) or "none"})

    def create(self, launch: Launch) -> list[str]:
        """Raises `OSError`."""
        name, withheld = self._name(launch.run_folder), withheld_files(launch.gpus)
        folders = self._cgroups.create(name, launch.limits, self._pids_limit, withheld)
        if problem := self._cgroups.missing:
            launch.note(problem)
        return folders

    def recorded(self, run_folder: Path) -> Sequence[str]:
        """The shim's record comes first, since the agent that made them may have been in another cgroup."""
        if record := self._shim.records.get(run_name(run_folder)):
            return record.cgroups
        with contextlib.suppress(FileNotFoundError):
            return [os.fsdecode(line) for line in (run_folder / _LEVEL_1_RECORD).read_bytes().splitlines()]
        return self._cgroups.find(self._name(run_folder))

    def confine(self, run_folder: Path, cores: Sequence[int]) -> bool:
        return cgroups.confine(self.recorded(run_folder), cores)

    async def conclude(self, run_folder: Path, exit: Exit) -> Exit:
        folders = self.recorded(run_folder)
        if not exit.succeeded and cgroups.killed_for_memory(folders):
            exit = replace(exit, out_of_memory=True)
        peak_bytes, cpu_seconds = cgroups.usage(folders)
        exit = replace(exit, cpu_ns=max(exit.cpu_ns, round(cpu_seconds * SECOND)))
        if peak_bytes:  # which counts cached files too, while the run's own figure is that of one process
            needed_bytes = max(peak_bytes - cgroups.cached_bytes(folders), min(exit.peak_bytes, peak_bytes))
            exit = replace(exit, peak_bytes=needed_bytes, is_accounted=bool(cpu_seconds))
        for _ in range(100):  # the last of the task's processes may still be on its way out
            if not (folders := cgroups.remove(folders)):
                break
            await asyncio.sleep(0.01)
        return exit

    def _name(self, run_folder: Path) -> str:
        allocation_id, run = run_folder.parts[-2:]
        return f"{self._prefix}-{allocation_id}-{hashlib.sha256(run.encode()).hexdigest()[:8]}"
