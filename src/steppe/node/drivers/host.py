"""Starting a host task: as its submitter, in their folder and environment, and within its limits."""

import os
import pwd
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache
from pathlib import Path

from steppe.drivers.host import HostSettings
from steppe.model.errors import Invalid
from steppe.node.drivers.base import DriverHealth, Exit, Launch, StartFailure, TaskHandle
from steppe.node.drivers.limits import Limiter
from steppe.node.drivers.process import ProcessDriver, place_of, start_of
from steppe.node.process.commands import ExecSession, run_locally
from steppe.node.process.runs import ProcessRun
from steppe.node.process.shim import ShimClient
from steppe.node.process.users import UnixUser, find_account
from steppe.node.shim.protocol import Place

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class HostDriver(ProcessDriver):
    def __init__(self, settings: HostSettings, data_folder: Path, shim: ShimClient) -> None:
        super().__init__(settings, data_folder, shim)
        self._limiter = Limiter(shim, settings.pids_limit, is_isolated=False)

    async def examine(self) -> DriverHealth:
        return self._limiter.health

    async def start(self, launch: Launch) -> TaskHandle:
        account = _account(launch)
        try:
            cgroups = self._limiter.create(launch)
        except OSError as error:
            raise StartFailure(f"Cannot set the task's limits: {error}", transient=True) from None
        arguments = [launch.config["command"], *launch.config.get("args", ())]
        start = start_of(launch, arguments, _environment(launch, account), "/", _place(launch, account, cgroups))
        start.stops_all = True
        return await self._spawn(launch, start)

    def execute(
        self, run: ProcessRun, launch: Launch, command: Sequence[str], *, tty: bool
    ) -> AbstractAsyncContextManager[ExecSession]:
        account = _account(launch)
        place = _place(launch, account, self._limiter.recorded(launch.run_folder))
        return run_locally(command, _environment(launch, account), "/", place, tty=tty)

    async def confine(self, run_folders: Collection[Path], cores: Sequence[int]) -> Collection[Path]:
        return await super().confine([each for each in run_folders if not self._limiter.confine(each, cores)], cores)

    async def conclude(self, run_folder: Path, exit: Exit) -> Exit:
        return await self._limiter.conclude(run_folder, exit)


def _account(launch: Launch) -> UnixUser | None:
    if not (user := launch.allocation.job.unix_user):
        raise Invalid("A host task runs as its submitter, and this job has no Unix user. Submit it again.")
    return find_account(user)


def _place(launch: Launch, account: UnixUser | None, cgroups: Sequence[str]) -> Place:
    place = place_of(launch, account, cgroups)
    place.folder, place.umask = os.fsencode(launch.working_folder), launch.umask
    return place


def _environment(launch: Launch, account: UnixUser | None) -> dict[str, str]:
    name, home = (account.name, account.home) if account else _own_login(launch)
    login = {"PATH": _PATH, "HOME": home, "USER": name, "LOGNAME": name}
    fixed = {"PWD": launch.working_folder, "CUDA_VISIBLE_DEVICES": ",".join(launch.gpus)}
    return login | launch.environment | fixed


def _own_login(launch: Launch) -> tuple[str, str]:
    return launch.allocation.job.unix_user, _own_home()


@cache
def _own_home() -> str:
    return pwd.getpwuid(os.geteuid()).pw_dir
