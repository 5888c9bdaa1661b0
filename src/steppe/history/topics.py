"""Every kind of object that has events. A simple kind gets its topic from its table, and the others have a class."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import force_setattr, replace

from steppe.history.details import encode_details, encode_tasks
from steppe.history.topic import Belonging, JobEncoder, QueueLookup, Topic
from steppe.model.allocation import DETACHED, ENDED, Allocation
from steppe.model.base import Record
from steppe.model.cluster import SchedulerSettings
from steppe.model.deployment import Deployment
from steppe.model.erasure import erase_allocation, erase_evaluation, erase_record
from steppe.model.errors import Invalid, did_you_mean
from steppe.model.evaluation import Evaluation
from steppe.model.instance import ServiceInstance
from steppe.model.job import Job, JobRecord
from steppe.model.node import Node
from steppe.model.queue import Queue
from steppe.model.run import RunBatch, run_number
from steppe.model.service import Registration
from steppe.shapes.allocation import allocation_shape
from steppe.shapes.cluster import scheduler_configuration_shape
from steppe.shapes.deployment import deployment_shape
from steppe.shapes.evaluation import evaluation_shape
from steppe.shapes.job import job_shape
from steppe.shapes.node import node_shape
from steppe.shapes.run import ending_signal, first_submit_time_ns, start_time_ns
from steppe.shapes.service import service_shape
from steppe.state.effects import Effects, Revision
from steppe.state.state import State
from steppe.state.table import Table
from steppe.state.tables import TABLES

T = TypeVar("T", bound=Record)


class JobTopic(Topic[JobRecord]):
    name, needs, kind, of_jobs = "Job", "read-job", JobRecord, True
    removal = "JobDeregistered"
    table = "jobs"
    put = staticmethod(State.put_job)
    shown = staticmethod(job_shape)
    erased = staticmethod(erase_record)
    identity = attrgetter("job.key")
    constant_columns = ("label", "slot", "created_ns")
    fact_columns = ("status", "version", "owner", "name", "details", "ended_ns", "outcome", "exit_code")

    def present(self, state: State) -> Iterable[JobRecord]:
        return chain(state.jobs.values(), chain.from_iterable(state.runs.records()))

    def views(self, batch: RunBatch, numbers: range) -> Iterable[JobRecord]:
        return map(batch.record, numbers)

    def place(self, subject: JobRecord) -> Belonging:
        job = subject.job
        return Belonging(job.id, job.namespace, job.id)

    def change(self, before: JobRecord | None, after: JobRecord) -> str:
        if before and before.job.is_version(after.job):
            return "JobUpdated"
        return "JobDeregistered" if after.job.stop else "JobRegistered"

    def without_secrets(self, subject: JobRecord) -> JobRecord:
        """A job file may spell out any secret, so it goes along with its variables."""
        if not any(each.source for each in subject.versions):
            return subject
        return replace(subject, versions=tuple(replace(each, source=None) for each in subject.versions))

    def jobs(self, subject: JobRecord) -> Sequence[Job]:
        return [each.job for each in subject.versions]

    def with_jobs(self, subject: JobRecord, swap: Callable[[Job], Job]) -> JobRecord:
        return replace(subject, versions=tuple([replace(each, job=swap(each.job)) for each in subject.versions]))

    def detached(self, subjects: list[JobRecord]) -> list[JobRecord]:
        return [
            replace(record, versions=tuple([replace(each, job=DETACHED, source=None) for each in record.versions]))
            for record in subjects
        ]

    def attached(self, subjects: list[JobRecord], jobs: Sequence[Job]) -> list[JobRecord]:
        for record in subjects:
            for version, job in zip(record.versions, jobs, strict=True):
                force_setattr(version, "job", job)
        return subjects

    def queue(self, subject: JobRecord, queue_of: QueueLookup) -> str:
        return subject.job.queue_name

    def constants(self, subjects: list[JobRecord], nodes: Mapping[str, Node]) -> list[tuple[object, ...]]:
        return [(each.job.type, run_number(each.job.id), first_submit_time_ns(each)) for each in subjects]

    def facts(self, subject: JobRecord) -> tuple[object, ...]:
        job = subject.job
        facts = (subject.status, job.version, job.owner, job.name, encode_details(job))
        if subject.status != "dead":
            return facts
        return (*facts, subject.modify_time_ns, subject.outcome or None, subject.exit_code)


class AllocationTopic(Topic[Allocation]):
    name, needs, kind, of_jobs, shows_node = "Allocation", "read-job", Allocation, True, True
    table = "allocations"
    put = staticmethod(State.put_allocation)
    erased = staticmethod(erase_allocation)
    has_random_ids, identity = True, attrgetter("id")
    constant_columns = ("slot", "restarts", "created_ns", "cpu", "label", "owner", "details", "memory_mb", "gpu")
    fact_columns = (
        "status",
        "version",
        "started_ns",
        "ended_ns",
        "outcome",
        "exit_code",
        "signal",
        "peak_mb",
        "cpu_ns",
    )

    def place(self, subject: Allocation) -> Belonging:
        return Belonging(subject.id, subject.job.namespace, subject.job.id, subject.node_id)

    def shape(self, subject: Allocation, node: Node | None, encoded: JobEncoder) -> object:
        return allocation_shape(subject, node, encoded(subject.job))

    def change(self, before: Allocation | None, after: Allocation) -> str:
        if before is None or before.job is not after.job:
            return "PlanResult"
        if before.desired_status != after.desired_status or before.migrate != after.migrate:
            return "AllocationUpdateDesiredStatus"
        return "AllocationUpdated"

    def without_secrets(self, subject: Allocation) -> Allocation:
        """A roster is no secret, but only nodes read it, and a gang's would be stored once for each member."""
        return replace(subject, roster=None) if subject.roster else subject

    def jobs(self, subject: Allocation) -> Sequence[Job]:
        return (subject.job,)

    def with_jobs(self, subject: Allocation, swap: Callable[[Job], Job]) -> Allocation:
        job = swap(subject.job)
        return subject if job is subject.job else replace(subject, job=job)

    def detached(self, subjects: list[Allocation]) -> list[Allocation]:
        if subjects[0].job.gang or subjects[0].roster:
            return [replace(each, job=DETACHED, roster=None) for each in subjects]
        return [replace(each, job=DETACHED) for each in subjects]

    def attached(self, subjects: list[Allocation], jobs: Sequence[Job]) -> list[Allocation]:
        (job,) = jobs
        for each in subjects:
            force_setattr(each, "job", job)
        return subjects

    def likeness(self, subject: Allocation) -> object:
        return id(subject.job), subject.create_index

    def addresses(self, subjects: list[Allocation]) -> tuple[list[str], list[str]]:
        return [each.id for each in subjects], [each.node_id for each in subjects]

    def queue(self, subject: Allocation, queue_of: QueueLookup) -> str:
        return subject.job.queue_name

    def related(self, subject: Allocation) -> tuple[str, ...]:
        return (subject.deployment_id,)

    def constants(self, subjects: list[Allocation], nodes: Mapping[str, Node]) -> list[tuple[object, ...]]:
        found: list[tuple[object, ...]] = []
        for name, alike in groupby(subjects, attrgetter("group_name")):
            members = list(alike)
            group = members[0].group
            size = group.size
            shared = (name, members[0].job.owner, encode_tasks(group), size.memory_mb, size.gpu)
            for each in members:
                node = nodes.get(each.node_id) if size.cores else None
                cpu = size.cpu + size.cores * node.fingerprint.core_mhz if node else size.cpu
                found.append((each.slot, each.restart_count, each.create_time_ns, cpu, *shared))
        return found

    def facts(self, subject: Allocation) -> tuple[object, ...]:
        status, version = subject.client_status, subject.job.version
        if status not in ENDED:
            started_ns = subject.tasks and start_time_ns(subject)
            return (status, version, started_ns) if started_ns else (status, version)
        times = (start_time_ns(subject) or None, subject.end_time_ns)
        used = (subject.usage.peak_memory_mb, subject.usage.cpu_ns) if subject.usage else ()
        return (status, version, *times, subject.outcome, subject.exit_code, ending_signal(subject), *used)


class EvaluationTopic(Topic[Evaluation]):
    name, needs, kind, of_jobs = "Evaluation", "read-job", Evaluation, True
    table = "evaluations"
    put = staticmethod(State.put_evaluation)
    shown = staticmethod(evaluation_shape)
    erased = staticmethod(erase_evaluation)
    has_random_ids, identity = True, attrgetter("id")

    def place(self, subject: Evaluation) -> Belonging:
        return Belonging(subject.id, subject.namespace, subject.job_id, subject.node_id)

    def change(self, before: Evaluation | None, after: Evaluation) -> str:
        return "EvaluationUpdated"

    def present(self, state: State) -> Iterable[Evaluation]:
        return chain(state.evaluations.values(), chain.from_iterable(state.runs.evaluations()))

    def views(self, batch: RunBatch, numbers: range) -> Iterable[Evaluation]:
        return chain.from_iterable(map(batch.evaluations, numbers))

    def detached(self, subjects: list[Evaluation]) -> list[Evaluation]:
        return subjects

    def likeness(self, subject: Evaluation) -> object:
        return subject.namespace, subject.job_id, subject.create_index

    def addresses(self, subjects: list[Evaluation]) -> tuple[list[str], list[str]]:
        return [each.id for each in subjects], [each.node_id for each in subjects]

    def queue(self, subject: Evaluation, queue_of: QueueLookup) -> str:
        return queue_of(subject.job_key)

    def related(self, subject: Evaluation) -> tuple[str, ...]:
        return (subject.deployment_id,)


class DeploymentTopic(Topic[Deployment]):
    name, needs, kind, of_jobs = "Deployment", "read-job", Deployment, True
    table = "deployments"
    put = staticmethod(State.put_deployment)
    shown = staticmethod(deployment_shape)
    has_random_ids = True

    def place(self, subject: Deployment) -> Belonging:
        return Belonging(subject.id, subject.namespace, subject.job_id)

    def change(self, before: Deployment | None, after: Deployment) -> str:
        if before and before.status == after.status:
            pairs = list(zip(before.groups.values(), after.groups.values(), strict=False))
            if any(old.promoted != new.promoted for old, new in pairs):
                return "DeploymentPromotion"
            if any((old.healthy, old.unhealthy) != (new.healthy, new.unhealthy) for old, new in pairs):
                return "DeploymentAllocHealth"
        return "DeploymentStatusUpdate"

    def queue(self, subject: Deployment, queue_of: QueueLookup) -> str:
        return queue_of(subject.job_key)


class Listed(Record, frozen=True):
    """A service's registration, with as much of its allocation as the API shows beside it."""

    registration: Registration
    allocation: Allocation


class ServiceTopic(Topic[Listed]):
    name, needs, kind, of_jobs, shows_node = "Service", "read-job", Listed, True, True
    removal = "ServiceDeregistration"
    table = "services"

    def revisions(self, effects: Effects) -> Sequence[Revision[Listed]]:
        found: list[Revision[Listed]] = []
        for before, after in effects.allocations if self.table in effects.tables else ():
            if (before.services if before else ()) != (after.services if after else ()):
                old, new = _listed(before), _listed(after)
                found += [(each, None) for key, each in old.items() if key not in new]
                found += [
                    (old.get(key), each)
                    for key, each in new.items()
                    if key not in old or old[key].registration != each.registration
                ]
        return found

    def present(self, state: State) -> Iterable[Listed]:
        return (each for held in state.allocations.values() if held.services for each in _listed(held).values())

    def place(self, subject: Listed) -> Belonging:
        owner = subject.allocation
        return Belonging(subject.registration.id, owner.job.namespace, owner.job.id, owner.node_id)

    def shape(self, subject: Listed, node: Node | None, encoded: JobEncoder) -> object:
        return service_shape(ServiceInstance(subject.registration, subject.allocation, node))

    def put(self, state: State, subject: Listed) -> None:
        """The catalogue follows from the allocations."""

    def change(self, before: Listed | None, after: Listed) -> str:
        return "ServiceRegistration"

    def erased(self, subject: Listed) -> Listed:
        return replace(subject, registration=Registration(subject.registration.id, subject.registration.name))

    def queue(self, subject: Listed, queue_of: QueueLookup) -> str:
        return subject.allocation.job.queue_name

    def related(self, subject: Listed) -> tuple[str, ...]:
        return (subject.registration.name,)


def _listed(allocation: Allocation | None) -> dict[str, Listed]:
    if allocation is None:
        return {}
    job = allocation.job
    owner = Allocation(
        allocation.id,
        allocation.group_name,
        allocation.slot,
        allocation.node_id,
        allocation.eval_id,
        Job(job.id, namespace=job.namespace, queue=job.queue),
        create_index=allocation.create_index,
        modify_index=allocation.modify_index,
    )
    return {each.id: Listed(each, owner) for each in allocation.services}


class NodeTopic(Topic[Node]):
    name, needs, kind = "Node", "node:read", Node
    removal = "NodeDeregistration"
    table = "nodes"
    put = staticmethod(State.put_node)
    fact_columns = ("name", "status")

    def place(self, subject: Node) -> Belonging:
        return Belonging(subject.id, node=subject.id)

    def shape(self, subject: Node, node: Node | None, encoded: JobEncoder) -> object:
        return node_shape(subject, "")

    def change(self, before: Node | None, after: Node) -> str:
        if before is None or before.fingerprint != after.fingerprint:
            return "NodeRegistration"
        if before.drain != after.drain:
            return "NodeDrain"
        return "NodeEligibility" if before.eligible != after.eligible else "NodeStreamEvent"

    def without_secrets(self, subject: Node) -> Node:
        return replace(subject, secret_digest=b"")

    def facts(self, subject: Node) -> tuple[object, ...]:
        return subject.fingerprint.name, subject.status


class TableTopic(Topic[T]):
    """The topic of a simple kind, as its table declares it."""

    def __init__(self, table: Table[T]) -> None:
        self.name, self.needs, self.kind, self.table = table.topic, table.needs, table.record, table.name
        self._declared, self.shown = table, table.shape

    def revisions(self, effects: Effects) -> Sequence[Revision[T]]:
        listed = getattr(effects, self._declared.list_name)  # other tables may share it
        return [each for each in listed if isinstance(each[0] or each[1], self.kind)] if listed else ()

    def place(self, subject: T) -> Belonging:
        namespace, name = self._declared.place(subject)
        return Belonging(name, namespace)

    def put(self, state: State, subject: T) -> None:
        state.put_row(self._declared, subject)

    def without_secrets(self, subject: T) -> T:
        return replace(subject, **{name: type(getattr(subject, name))() for name in self._declared.secrets})

    def queue(self, subject: T, queue_of: QueueLookup) -> str:
        return subject.name if isinstance(subject, Queue) else ""


class SettingsTopic(Topic[SchedulerSettings]):
    name, needs, kind = "SchedulerConfig", "operator:read", SchedulerSettings
    table = "settings"
    put = staticmethod(State.put_settings)
    shown = staticmethod(scheduler_configuration_shape)

    def present(self, state: State) -> Iterable[SchedulerSettings]:
        return (state.settings,)

    def place(self, subject: SchedulerSettings) -> Belonging:
        return Belonging("scheduler")


SETTINGS, NODES, JOBS = SettingsTopic(), NodeTopic(), JobTopic()
EVALUATIONS, DEPLOYMENTS, ALLOCATIONS = EvaluationTopic(), DeploymentTopic(), AllocationTopic()

# An entry's events come in this order, so that each follows those of the objects that it refers to.
_IN_ORDER = (SETTINGS, *map(TableTopic, TABLES), NODES, JOBS, EVALUATIONS, DEPLOYMENTS, ALLOCATIONS, ServiceTopic())
TOPICS: dict[str, Topic[Any]] = {each.name: each for each in _IN_ORDER}


def topic_named(name: str) -> Topic[Any]:
    for topic in TOPICS.values():
        if topic.name.lower() == name.lower():
            return topic
    raise Invalid(f'There is no topic "{name}".{did_you_mean(name, TOPICS)} Choose from: {", ".join(sorted(TOPICS))}.')
