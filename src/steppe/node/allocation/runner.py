"""One allocation on this node: the shell that carries out what `lifecycle`, `restarts` and `health` decide.

Every decision is on disk before a task is started or a server is told of it. So an agent that is killed at any moment
comes back knowing of every run that may exist.
"""

import asyncio
import contextlib
import os
import time
import weakref
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from steppe.clock import LEAST_STEP_NS, read_clock
from steppe.model.allocation import Allocation, AllocationReport, TaskEvent
from steppe.model.base import SECOND
from steppe.model.errors import Conflict, Unavailable
from steppe.node.allocation import health, lifecycle, restarts, services
from steppe.node.allocation.checks import Checker
from steppe.node.allocation.context import NodeContext
from steppe.node.allocation.logs import read_tails
from steppe.node.allocation.preparation import Preparation
from steppe.node.allocation.progress import Progress, StopRequest, TaskProgress, event
from steppe.node.allocation.tasks import TaskRunners
from steppe.node.drivers.base import signal_number
from steppe.node.process.runs import run_name
from steppe.node.storage.folders import AllocationFolder, remove_tree
from steppe.node.storage.secret_folders import remove_secrets

_RETRY_SECONDS = 1.0
_QUIET_SECONDS = 0.05  # batch work that is over by then is saved twice and reported once
_POLL_SECONDS = 0.05


class AllocationRunner:
    def __init__(
        self,
        context: NodeContext,
        allocation: Allocation,
        progress: Progress,
        folder: Path,
        runs_folder: Path,
        *,
        stored: bool,
    ) -> None:
        self.allocation = allocation
        self.progress = progress
        self.folder = AllocationFolder(folder)
        self.unconfirmed = stored  # read from disk, and for all we know replaced elsewhere since
        self.ended = asyncio.Event()  # set once the allocation's last report has been made
        self.reported = asyncio.Event()  # set once its first report has been made
        self._context = context
        self._is_suspended = False
        self.runs_folder = runs_folder
        self._saved: tuple[Allocation, Progress] | None = (allocation, progress) if stored else None
        self._was_stored = stored
        self._is_unsaved = False  # the last save failed
        self._report: AllocationReport | None = None
        # The agent freezes old objects out of the cycle collector, so a runner must be in no cycle once it has ended.
        owner: AllocationRunner = weakref.proxy(self)
        self._preparation = Preparation(context, owner)
        self.tasks = TaskRunners(context, owner, self._preparation)
        self.execute = self.tasks.execute
        self._watched_since_ns = 0
        self._registrar = context.consul.registrar if context.consul else None
        self.checker = Checker(owner, lambda probe: owner._restart_unhealthy(probe), self._registrar)
        self._wake = asyncio.Event()
        self._quiet: asyncio.TimerHandle | None = None
        self._save_waiters: list[asyncio.Future[None]] = []

    # For the manager and the servers' calls

    def wake(self) -> None:
        self._wake.set()

    def update(self, allocation: Allocation) -> None:
        """Processes are kept. A new version reaches services and checks at once, and a task when it next starts."""
        if self.progress.ended:
            return
        group = allocation.job.group(allocation.group_name)
        if group and {task.name for task in group.tasks} == {task.name for task in self.progress.tasks}:
            self.allocation = without_echoes(allocation)
        if allocation.deployment_id != self.progress.deployment_id:
            self._watched_since_ns = 0
            self.progress = replace(self.progress, health=None, deployment_id=allocation.deployment_id)
        if allocation.desired_status != "run":
            self.stop(StopRequest(time.time_ns(), hurried=allocation.no_shutdown_delay))
        self.host_changed()

    def host_changed(self) -> None:
        self._preparation.forget_scopes()
        self.wake()

    def stop(self, stop: StopRequest, cause: TaskEvent | None = None) -> None:
        stop = replace(stop, since_ns=self.now_ns())
        self.set_progress(lifecycle.ask_stop(self.progress, stop, cause))

    def restart(self, task: str, *, all_tasks: bool) -> None:
        now_ns = self.now_ns()
        self.set_progress(
            lifecycle.ask_restart(self.allocation, self.progress, task, all_tasks=all_tasks, now_ns=now_ns)
        )

    async def suspend(self) -> None:
        """End every run, those of sidecars last, and start no other. Returns once that is recorded."""
        self._is_suspended = True
        for sidecars_too in (False, True):
            names = [
                each.name for each in self.allocation.group.tasks if sidecars_too or not lifecycle.is_sidecar(each)
            ]
            self._interrupt(names, "The node is shutting down")
            while any(self.progress.task(name).active for name in names):
                await asyncio.sleep(_POLL_SECONDS)
        while self._saved != (self.allocation, self.progress) and not (self._is_unsaved or self.ended.is_set()):
            await asyncio.sleep(_POLL_SECONDS)

    def signal(self, task: str, name: str) -> None:
        number = signal_number(name)
        running = [each.name for each in self.progress.tasks if self.tasks.is_running(each.name)]
        if not task and not running:
            raise Conflict(f"No task of allocation {self.allocation.id[:8]} is running, so none can be signalled.")
        for each in [task] if task else running:
            self.tasks.handle(each).signal(number)
            sent = TaskEvent("Signaling", time.time_ns(), f"Task being sent signal {name}", details={"signal": name})
            self.note(each, sent)

    def inside_address(self, registration_id: str) -> tuple[str, int] | None:
        return next((each.inside for each in self._offer().services if each.registration.id == registration_id), None)

    def repeat_report(self) -> None:
        if self._report:
            self._context.link.report(self._report)

    async def final_report(self) -> AllocationReport:
        report = self._build_report(services.Offer())
        if not any(task.failed for task in self.progress.tasks):
            return report
        return replace(report, output=await read_tails(self._context, self))

    def remove_files(self) -> None:
        """Blocks, so call it in a thread."""
        for task in self.progress.tasks:
            remove_secrets(self.folder, task.name)
        remove_tree(self.folder.root)
        remove_tree(self.runs_folder)

    # For the task runners, preparation and templates

    def note(self, task: str, task_event: TaskEvent) -> None:
        self.put_task(self.progress.task(task).noting(task_event))

    def amend(self, task: str, **fields: Any) -> None:
        self.put_task(replace(self.progress.task(task), **fields))

    def put_task_quietly(self, task: TaskProgress) -> None:
        """For the steps of a start. Batch work that may be over in a moment is not saved for those alone."""
        self.progress = self.progress.having(task)
        if self._quiet is None or task.ending:
            self.wake()

    async def wait_saved(self) -> None:
        """Until the progress so far is on disk, or the disk has refused it."""
        self._save_waiters.append(saved := asyncio.get_running_loop().create_future())
        self.wake()
        await saved

    def restart_for_change(self, task: str, reason: str) -> None:
        if not self.tasks.is_preparing(task):  # or else the task has yet to be given its environment
            now_ns = self.now_ns()
            self.set_progress(lifecycle.restart_for_change(self.progress, task, reason, now_ns))

    def restart_for_network(self) -> None:
        self._interrupt([task.name for task in self.progress.tasks if task.up], "The group's network was lost")

    # The loop

    async def run(self) -> None:
        """Until the allocation has ended. Cancelling this leaves its tasks running, and calling it again finds them."""
        if self.progress.ended:
            self._saved = None  # at level 1 an end was stored as any other progress
        elif self._saved is None and self.allocation.job.runs_to_completion and len(self.progress.tasks) == 1:
            self._quiet = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._end_quiet)
            self._context.cohort.join()
        try:
            async with asyncio.TaskGroup() as runners:
                if await self.tasks.recover(runners):
                    self.unconfirmed = False
                if self._saved:
                    await self.tasks.restore_secrets()
                while True:
                    self._wake.clear()
                    due_ns = self._decide()
                    self._preparation.keep_up()
                    if self.progress.ended:
                        await self._preparation.leave_network()
                        await self._preparation.remove_secrets()
                        report: AllocationReport | None = await self.final_report()
                        if self._quiet:
                            self._end_quiet()
                            await self._context.cohort.wait_for_others()
                    else:
                        report = None if self._quiet else self._build_report(self._offer())
                    progress, waiters, self._save_waiters = self.progress, self._save_waiters, []
                    durable = await self._save()
                    for waiter in waiters:
                        if not waiter.cancelled():
                            waiter.set_result(None)
                    if report and report != self._report:
                        self._report = report
                        self._context.link.report(report)
                        self.reported.set()
                    self.tasks.reconcile(progress, runners, durable=durable)
                    if durable and progress.ended:
                        break
                    seconds = None if due_ns is None else (due_ns - time.time_ns()) / SECOND
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(seconds if durable else min(seconds or 1, _RETRY_SECONDS)):
                            await self._wake.wait()
        finally:
            if self._quiet:
                self._end_quiet()
            self.checker.watch(())
            self._preparation.stop()
            self.tasks.release()
        self.ended.set()

    def _end_quiet(self) -> None:
        assert self._quiet is not None
        self._quiet.cancel()
        self._quiet = None
        self._context.cohort.leave()
        self.wake()

    def _decide(self) -> int | None:
        """Advance the lifecycle and judge health. Returns when that is next due."""
        context, now_ns = self._context, self.now_ns()
        self._give_up_if_node_unhealthy(now_ns)
        is_held = self.unconfirmed or self._is_suspended or (context.owes_results and not self.progress.has_started)
        may_start = not (is_held or context.awaited(self.allocation) or self._preparation.copy_disk())
        conditions = lifecycle.StartConditions(now_ns, may_start, context.settings.max_kill_timeout_ns, context.boot_id)
        self.progress = lifecycle.advance(self.allocation, self.progress, conditions)
        offer = self._offer()
        self.checker.watch(offer.probes)
        checks = self.checker.health()
        if self._registrar:
            self._registrar.offer(self.allocation.id, offer.services, self._registration_changed)
            checks += self._registrar.health(self.allocation.id)
        # A wait for resources does not count against the healthy deadline.
        if not (may_start and self._watched_since_ns):
            self._watched_since_ns = now_ns
        self.progress, verdict_ns = health.judge(
            self.allocation, self.progress, checks, since_ns=self._watched_since_ns, now_ns=now_ns
        )
        step_ns = lifecycle.next_step_ns(self.allocation, self.progress, now_ns)
        return min(filter(None, (verdict_ns if may_start else None, step_ns)), default=None)

    def _give_up_if_node_unhealthy(self, now_ns: int) -> None:
        """On an unhealthy node, work that has not begun goes back to the servers, and costs its job no attempt.

        A task that cannot be restarted fails in the ordinary way, since it may be what filled the disk.
        """
        progress = self.progress
        if progress.stop or progress.ended:
            return
        is_untouched = not (
            self.tasks.launched or progress.disk_copy or any(t.restarts or t.start_time_ns for t in progress.tasks)
        )
        is_stuck = self._is_unsaved and any(t.active and t.name not in self.tasks.launched for t in progress.tasks)
        if (is_untouched or is_stuck) and (trouble := self._context.disk.check()):
            cause = event("Setup Failure", now_ns, f"The node cannot start it: {trouble}", "setup_error")
            self.stop(StopRequest(now_ns, hurried=True, abandoned=True, fails=True, returned=is_untouched), cause)

    def now_ns(self) -> int:
        """Every time that goes into `progress` comes from here, so that a step of the clock is allowed for first."""
        (now_ns, offset_ns), progress = read_clock(), self.progress
        if progress.ended:
            return now_ns
        if progress.boot_id != self._context.boot_id or not progress.clock_offset_ns:
            self.progress = replace(progress, boot_id=self._context.boot_id, clock_offset_ns=offset_ns)
        elif abs(step_ns := offset_ns - progress.clock_offset_ns) >= LEAST_STEP_NS:
            self._watched_since_ns = self._watched_since_ns and self._watched_since_ns + step_ns
            self.checker.shift(step_ns)
            self.set_progress(progress.shifted(step_ns))
        return now_ns

    async def _save(self) -> bool:
        allocation, progress, ended_runs = self.allocation, self.progress, len(self.tasks.ended_runs)
        if self._saved != (allocation, progress):
            # Level 1 stored less about an allocation than its retention needs.
            changed = self._saved is None or self._saved[0] != allocation or (self._was_stored and progress.ended)
            try:
                await self._context.store.save(allocation.id, progress, allocation if changed else None)
            except Unavailable as error:
                self._context.disk.note_failed_write(error)
                self._is_unsaved = True
                return False
            self._saved = (allocation, progress)
        self._is_unsaved = False
        for _ in range(ended_runs):
            self._context.registry.shim.forget(run_name(run_folder := self.tasks.ended_runs.pop(0)))
            if os.access(run_folder, os.F_OK):
                with contextlib.suppress(OSError):
                    remove_tree(run_folder)
        return True

    # Small steps

    def set_progress(self, progress: Progress) -> None:
        self.progress = progress
        self.wake()

    def put_task(self, task: TaskProgress) -> None:
        self.set_progress(self.progress.having(task))

    def _interrupt(self, names: list[str], reason: str) -> None:
        now_ns = self.now_ns()
        self.set_progress(restarts.interrupt(self.allocation, self.progress, names, reason, now_ns))

    def _restart_unhealthy(self, probe: services.Probe) -> None:
        now_ns = self.now_ns()
        self.set_progress(
            lifecycle.restart_unhealthy(self.allocation, self.progress, probe.task, probe.check.name, now_ns)
        )

    def _registration_changed(self, problem: str) -> None:
        for task in self.progress.tasks:
            if problem and task.up:
                self.note(task.name, event("Consul", time.time_ns(), problem))
        self.wake()

    def _offer(self) -> services.Offer:
        return services.offer(self.allocation, self.progress, self._preparation.scope, self.checker.is_up)

    def _build_report(self, offer: services.Offer) -> AllocationReport:
        progress = self.progress
        status, description = progress.status
        if status == "pending" and (awaited := self._context.awaited(self.allocation)):
            description = f"Waiting for allocation {awaited[0][:8]} to end"
        tasks, ending = tuple(task.state for task in progress.tasks), progress.stop if progress.ended else None
        return AllocationReport(
            self.allocation.id,
            status,
            description,
            tasks,
            progress.health,
            progress.deployment_id,
            offer.registrations,
            progress.disk_copy,
            finished=lifecycle.has_finished(self.allocation, progress),
            returned=bool(ending and ending.returned),
            timed_out=bool(ending and ending.timed_out),
            usage=lifecycle.usage_totals(self.allocation, progress) if progress.ended else None,
        )


def without_echoes(allocation: Allocation) -> Allocation:
    """The allocation without the fields that only repeat this node's reports, and would each cause a write."""
    return replace(
        allocation,
        client_status="pending",
        client_description="",
        tasks=(),
        health=None,
        services=(),
        disk_copy="",
        modify_index=0,
        modify_time_ns=0,
    )
