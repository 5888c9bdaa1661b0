"""What of a job is secret."""

from msgspec.structs import replace

from steppe.model.group import Group
from steppe.model.job import Job
from steppe.model.task import Task

REDACTED = "<redacted>"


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
    tasks = tuple(map(_task, group.tasks))
    return group if tasks == group.tasks else replace(group, tasks=tasks)


def _task(task: Task) -> Task:
    if "auth" in task.config:
        task = replace(task, config=task.config | {"auth": _blanked(task.config["auth"])})
    return task


def _blanked(value: object) -> object:
    if isinstance(value, dict):
        return {key: _blanked(each) for key, each in value.items()}
    return [_blanked(each) for each in value] if isinstance(value, list | tuple) else REDACTED
