"""What of a job is secret: its payload, and the credentials with which its tasks' images and files are fetched."""

import re
from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from steppe.model.group import Group
from steppe.model.job import Job
from steppe.model.service import Service
from steppe.model.task import Artifact, Task

REDACTED = "<redacted>"

_SECRET_WORDS = "auth|cookie|credential|key|pass|secret|sig|token"  # in the name of a header, option or parameter
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
_SECRET_IN_URL = re.compile(rf"(://)[^/?#]*(?=@)|([?&](?=[^=&?]*?(?:{_SECRET_WORDS}))[^=&?]*=)[^&]*", re.IGNORECASE)

T = TypeVar("T")


class Redactor:
    """Redacts each job version once, however many allocations refer to it."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Job, Job]] = {}  # each holds its original, so that no id is reused meanwhile

    def __call__(self, job: Job) -> Job:
        known = self._known.get(id(job))
        if known is None:
            known = self._known[id(job)] = (job, redacted_job(job))
        return known[1]


def redacted_job(job: Job) -> Job:
    """The same object if it holds no secret."""
    groups = tuple(map(_group, job.groups))
    return replace(job, payload=b"", groups=groups) if job.payload or groups != job.groups else job


def _group(group: Group) -> Group:
    tasks, services = tuple(map(_task, group.tasks)), tuple(map(_service, group.services))
    return (
        group if (tasks, services) == (group.tasks, group.services) else replace(group, tasks=tasks, services=services)
    )


def _task(task: Task) -> Task:
    if "auth" in task.config:
        task = replace(task, config=task.config | {"auth": _blanked(task.config["auth"])})
    if task.artifacts or task.services:
        task = replace(
            task, artifacts=tuple(map(_artifact, task.artifacts)), services=tuple(map(_service, task.services))
        )
    return task


def _artifact(artifact: Artifact) -> Artifact:
    return replace(
        artifact,
        source=_SECRET_IN_URL.sub(lambda match: (match[1] or match[2]) + REDACTED, artifact.source),
        options=_by_name(artifact.options, REDACTED),
        headers=_by_name(artifact.headers, REDACTED),
    )


def _service(service: Service) -> Service:
    blank: tuple[str, ...] = (REDACTED,)
    return replace(
        service, checks=tuple(replace(each, headers=_by_name(each.headers, blank)) for each in service.checks)
    )


def _by_name(values: Mapping[str, T], blank: T) -> dict[str, T]:
    return {name: blank if _SECRET_NAME.search(name) else value for name, value in values.items()}


def _blanked(value: object) -> object:
    if isinstance(value, dict):
        return {key: _blanked(each) for key, each in value.items()}
    return [_blanked(each) for each in value] if isinstance(value, list | tuple) else REDACTED
