"""Starting a task in its sandbox and its cgroups."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from msgspec.structs import replace

from steppe.drivers.exec import DRIVER, ExecSettings
from steppe.model.errors import Conflict, Invalid
from steppe.node.drivers.base import DriverHealth, Exit, Launch, StartFailure, TaskHandle, capabilities_for
from steppe.node.drivers.exec import sandbox
from steppe.node.drivers.exec.trial import sandbox_problem
from steppe.node.drivers.limits import Limiter
from steppe.node.drivers.process import ProcessDriver, place_of, start_of
from steppe.node.process.commands import ExecSession, run_locally
from steppe.node.process.runs import ProcessRun
from steppe.node.process.shim import ShimClient
from steppe.node.process.users import UnixUser, account_of
from steppe.node.shim.family import sandboxed_process

_ENTERED = ("--mount", "--pid", "--ipc", "--uts", "--root", "--wd")  # what `alloc exec` shares with the task
_KILLED_BY_SIGNAL = range(129, 193)  # as bubblewrap passes that on


class ExecDriver(ProcessDriver):
    def __init__(self, settings: ExecSettings, data_folder: Path, shim: ShimClient) -> None:
        super().__init__(settings, data_folder, shim)
        self._settings, self._data_folder = settings, data_folder
        self._limiter = Limiter(shim, settings.pids_limit, is_isolated=True)
        self._health: DriverHealth | None = None

    async def examine(self) -> DriverHealth:
        if self._health is None or not self._health.healthy:
            self._health = await asyncio.to_thread(self._try_a_sandbox)
        return self._health

    async def start(self, launch: Launch) -> TaskHandle:
        account = self._account(launch)
        try:
            launch.run_folder.mkdir(parents=True)
            program = sandbox.find_program(launch, self._environment(launch, account)["PATH"])
            arguments, environment = self._wrap(launch, account, [program, *launch.config.get("args", ())])
            folders = self._limiter.create(launch)
        except OSError as error:
            raise StartFailure(f"Cannot make the task's sandbox: {error}", transient=True) from None
        start = start_of(launch, arguments, environment, "/", place_of(launch, None, folders))
        start.sandboxed = True
        return await self._spawn(launch, start)

    def execute(
        self, run: ProcessRun, launch: Launch, command: Sequence[str], *, tty: bool
    ) -> AbstractAsyncContextManager[ExecSession]:
        account = self._account(launch)
        if account is None:  # only root may enter a sandbox, so the command gets a new one with the same mounts
            arguments, environment = self._wrap(launch, account, command)
        elif inside := sandboxed_process(run.task_pid):
            environment, late = _defer_libc_variables(self._environment(launch, account))
            enter = [sandbox.tool("nsenter"), f"--target={inside}", *_ENTERED]
            arguments = [*enter, f"--setuid={account.uid}", f"--setgid={account.gid}", "--", *late, *command]
        else:
            raise Conflict(f'Task "{launch.task.name}" is starting or ending. Try again in a moment.')
        place = place_of(launch, None, self._limiter.recorded(launch.run_folder))
        return run_locally(arguments, environment, "/", place, tty=tty)

    async def conclude(self, run_folder: Path, exit: Exit) -> Exit:
        exit = await self._limiter.conclude(run_folder, exit)
        return replace(exit, signal=exit.code - 128) if exit.code in _KILLED_BY_SIGNAL else exit

    async def confine(self, run_folders: Collection[Path], cores: Sequence[int]) -> Collection[Path]:
        return await super().confine([each for each in run_folders if not self._limiter.confine(each, cores)], cores)

    def _try_a_sandbox(self) -> DriverHealth:
        if problem := sandbox_problem():
            return DriverHealth(False, problem)
        return self._limiter.health

    def _account(self, launch: Launch) -> UnixUser | None:
        account, denied = account_of(DRIVER, launch.task.user), self._settings.denied_users
        if account and (account.name in denied or (account.uid == 0 and "root" in denied)):
            raise Invalid(
                f'This node does not run {launch.task.driver} tasks as "{account.name}". Change the task\'s `user`.'
            )
        return account

    def _environment(self, launch: Launch, account: UnixUser | None) -> dict[str, str]:
        user = {"USER": account.name, "LOGNAME": account.name} if account else {}
        return {"PATH": sandbox.PATH, "HOME": "/local"} | user | launch.environment

    def _wrap(
        self, launch: Launch, account: UnixUser | None, command: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        allowed = self._settings.allow_caps
        usual = [name for name in allowed if name == "net_bind_service"] if account else []
        capabilities = capabilities_for(launch.config, usual, allowed)
        if capabilities and account is None:
            raise Invalid("Only an agent that runs as root can give a task capabilities. Remove `cap_add`.")
        environment, late = _defer_libc_variables(self._environment(launch, account))
        ending = sandbox.as_user(account, capabilities) if account else ["--"]
        return [
            sandbox.tool("bwrap"),
            *sandbox.options(launch, self._data_folder),
            *ending,
            *late,
            *command,
        ], environment


def _defer_libc_variables(environment: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Variables that would steer the programs that build the sandbox are set only inside it."""
    late = [f"{name}={value}" for name, value in environment.items() if sandbox.is_trusted_by_libc(name)]
    early = {name: value for name, value in environment.items() if not sandbox.is_trusted_by_libc(name)}
    return early, [sandbox.tool("env"), *late] if late else []
