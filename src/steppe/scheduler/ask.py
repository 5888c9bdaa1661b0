"""The scheduling key: everything that decides whether an allocation fits a node, and nothing of whose it is."""

from steppe.model.base import Record
from steppe.model.cluster import SchedulerSettings
from steppe.model.group import Group, PortRequest, Size
from steppe.model.job import Job, JobType
from steppe.model.placement import Constraint
from steppe.model.task import DeviceRequest

DISTINCT = ("distinct_hosts", "distinct_property")  # these read the job's other allocations, so no key covers them


class Site(Record, frozen=True, cache_hash=True):
    """Which nodes will do, however full they are."""

    pool: str
    datacenters: tuple[str, ...]
    constraints: tuple[Constraint, ...]
    drivers: tuple[str, ...]
    devices: tuple[DeviceRequest, ...]


class Ask(Record, frozen=True, cache_hash=True):
    site: Site
    size: Size
    static_ports: tuple[PortRequest, ...] = ()
    dynamic_ports: int = 0
    priority: int = 50
    job_type: JobType = "batch"

    def may_preempt(self, settings: SchedulerSettings) -> bool:
        match self.job_type:
            case "batch":
                return settings.preempt_batch
            case "service":
                return settings.preempt_service
            case "system":
                return settings.preempt_system
            case "sysbatch":
                return settings.preempt_sysbatch


def site_of(job: Job, group: Group) -> Site:
    constraints = job.constraints + group.constraints
    drivers: dict[str, None] = {}
    devices: tuple[DeviceRequest, ...] = ()
    for task in group.tasks:
        constraints += task.constraints
        devices += task.resources.devices
        drivers[task.driver] = None
    if constraints:
        constraints = tuple(dict.fromkeys(each for each in constraints if each.operator not in DISTINCT))
    return Site(job.node_pool, job.datacenters, constraints, tuple(drivers), devices)


def ask_of(job: Job, group: Group) -> Ask:
    ports = group.ports
    static = tuple(port for port in ports if port.static) if ports else ()
    return Ask(site_of(job, group), group.size, static, len(ports) - len(static), job.priority, job.type)


def distinct_rules(job: Job, group: Group) -> list[tuple[Constraint, bool]]:
    """The `distinct_*` constraints in force, each with whether it spans the whole job rather than one group."""
    return [
        (rule, spans_job)
        for rules, spans_job in ((job.constraints, True), (group.constraints, False))
        for rule in rules
        if rule.operator in DISTINCT and not (rule.operator == "distinct_hosts" and rule.value == "false")
    ]
