"""The only methods that write to the cluster's tables.

Every write updates the derived indexes and records its revision in `effects`, so neither can disagree with the tables.
Only `state.apply`, the snapshot reader and history's reader of the past may call a method that writes.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import filterfalse
from typing import TypeVar

from msgspec.structs import replace

from steppe.model.access import Token
from steppe.model.allocation import Allocation
from steppe.model.cluster import SchedulerSettings
from steppe.model.deployment import Deployment
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job, JobKey, JobRecord
from steppe.model.node import Node
from steppe.model.variable import VariableKey
from steppe.state.effects import Effects, appended, service_topic
from steppe.state.reading import StateTables
from steppe.state.room import tally
from steppe.state.runs import WaitingRuns
from steppe.state.scopes import Children, JobScope, NodeScope, QueueScope, scope_of_row
from steppe.state.slots import SlotIndex
from steppe.state.table import Table
from steppe.state.tables import TOKENS, VOLUME_CLAIMS, VOLUMES

T = TypeVar("T")
_NO_NODE = NodeScope()


class State(StateTables):
    # Jobs

    def put_job(self, record: JobRecord) -> None:
        job = record.job
        key = job.key
        before = self.jobs.get(key)
        self.jobs[key] = record
        self.jobs_by_status[record.status] += 1
        if before:
            self.jobs_by_status[before.status] -= 1
        scope = self._touch_job(key)
        if before is None or before.job is not job:
            self._index_slots(scope, record)
        if job.is_run and (before is None or before.versions is not record.versions):
            self._count_environments(before, record)
        if job.runs_on_every_node and not job.is_template and record.status != "dead":
            self.system_jobs[key] = None
        else:
            self.system_jobs.pop(key, None)
        if job.parent_id:
            self._index_child(job, before, record)
        if job.after or (before and before.job.after):
            self.dependencies.follow(key, before, record)
        self.effects.jobs.append((before, record))
        self.effects.tables.add("jobs")

    def withdraw_job(self, key: JobKey) -> None:
        """Mark a job whose open evaluation was just removed, which has already touched the job's scope.

        No index depends on `withdrawn`, so a purge of the broker need not pay for `put_job`.
        """
        before, effects = self.jobs.get(key), self.effects
        if before and not before.withdrawn:
            after = replace(before, withdrawn=True, modify_index=self.index, modify_time_ns=effects.time_ns)
            self.jobs[key] = after
            effects.jobs.append((before, after))
            effects.tables.add("jobs")

    def remove_job(self, key: JobKey) -> None:
        before = self.jobs.pop(key)
        self.jobs_by_status[before.status] -= 1
        self._touch_job(key).slots = None
        if before.job.is_run:
            self._count_environments(before, None)
        self.system_jobs.pop(key, None)
        if before.job.parent_id:
            self._index_child(before.job, before, None)
        self.dependencies.follow(key, before, None)
        self.effects.jobs.append((before, None))
        self.effects.tables.add("jobs")

    def _index_slots(self, scope: JobScope, record: JobRecord) -> None:
        job = record.job
        if not (job.has_separate_slots or record.settled):
            scope.slots = None
        elif scope.slots and job.has_work_of(scope.slots.job):
            scope.slots.continue_as(job)
        else:
            scope.slots = SlotIndex(job, self.find_allocations(scope.allocations))

    def _count_environments(self, before: JobRecord | None, after: JobRecord | None) -> None:
        for record, times in ((after, 1), (before, -1)):
            for key in _environment_keys(record):
                tally(self.environment_users, key, times)

    def _index_child(self, job: Job, before: JobRecord | None, after: JobRecord | None) -> None:
        parent = self._touch_job((job.namespace, job.parent_id))
        children = parent.children = parent.children or Children()
        if before:
            children.by_status[before.status] -= 1
        if after:
            children.by_status[after.status] = children.by_status.get(after.status, 0) + 1
            children.ids[job.id] = None
            if job.idempotency_token:
                children.by_token[job.idempotency_token] = job.id
            return
        del children.ids[job.id]
        children.by_token.pop(job.idempotency_token, None)
        if not children.ids:
            parent.children = None

    # Runs

    def add_rows(self, waiting: WaitingRuns) -> None:
        self.runs.add(waiting)
        self.jobs_by_status["pending"] += len(waiting.positions)

    def store_row(self, waiting: WaitingRuns, number: int) -> tuple[JobRecord, Evaluation]:
        """Put a row's views into the tables, and return its job's and its blocked evaluation's.

        No reader can tell the difference, so this has no effects.
        """
        record, (registered, blocked) = waiting.batch.record(number), waiting.batch.evaluations(number)
        key = record.job.key
        self.runs.take(waiting, number)
        self.jobs[key], self.job_scopes[key] = record, scope_of_row(key, registered, blocked)
        self.evaluations[registered.id], self.evaluations[blocked.id] = registered, blocked
        if record.job.environment_id:
            self._count_environments(None, record)
        return record, blocked

    # Allocations

    def add_allocations(self, allocations: Sequence[Allocation]) -> None:
        """A quicker `put_allocation` of each, with the same result.

        The allocations must be new and live, have no services, and share one client status, group and job version.
        """
        first = allocations[0]
        size = (group := first.group).size
        scope = self._touch_job(first.job.key)
        scope.own_tables()
        tally_key = (first.job.create_index, first.group_name, first.client_status)
        scope.tally[tally_key] = scope.tally.get(tally_key, 0) + len(allocations)
        scope.live_allocations += len(allocations)
        if scope.slots:
            scope.slots.follow_placed(allocations, self.nodes)
        table, of_job, effects = self.allocations, scope.allocations, self.effects.allocations
        self._touch_queue(first.job).add(first, len(allocations))
        node_id, node, lasts = "", _NO_NODE, not first.job.runs_to_completion
        for allocation in allocations:
            if allocation.node_id is not node_id:
                node_id = allocation.node_id
                node = self._touch_node(node_id)
            table[allocation.id] = allocation
            of_job[allocation.id] = node.allocations[allocation.id] = node.holding[allocation.id] = None
            node.load.add(size)
            if lasts:
                node.lasting.add(size)
            if allocation.ports or allocation.devices:
                node.load.add_grants(allocation.ports, allocation.devices)
            if allocation.tasks or allocation.reschedules or allocation.unknown_since_ns:
                self._index_failure(allocation, allocation.failing_until_ns)
            effects.append((None, allocation))
        for allocation in allocations if group.volumes else ():
            self.node_scopes[allocation.node_id].load.add_writers(group.volume_writes(allocation.slot))
        self.effects.tables.add("allocations")

    def stop_allocations(self, stopped: Sequence[Allocation]) -> None:
        """A quicker `put_allocation` of each, with the same result.

        The allocations must share one group and job version, and have been live until this change told them to stop.
        They keep their load on their nodes until they end.
        """
        first, table, effects = stopped[0], self.allocations, self.effects.allocations
        scope = self._touch_job(first.job.key)
        scope.live_allocations -= len(stopped)
        if first.job.runs_to_completion:
            scope.delayed_reruns += sum(each.delays_rerun for each in stopped)
        if scope.slots:
            scope.slots.follow_stopped(stopped)
        queue = self._touch_queue(first.job)
        queue.add(first, len(stopped))
        queue.add(table[first.id], -len(stopped))
        for node_id in dict.fromkeys([each.node_id for each in stopped]):
            self._touch_node(node_id)
        for allocation in stopped:
            effects.append((table[allocation.id], allocation))
            table[allocation.id] = allocation
        self.effects.tables.add("allocations")

    def put_allocation(self, allocation: Allocation) -> None:
        before = self.allocations.get(allocation.id)
        self.allocations[allocation.id] = allocation
        self._index_allocation(allocation, before, allocation)

    def remove_allocation(self, allocation_id: str) -> None:
        before = self.allocations.pop(allocation_id)
        self._index_allocation(before, before, None)

    def _index_allocation(self, either: Allocation, before: Allocation | None, after: Allocation | None) -> None:
        job, node = self._touch_job(either.job.key), self._touch_node(either.node_id)
        if before:
            job.tally[before.job.create_index, before.group_name, before.client_status] -= 1
            job.live_allocations -= before.live
            if before.stop_cause:
                job.delayed_reruns -= before.delays_rerun
        else:
            job.own_tables()
            job.allocations[either.id] = node.allocations[either.id] = None
        if after:
            tally_key = (after.job.create_index, after.group_name, after.client_status)
            job.tally[tally_key] = job.tally.get(tally_key, 0) + 1
            job.live_allocations += after.live
            if after.stop_cause:
                job.delayed_reruns += after.delays_rerun
        else:
            del job.allocations[either.id], node.allocations[either.id]
        if job.slots:
            job.slots.follow(before, after)

        # An allocation's size, ports and devices never change, so a node's load changes only as it starts or ends.
        holds = after is not None and not after.ended
        if holds != (either.id in node.holding):
            node.load.add_allocation(either, 1 if holds else -1)
            if not either.job.runs_to_completion:
                node.lasting.add(either.group.size, 1 if holds else -1)
            if holds:
                node.holding[either.id] = None
            else:
                del node.holding[either.id]

        if not (
            before and after and before.job is after.job and (before.live, before.ended) == (after.live, after.ended)
        ):
            for allocation, times in ((after, 1), (before, -1)):
                if allocation and not allocation.ended:
                    self._touch_queue(allocation.job).add(allocation, times)
        if (before.services if before else ()) != (after.services if after else ()):
            self._index_services(before, after)
        if (until_ns := after.failing_until_ns if after else 0) or self.ailing:
            self._index_failure(either, until_ns)
        self.effects.allocations.append((before, after))
        self.effects.tables.add("allocations")

    def _index_failure(self, allocation: Allocation, until_ns: int) -> None:
        key = allocation.job.key
        if until_ns:
            self.ailing.setdefault(key, {})[allocation.id] = until_ns
        elif (own := self.ailing.get(key)) and own.pop(allocation.id, 0) and not own:
            del self.ailing[key]

    def _index_services(self, before: Allocation | None, after: Allocation | None) -> None:
        if before:
            for key in {(before.job.namespace, service.name) for service in before.services}:
                del self.services[key][before.id]
                if not self.services[key]:
                    del self.services[key]
        if after:
            for service in after.services:
                self.services.setdefault((after.job.namespace, service.name), {})[after.id] = None
        self.effects.tables.add("services")
        self._touch_services(filter(None, (before, after)))

    def _touch_services(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            for service in allocation.services:
                self.effects.service_topics = self.effects.service_topics or set()
                self.effects.service_topics.add(service_topic(service.name))

    # Evaluations

    def put_evaluation(self, evaluation: Evaluation) -> None:
        key, before = evaluation.job_key, self.evaluations.get(evaluation.id)
        if evaluation.shortfalls:
            self.sharing.evaluation(evaluation, self.job(key), self.evaluations.get(evaluation.previous_id))
        self.evaluations[evaluation.id] = evaluation
        scope = self._touch_job(key)
        if before is None:
            scope.add_evaluation(evaluation.id)
        scope.open_evaluations += evaluation.open - (before is not None and before.open)
        if evaluation.status == "blocked":
            scope.blocked_id = evaluation.id
        elif scope.blocked_id == evaluation.id:
            scope.blocked_id = ""
        self.effects.evaluations.append((before, evaluation))
        self.effects.tables.add("evaluations")

    def remove_evaluation(self, eval_id: str) -> tuple[Evaluation, JobKey, JobScope]:
        before = self.evaluations.pop(eval_id)
        scope = self._touch_job(key := before.job_key)
        scope.remove_evaluation(eval_id)
        scope.open_evaluations -= before.open
        if scope.blocked_id == eval_id:
            scope.blocked_id = ""
        self.effects.evaluations.append((before, None))
        self.effects.tables.add("evaluations")
        return before, key, scope

    # Deployments

    def put_deployment(self, deployment: Deployment) -> None:
        before = self.deployments.get(deployment.id)
        self.deployments[deployment.id] = deployment
        scope = self._touch_job(deployment.job_key)
        if before is None:
            scope.deployments += (deployment.id,)
        self.effects.deployments = appended(self.effects.deployments, (before, deployment))
        self.effects.tables.add("deployments")

    def remove_deployment(self, deployment_id: str) -> None:
        before = self.deployments.pop(deployment_id)
        scope = self._touch_job(before.job_key)
        scope.deployments = tuple(each for each in scope.deployments if each != deployment_id)
        self.effects.deployments = appended(self.effects.deployments, (before, None))
        self.effects.tables.add("deployments")

    # Nodes and the cluster

    def put_node(self, node: Node) -> None:
        before = self.nodes.get(node.id)
        if before is None or before.status != node.status:
            self._doubt_slots_on(node.id)
        if before is None or before.status != node.status or before.fingerprint is not node.fingerprint:
            self._touch_services(self.allocations_holding(node.id))
        self.effects.nodes = appended(self.effects.nodes, (before, node))
        self.nodes[node.id] = node
        self._touch_node(node.id)
        self.effects.tables.update(("nodes", "services"))  # a node's status decides if its services are listed

    def remove_node(self, node_id: str) -> None:
        self._doubt_slots_on(node_id)
        self._touch_services(self.allocations_holding(node_id))
        self.effects.nodes = appended(self.effects.nodes, (self.nodes.pop(node_id), None))
        self._touch_node(node_id)
        self.effects.tables.update(("nodes", "services"))

    def _doubt_slots_on(self, node_id: str) -> None:
        for allocation in self.allocations_holding(node_id):
            if slots := self.job_scopes[allocation.job.key].slots:
                slots.doubt(allocation)

    def put_row(self, table: Table[T], row: T) -> None:
        self.write_row(table, table.key(row), row)

    def write_row(self, table: Table[T], key: Hashable, row: T | None) -> None:
        """Store a row under its key or, with None, remove the row that has the key."""
        rows, effects = getattr(self, table.name), self.effects
        before = rows.pop(key, None)
        if row is not None:
            rows[key] = row
        if table is TOKENS:
            if before:
                self.token_ids.pop(before.digest, None)
            if isinstance(row, Token):
                self.token_ids[row.digest] = row.id
        elif table is VOLUMES:
            self.volume_index.follow_volume(before, rows.get(key))
        elif table is VOLUME_CLAIMS:
            self.volume_index.follow_claim(before, rows.get(key))
        setattr(effects, table.list_name, appended(getattr(effects, table.list_name), (before, row)))
        effects.tables.add(table.name)
        effects.tables.update(table.wakes)

    def put_settings(self, settings: SchedulerSettings) -> None:
        self.effects.settings = appended(self.effects.settings, (self.settings, settings))
        self.settings = settings
        self.effects.tables.add("settings")

    # Entries

    def begin(self, index: int, time_ns: int, actor: str = "") -> None:
        self.index = index
        self.effects = Effects(index, time_ns, actor)

    def finish(self) -> Effects:
        """End an entry: move the index of each table that it changed, and drop the scopes that it left empty."""
        effects = self.effects
        if effects.job_scopes:
            effects.tables.add("summaries")  # a job's summary can change with anything in the job's scope
        if effects.queue_scopes or effects.evaluations or effects.nodes or effects.queues or effects.namespaces:
            effects.tables.add("shares")
        for table in effects.tables:
            self.table_indexes[table] = self.index
        for before, after in effects.jobs if self.environments else ():
            if before and not (after and after.versions is before.versions):
                for key in filterfalse(self.environment_users.__contains__, _environment_keys(before)):
                    self.environments.pop(key, None)
        for key in filterfalse(self.jobs.__contains__, effects.job_scopes):
            if self.job_scopes[key].empty:
                del self.job_scopes[key]
        for node_id in effects.node_scopes:
            if node_id not in self.nodes and not self.node_scopes[node_id].allocations:
                del self.node_scopes[node_id]
        for name in effects.queue_scopes:
            if not self.queue_scopes[name].owners:
                del self.queue_scopes[name]
        return effects

    def _touch_queue(self, job: Job) -> QueueScope:
        self.effects.queue_scopes.setdefault(name := job.queue_name, {})[job.owner] = None
        return self.queue_scopes.get(name) or self.queue_scopes.setdefault(name, QueueScope())

    def _touch_job(self, key: JobKey) -> JobScope:
        """A job's scope, for writing. Every write goes through here, so the job's watchers and status never miss it."""
        scope = self.job_scopes.get(key)
        if scope is None:
            scope = self.job_scopes[key] = JobScope(key)
        scope.modify_index = self.index
        self.effects.job_scopes[key] = None
        return scope

    def _touch_node(self, node_id: str) -> NodeScope:
        scope = self.node_scopes.get(node_id)
        if scope is None:
            scope = self.node_scopes[node_id] = NodeScope()
        scope.modify_index = self.index
        self.effects.node_scopes[node_id] = None
        return scope


def _environment_keys(record: JobRecord | None) -> set[VariableKey]:
    jobs = (each.job for each in record.versions) if record else ()
    return {(job.namespace, job.environment_id) for job in jobs if job.environment_id}
