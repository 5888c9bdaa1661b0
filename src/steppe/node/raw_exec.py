"""The raw_exec driver: a task is a process on the host, with no isolation and no limits."""

import asyncio
import fnmatch
import os
import shutil
import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from steppe.model.base import SECOND
from steppe.model.errors import Invalid, did_you_mean
from steppe.node.accounts import Account, find_account
from steppe.node.commands import Command, run_locally
from steppe.node.driver import Exit, Launch, Reading, Run, StartFailure
from steppe.node.processes import measure_descendants
from steppe.node.supervised import Supervisor

if TYPE_CHECKING:
    from steppe.node.supervisor import Spec

_MEBIBYTE = 1024 * 1024


class _Config(msgspec.Struct, frozen=True):
    command: Annotated[str, msgspec.Meta(min_length=1)]
    args: tuple[str | bool | int | float, ...] = ()
    work_dir: str = ""
    denied_envvars: tuple[str, ...] = ()
    oom_score_adj: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0


class RawExec:
    def __init__(self) -> None:
        self._supervisors: dict[Path, Supervisor] = {}

    async def start(self, launch: Launch) -> Run:
        spec = _spec(launch)
        try:
            supervisor = Supervisor.spawn(launch.run_folder, launch.folder.task(launch.task.name), spec)
        except OSError as error:
            raise StartFailure(f"Cannot start the task's supervisor: {error}", transient=True) from None
        return self._hold(launch.run_folder, supervisor)

    async def recover(self, run_folder: Path, task_folder: Path, *, may_have_run: bool, rebooted: bool) -> Run | None:
        supervisor = Supervisor(run_folder, task_folder, rebooted=rebooted)
        # A claim is not flushed to disk, so its absence proves nothing after a reboot.
        if supervisor.alive or supervisor.claimed or may_have_run or rebooted:
            return self._hold(run_folder, supervisor)
        return None

    async def measure(self) -> dict[Path, Reading]:
        pids = {folder: pid for folder, supervisor in self._supervisors.items() if (pid := supervisor.pid)}
        return await asyncio.to_thread(measure_descendants, pids) if pids else {}

    def _hold(self, run_folder: Path, supervisor: Supervisor) -> Run:
        self._supervisors[run_folder] = supervisor
        return _HostRun(supervisor, lambda: self._supervisors.pop(run_folder, None))


class _HostRun:
    def __init__(self, supervisor: Supervisor, released: Callable[[], object]) -> None:
        self._supervisor = supervisor
        self._released = released
        self._stopping = False

    @property
    def alive(self) -> bool:
        return self._supervisor.alive

    async def started(self) -> int | None:
        return await self._supervisor.started()

    async def ended(self) -> Exit:
        return await self._supervisor.ended()

    def signal(self, number: int) -> None:
        self._supervisor.tell(f"signal {number}")

    def stop(self, number: int | None, timeout_ns: int) -> None:
        if not self._stopping:
            self._supervisor.tell(f"stop {number or signal.SIGINT.value} {timeout_ns / SECOND}")
            self._stopping = True

    def execute(self, launch: Launch, command: Sequence[str], *, tty: bool) -> AbstractAsyncContextManager[Command]:
        config, account = _read_config(launch.config), find_account(launch.task.user)
        self._supervisor.expect_guests()
        environment = _environment(launch, config, account)
        return run_locally(command, environment, _working_folder(launch, config), account, tty=tty)

    def release(self) -> None:
        self._supervisor.release()
        self._released()


def _read_config(config: dict[str, Any]) -> _Config:
    known = _Config.__struct_fields__
    for key in config:
        if key not in known:
            hint = did_you_mean(key, known) or f" It takes {', '.join(known)}."
            raise Invalid(f'raw_exec has no option "{key}".{hint}')
    try:
        parsed = msgspec.convert(
            {key: value for key, value in config.items() if value is not None}, _Config, strict=False
        )
    except msgspec.ValidationError as error:
        raise Invalid(f"The task's raw_exec config is wrong: {error}.") from None
    if parsed.work_dir and not Path(parsed.work_dir).is_absolute():
        raise Invalid(f'work_dir must be an absolute path, such as "${{NOMAD_TASK_DIR}}", not "{parsed.work_dir}".')
    return parsed


def _working_folder(launch: Launch, config: _Config) -> Path:
    return Path(config.work_dir) if config.work_dir else launch.folder.task(launch.task.name)


def _environment(launch: Launch, config: _Config, account: Account | None) -> dict[str, str]:
    ours = {"PWD": str(_working_folder(launch, config))}
    if account:
        ours |= {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
    environment = launch.environment | {name: value for name, value in ours.items() if name not in launch.task.env}
    return {
        name: value
        for name, value in environment.items()
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in config.denied_envvars)
    }


def _find_program(command: str, task_folder: Path, environment: dict[str, str]) -> Path:
    for candidate in (task_folder / "local" / command, task_folder / command):  # an absolute command stays as it is
        if os.path.isfile(candidate):  # noqa: PTH113 (pathlib raises for a folder that we may not enter)
            return candidate
    if "/" not in command and (found := shutil.which(command, path=environment.get("PATH")) or shutil.which(command)):
        return Path(found).absolute()
    where = "on this node" if command.startswith("/") else "in local/, in the task's folder or on the PATH"
    hint = " Put its arguments in `args`." if " " in command else ""
    raise StartFailure(f'The program "{command}" could not be found {where}.{hint}')


def _spec(launch: Launch) -> "Spec":
    task, config, account = launch.task, _read_config(launch.config), find_account(launch.task.user)
    task_folder = launch.folder.task(task.name)
    environment = _environment(launch, config, account)
    program = _find_program(config.command, task_folder, environment)
    arguments = [str(each).lower() if isinstance(each, bool) else str(each) for each in (program, *config.args)]
    is_the_tasks_own = Path(os.path.realpath(program)).is_relative_to(launch.folder.root)
    logs = (str(launch.folder.logs), task.name, max(task.logs.max_files, 1), max(task.logs.max_file_mb, 1) * _MEBIBYTE)
    return {
        "program": os.fsencode(program),
        "arguments": [os.fsencode(argument) for argument in arguments],
        "environment": {os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
        "folder": os.fsencode(_working_folder(launch, config)),
        "make_executable": is_the_tasks_own and not os.access(program, os.X_OK),
        "user": (account.uid, account.gid, account.groups) if account else None,
        "oom_score_adj": config.oom_score_adj,
        "logs": None if task.logs.disabled else logs,
    }
