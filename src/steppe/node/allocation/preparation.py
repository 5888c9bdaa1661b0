"""All that an allocation's tasks need before they start: folders, credentials, artifacts, templates and a network."""

import asyncio
import contextlib
import logging
import os
import posixpath
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from steppe.jobspec.drivers import read_config
from steppe.model.allocation import TaskEvent
from steppe.model.errors import Invalid, Refusal
from steppe.model.node import HostVolume
from steppe.model.task import Task
from steppe.node.allocation import lifecycle
from steppe.node.allocation.context import NodeContext, Runner
from steppe.node.allocation.environment import TaskEnv, scope_of
from steppe.node.allocation.progress import event
from steppe.node.allocation.resolvers import name_server_of_group, name_server_of_task
from steppe.node.allocation.submitter import SCRIPT, write_script
from steppe.node.artifacts.fetching import fetch_artifact
from steppe.node.credentials.keeper import TaskCredentials, has_credentials
from steppe.node.credentials.task_api import has_socket
from steppe.node.drivers.base import Launch, Limits, Mount, StartFailure, signal_number
from steppe.node.storage.disk_migration import import_disk
from steppe.node.storage.folders import SECRETS, AllocationFolder, remove_tree
from steppe.node.storage.secret_folders import mount_secrets, remove_secrets, unmount_secrets
from steppe.node.templates.manager import TemplateFailure, TemplateManager, rendered_environment

_log = logging.getLogger(__name__)


class SetupFailure(Exception):
    def __init__(self, type: str, detail: str, error: Exception, *, transient: bool = False) -> None:
        self.cause: TaskEvent = event(type, time.time_ns(), str(error), detail)
        self.transient = transient


class Preparation:
    def __init__(self, context: NodeContext, runner: Runner) -> None:
        self._context, self._runner, self._folder, self._runs_folder = (
            context,
            runner,
            runner.folder,
            runner.runs_folder,
        )
        self._copying: asyncio.Task[None] | None = None
        self._scopes: dict[str, TaskEnv] = {}
        self._submitted: dict[str, Mapping[str, str]] = {}  # by task
        self._templates: dict[str, TemplateManager] = {}
        self._credentials: dict[str, TaskCredentials] = {}
        self._sockets: dict[str, asyncio.Task[None] | None] = {}  # None if it could not be made
        self._build: asyncio.Future[None] | None = None
        self._joining: asyncio.Future[None] | None = None
        self._in_memory: set[str] = set()  # the tasks whose secrets/ this agent has mounted
        self._left_network = False

    def scope(self, task: Task | None) -> TaskEnv:
        name = task.name if task else ""
        if name not in self._scopes:
            scope = self._plain_scope(task)
            if task and (rendered := rendered_environment(self._folder, task, scope)):
                scope = self._plain_scope(task, rendered)
            self._scopes[name] = scope
        return self._scopes[name]

    def forget_scopes(self) -> None:
        self._scopes.clear()

    def launch(self, name: str, run_folder: Path) -> Launch:
        """What a driver needs to run the task, with its `config` interpolated. Raises `Invalid`."""
        allocation, progress = self._runner.allocation, self._runner.progress
        task = lifecycle.find_task(allocation, name)
        scope = self.scope(task)
        config, problems = read_config(task.driver, scope.fill_config(task.config))
        if problems:
            raise Invalid(f"With this node's values filled in, {' '.join(problems)}")
        return Launch(
            allocation,
            task,
            self._folder,
            run_folder,
            scope,
            config,
            limits=self._limits(task, progress.task(name).cores),
            mounts=self._mounts(task, scope),
            network=progress.network,
            note=partial(self._note, name, "Driver", "driver_message"),
            submitted={key: value for key, value in self._submitted.get(name, {}).items() if key != SCRIPT},
        )

    async def read_environment(self, task: Task) -> None:
        """Get the submitter's environment, which an agent that has restarted no longer has. Raises a `Refusal`."""
        self._submitted[task.name] = await self._context.environments.read(self._runner.allocation, task)
        self._scopes.pop(task.name, None)

    async def prepare(self, name: str, run_folder: Path) -> Launch:
        """Prepare a task's start. It may be cancelled at any point, and raises `SetupFailure` or `StartFailure`."""
        runner, task = self._runner, lifecycle.find_task(self._runner.allocation, name)
        driver = self._context.host.node.fingerprint.drivers.get(task.driver)
        if driver is None:
            raise StartFailure(f'The driver "{task.driver}" is not enabled on this node.')
        try:
            await self.read_environment(task)
            await self._build_folder()
            if (script := self._submitted[name].get(SCRIPT)) and name in self._in_memory:
                write_script(self._folder, task, script)  # which costs less than the trip to a thread
            elif script:
                await asyncio.to_thread(write_script, self._folder, task, script)
            if has_credentials(runner.allocation.group, task):
                await self._credentials_of(task).fetch(partial(self._plain_scope, task))
        except (OSError, Refusal) as error:
            raise SetupFailure("Setup Failure", "setup_error", error) from None
        if has_socket(runner.allocation.job, task):
            self._open_socket(task)
        is_new, secrets_lost = not runner.progress.task(name).prepared, runner.progress.task(name).secrets_lost
        if task.artifacts and (is_new or secrets_lost):
            await self._fetch_artifacts(task, run_folder, only_secrets=not is_new)
        if task.templates and (task.restart.render_templates or is_new or secrets_lost):
            await self._render_templates(task)
        if task.artifacts or task.templates:
            runner.amend(name, prepared=True, secrets_lost=False)
        await self._join_network()
        try:
            for named in filter(None, (task.kill_signal, task.checkpoint.signal if task.checkpoint else "")):
                signal_number(named)
            if task.resources.cores:
                runner.put_task_quietly(unpinned := replace(runner.progress.task(name), cores=()))
                runner.put_task_quietly(replace(unpinned, cores=self._context.cores.reserve(task.resources.cores)))
            launch, progress = self.launch(name, run_folder), runner.progress
            await self._context.registry.drivers[task.driver].fetch(launch)
            name_server = await name_server_of_task(self._context, launch)
            is_current = launch.scope is self.scope(task) and progress is runner.progress
            launch = launch if is_current else self.launch(name, run_folder)
            return replace(launch, name_server=name_server) if name_server else launch
        except Invalid as error:
            raise SetupFailure("Failed Validation", "validation_error", error) from None

    def copy_disk(self) -> bool:
        """Start copying a migrating disk, if that is still to do. Returns whether the tasks must wait for it."""
        allocation, progress = self._runner.allocation, self._runner.progress
        if self._copying is None and allocation.group.migrate_disk and allocation.previous_id:
            is_due = not progress.disk_copy and not progress.stop and not any(task.run for task in progress.tasks)
            if is_due and not self._context.previous_folder(allocation):
                self._copying = asyncio.create_task(self._copy_disk())
                wake = self._runner.wake
                self._copying.add_done_callback(lambda _: wake())
        return self._copying is not None and not self._copying.done()

    async def restore_secrets(self, task: Task, *, has_process: bool) -> None:
        """Mount secrets/ again if it is gone, as after a reboot.

        A process may still use a folder on disk from level 1, so it gets a mount only if its files are missing.
        """
        files = [each.destination for each in task.templates] + [each.destination for each in task.artifacts]
        if has_process and not any(self._is_secret(task, each) for each in files):
            return
        is_empty = await asyncio.to_thread(mount_secrets, self._folder, task)
        if is_empty and self._runner.progress.task(task.name).prepared:
            self._runner.amend(task.name, secrets_lost=True)

    async def remove_secrets(self) -> None:
        """Call this before the allocation's end is reported."""

        if self._copying:
            self._copying.cancel()
        if self._build and not self._build.done():
            await asyncio.wait([self._build])  # or the build might mount secrets/ after its removal
        for spec in self._runner.allocation.group.tasks:
            if spec.vault:
                self._credentials_of(spec).revoke()
        try:
            for task in self._runner.progress.tasks:
                if unmount_secrets(self._folder, task.name):
                    await asyncio.to_thread(remove_secrets, self._folder, task.name)
            if os.access(self._runs_folder, os.F_OK):
                for copy in self._runs_folder.glob("*/spec"):  # an environment that an agent of level 1 left
                    copy.unlink(missing_ok=True)
        except OSError as error:
            _log.error("Cannot remove the secrets of allocation %s: %s", self._runner.allocation.id[:8], error)

    def keep_up(self) -> None:
        """Keep the credentials, socket and templates of each task until it finishes, also after the agent restarts."""
        allocation = self._runner.allocation
        for spec, task in lifecycle.pairs(allocation, self._runner.progress):
            if task.phase == "dead":
                self._let_go(task.name)
            elif task.phase == "running" or task.has_files:
                if task.name not in self._credentials and has_credentials(allocation.group, spec):
                    self._credentials_of(spec).keep()
                if task.name not in self._sockets and has_socket(allocation.job, spec):
                    self._open_socket(spec)
                if task.has_files and spec.templates and task.name not in self._templates:
                    self._start_templates(spec)

    async def leave_network(self) -> None:
        """Call this before the allocation's end is reported, since that frees its ports."""
        allocation = self._runner.allocation
        if allocation.group.bridged and not self._left_network:
            if self._joining:
                await asyncio.wait([self._joining])
            try:
                await self._context.registry.networks_for(allocation).close(allocation.id)
            except (StartFailure, Refusal, OSError) as error:
                _log.error("Cannot remove the network of allocation %s: %s", allocation.id[:8], error)
            self._left_network = True

    def stop(self) -> None:
        self._scopes.clear()
        self._submitted.clear()
        if self._copying:
            self._copying.cancel()
        self._build = self._copying = None
        for name in {*self._templates, *self._credentials, *self._sockets}:
            self._let_go(name)
        self._credentials.clear()

    def _let_go(self, name: str) -> None:
        if name in self._templates:
            self._templates.pop(name).stop()
        if name in self._credentials:
            self._credentials[name].stop()
        if serving := self._sockets.pop(name, None):
            serving.cancel()

    def _credentials_of(self, task: Task) -> TaskCredentials:
        if task.name not in self._credentials:
            changed = partial(self._credentials_changed, task.name)
            self._credentials[task.name] = TaskCredentials(self._context, self._runner, task, changed)
            self._scopes.pop(task.name, None)
        return self._credentials[task.name]

    def _credentials_changed(self, name: str) -> None:
        self._scopes.pop(name, None)
        if name in self._templates:
            self._templates[name].environment_changed()

    def _open_socket(self, task: Task) -> None:
        """Few tasks use theirs, so none fails for the lack of it."""
        if earlier := self._sockets.get(task.name):
            earlier.cancel()
        try:
            self._sockets[task.name] = self._context.task_api.serve(self._folder, task, self._context.link)
        except (OSError, Invalid) as error:
            self._sockets[task.name] = None
            if task.identity or task.identities:
                self._note(task.name, "Credentials", "", f"The task has no socket for the Task API: {error}")

    async def _copy_disk(self) -> None:
        runner, staging = self._runner, self._runs_folder / ".incoming"

        def note(message: str) -> None:
            for task in runner.progress.tasks:
                self._note(task.name, "Disk Migration", "message", message)

        try:
            if copied := await import_disk(self._context.link.look_up, runner.allocation, staging, note):
                await self._build_folder(AllocationFolder(staging))
                note(copied)
                runner.set_progress(replace(runner.progress, disk_copy="copied"))
        except (Refusal, OSError) as error:
            note(f"The previous allocation's data was not copied, so this one starts without it. {error}")
            runner.set_progress(replace(runner.progress, disk_copy="failed"))
        with contextlib.suppress(OSError):
            await asyncio.to_thread(remove_tree, staging)

    async def _build_folder(self, previous: AllocationFolder | None = None) -> None:
        allocation, tasks = self._runner.allocation, self._runner.progress.tasks

        def build(previous: AllocationFolder | None) -> None:
            self._folder.build(allocation.group, allocation.job.payload, previous)
            for task in allocation.group.tasks:
                if mount_secrets(self._folder, task):
                    self._in_memory.add(task.name)

        if self._build is None and not any(task.start_time_ns or task.prepared for task in tasks):
            previous = previous or self._context.previous_folder(allocation)
            if previous or allocation.job.payload:
                self._build = asyncio.ensure_future(asyncio.to_thread(build, previous))
            else:  # a few empty folders cost less than the trip to a thread
                build(None)
                self._build = asyncio.get_running_loop().create_future()
                self._build.set_result(None)
        if self._build:
            await asyncio.shield(self._build)

    async def _fetch_artifacts(self, task: Task, run_folder: Path, *, only_secrets: bool) -> None:
        scope, settings = self._plain_scope(task), self._context.settings.artifacts
        artifacts = [each for each in task.artifacts if not only_secrets or self._is_secret(task, each.destination)]
        if artifacts:
            self._note(task.name, "Downloading Artifacts", "", "Client is downloading artifacts")
        for artifact in artifacts:
            try:
                await fetch_artifact(artifact, task, scope, self._folder, Path(f"{run_folder}.download"), settings)
            except (Refusal, OSError) as error:
                transient = not isinstance(error, Invalid)
                raise SetupFailure("Failed Artifact Download", "download_error", error, transient=transient) from None

    def _is_secret(self, task: Task, destination: str) -> bool:
        with contextlib.suppress(Invalid):  # writing the file reports that
            return self._folder.steps(task.name, self._plain_scope(task).fill(destination))[1:2] == (SECRETS,)
        return False

    async def _render_templates(self, task: Task) -> None:
        if earlier := self._templates.pop(task.name, None):
            earlier.stop()
        try:
            await self._start_templates(task, afresh=True).ready()
        except TemplateFailure as error:
            raise SetupFailure("Template", "", error) from None

    def _start_templates(self, task: Task, *, afresh: bool = False) -> TemplateManager:
        scope = partial(self._plain_scope, task)
        vault = self._credentials_of(task).secrets if task.vault else None
        manager = TemplateManager(
            self._context, self._runner, task, scope, self.forget_scopes, afresh=afresh, vault=vault
        )
        self._templates[task.name] = manager
        return manager

    async def _join_network(self) -> None:
        """Tasks share one attempt, which goes on even if the task that began it is stopped."""
        if self._runner.allocation.group.bridged:
            if self._joining is None or self._joining.done():
                self._joining = asyncio.ensure_future(self._open_network())
            await asyncio.shield(self._joining)

    async def _open_network(self) -> None:
        runner, allocation = self._runner, self._runner.allocation
        scopes = {task.name: self.scope(task) for task in allocation.group.tasks} | {"": self.scope(None)}
        networks = self._context.registry.networks_for(allocation)
        name_server = await name_server_of_group(self._context, allocation)
        network = await networks.open(allocation, scopes, runner.progress.network, name_server)
        if runner.progress.network not in (None, network):
            runner.restart_for_network()
        runner.set_progress(replace(runner.progress, network=network))

    def _plain_scope(self, task: Task | None, rendered: Mapping[str, str] = {}) -> TaskEnv:
        host, allocation = self._context.host, self._runner.allocation
        if task is None:
            return scope_of(host, allocation, self._folder, None)
        submitted, restarts = self._submitted.get(task.name, {}), self._runner.progress.task(task.name).restarts
        held = self._credentials.get(task.name)
        tokens, secrets = (held.environment(), held.secret_items()) if held else ({}, {})
        return scope_of(host, allocation, self._folder, task, rendered, submitted, restarts, tokens, secrets)

    def _limits(self, task: Task, cores: tuple[int, ...]) -> Limits:
        resources, machine = task.resources, self._context.host.node.fingerprint
        allocation = self._runner.allocation
        most_mb = resources.memory_max_mb if allocation.oversubscribed or allocation.group.exclusive else 0
        cpu_mhz = resources.cores * machine.core_mhz or resources.cpu
        return Limits(
            cpu_mhz, resources.memory_mb, max(most_mb or resources.memory_mb, 0), cores, self._context.cores.shared
        )

    def _mounts(self, task: Task, scope: TaskEnv) -> tuple[Mount, ...]:
        allocation, mounts = self._runner.allocation, []
        requests = {each.name: each for each in allocation.group.volumes}
        for mount in task.mounts:
            request = requests[mount.volume]
            volume = self._volume(request.source_of(allocation.slot))
            target = posixpath.normpath("/" + scope.fill(mount.destination).lstrip("/"))
            read_only = volume.read_only or request.read_only or mount.read_only
            mounts.append(Mount(volume.path, target, read_only, mount.propagation, mount.selinux_label))
        return tuple(mounts)

    def _volume(self, source: str) -> HostVolume:
        if path := dict(self._runner.allocation.volume_paths).get(source):
            if not Path(path).exists():  # a container's engine would make an empty folder in its place
                raise Invalid(f'The host volume "{source}" is missing from {path}. Restore it, or delete the volume.')
            return HostVolume(path)
        if (volume := self._context.host.node.fingerprint.host_volumes.get(source)) is None:
            raise Invalid(f'This node no longer has the host volume "{source}". Add it to its configuration.')
        return volume

    def _note(self, task: str, type: str, detail: str, message: str) -> None:
        self._runner.note(task, event(type, time.time_ns(), message, detail))
