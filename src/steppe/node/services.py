"""The services that an allocation offers just now, and the checks on them, with every name filled in."""

import hashlib
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.service import Check, Registration, Service
from steppe.model.task import Task
from steppe.node.environment import Scope
from steppe.node.lifecycle import pairs
from steppe.node.progress import Progress


class Probe(msgspec.Struct, frozen=True):
    """One check, ready to run. It starts afresh whenever this changes."""

    id: str
    check: Check
    service: str
    group: str
    task: str  # the one that runs a script, and that failure restarts; empty for the whole group
    address: str
    port: int
    task_start_ns: int  # so that a task that restarts gets a clean record and its grace again


class Offer(msgspec.Struct, frozen=True):
    registrations: tuple[Registration, ...] = ()
    probes: tuple[Probe, ...] = ()


def offer(allocation: Allocation, progress: Progress, scope_of: Callable[[Task | None], Scope]) -> Offer:
    if progress.stop or progress.ended or not progress.has_started:
        return Offer()
    registrations: dict[str, Registration] = {}
    probes: list[Probe] = []
    for owner, services in _owners(allocation, progress):
        for service in services:
            scope = scope_of(owner)
            registration = _registration(allocation, service, owner, scope)
            if registration.id in registrations:  # the same name and port twice, with other tags
                registration = replace(registration, id=f"{registration.id}-{len(registrations)}")
            registrations[registration.id] = registration
            for position, check in enumerate(service.checks):
                task = owner.name if owner else check.task or service.task
                on_host = check.address_mode == "host"
                probes.append(
                    Probe(
                        id=hashlib.sha256(f"{registration.id} {position} {check.name}".encode()).hexdigest()[:32],
                        check=_filled(check, scope),
                        service=registration.name,
                        group=allocation.name,
                        task=task,
                        address=scope.host.node.fingerprint.address if on_host else registration.address,
                        port=_port(allocation, scope.fill(check.port or service.port)),
                        task_start_ns=max(
                            (each.start_time_ns for each in progress.tasks if task in ("", each.name)), default=0
                        ),
                    )
                )
    return Offer(tuple(registrations.values()), tuple(probes))


def _owners(allocation: Allocation, progress: Progress) -> Iterator[tuple[Task | None, tuple[Service, ...]]]:
    yield None, allocation.group.services
    for spec, task in pairs(allocation, progress):
        if task.up:
            yield spec, spec.services


def _registration(allocation: Allocation, service: Service, owner: Task | None, scope: Scope) -> Registration:
    name, label = scope.fill(service.name), scope.fill(service.port)
    tags = service.canary_tags if allocation.canary and service.canary_tags else service.tags
    owner_name = owner.name if owner else f"group-{allocation.group_name}"
    return Registration(
        id=f"_nomad-task-{allocation.id}-{owner_name}-{name}-{label}",
        name=name,
        address=scope.fill(service.address) or scope.host.node.fingerprint.address,
        port=_port(allocation, label),
        tags=tuple(map(scope.fill, tags)),
    )


def _port(allocation: Allocation, label: str) -> int:
    for port in allocation.ports:
        if port.label == label:
            return port.value
    return int(label) if label.isascii() and label.isdigit() else 0


def _filled(check: Check, scope: Scope) -> Check:
    return replace(
        check,
        name=scope.fill(check.name),
        protocol=scope.fill(check.protocol),
        path=scope.fill(check.path),
        method=scope.fill(check.method),
        headers={scope.fill(name): tuple(map(scope.fill, values)) for name, values in check.headers.items()},
        body=scope.fill(check.body),
        command=scope.fill(check.command),
        args=tuple(map(scope.fill, check.args)),
    )
