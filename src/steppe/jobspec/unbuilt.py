"""What a job can hold and a node cannot yet carry out. It is refused at submit, so that none of it is ignored."""

from collections.abc import Iterator

from steppe.jobspec.errors import InvalidJob, inside, quoted
from steppe.model.group import Group
from steppe.model.job import Job
from steppe.model.service import Service
from steppe.model.task import Task

_PATHS = "Use a path on the node, with a constraint that picks the nodes that have it."
_HOST_NETWORK = "Tasks share the node's network: declare ports in the group's `network`, in mode \"host\"."
_Lack = tuple[str, str]  # the feature, and what to do instead


def require_runnable(job: Job) -> None:
    found: list[tuple[str, _Lack]] = []
    for group in job.groups:
        where = inside("Job", "group", group.name)
        found += [(where, lack) for lack in _of_group(group)]
        found += [(inside(where, "task", task.name), lack) for task in group.tasks for lack in _of_task(task)]
    if found:
        raise InvalidJob(
            f"{where}: Steppe does not support {feature}. {instead}" for where, (feature, instead) in found
        )


def _of_group(group: Group) -> Iterator[_Lack]:
    if group.volumes:
        yield "the `volume` block", _PATHS
    if group.sticky or group.migrate_disk:
        yield "a `sticky` disk", _PATHS
    if group.bridged:
        yield 'the network mode "bridge"', _HOST_NETWORK
    if group.network and (group.network.dns or group.network.hostname):
        yield "a network's `dns` or `hostname`", _HOST_NETWORK
    if any(port.host_network or port.task for port in group.ports):
        yield "`host_network`, or `network` in a task", _HOST_NETWORK
    for service in group.services:
        yield from _of_service(service)


def _of_task(task: Task) -> Iterator[_Lack]:
    if task.driver not in ("raw_exec", "simulated"):
        yield f"the driver {quoted(task.driver)}", 'Use "raw_exec".'
    if task.templates:
        yield "the `template` block", "Pass values in `env`, or write the file in a prestart task."
    if task.artifacts:
        yield "the `artifact` block", "Download the file in a prestart task."
    if task.resources.cores or task.resources.memory_max_mb:
        yield "`cores` or `memory_max`", "Ask for `cpu` and `memory`."
    for service in task.services:
        yield from _of_service(service)


def _of_service(service: Service) -> Iterator[_Lack]:
    if service.provider != "nomad":
        yield 'the service provider "consul", which is the default', 'Set `provider = "nomad"` in the service.'
    if {"alloc", "driver"} & {service.address_mode, *(check.address_mode for check in service.checks)}:
        yield 'the address modes "alloc" and "driver"', _HOST_NETWORK
    for check in service.checks:
        if check.initial_status or check.tls_server_name or check.successes_to_pass or check.failures_to_fail:
            keys = "`initial_status`, `tls_server_name`, `success_before_passing` or `failures_before_critical`"
            yield f"{keys} in a check", "Remove it."
