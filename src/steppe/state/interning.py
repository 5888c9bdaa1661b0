"""Keeps one copy of equal groups and field values, since the jobs of a deep backlog mostly repeat one another.

Frozen objects are mutated here. That is safe because they have not yet entered the state, and a field is only ever
given an equal value.
"""

from collections import defaultdict
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from steppe.model.allocation import Allocation, TaskEvent
from steppe.model.base import Record
from steppe.model.evaluation import Evaluation
from steppe.model.group import Group
from steppe.model.job import Job

RECENT_GROUPS = 4096
VALUES_PER_FIELD = 256
LARGEST_VALUE_BYTES = 4096
RECENT_EVENTS = 1024

_JOB_FIELDS = ("namespace", "owner", "queue", "datacenters", "constraints", "meta")
_GROUP_FIELDS = ("name", "disk_mb", "meta", "restart", "reschedule")
_TASK_FIELDS = ("name", "driver", "config", "env", "meta", "resources", "restart", "templates")
_encode = msgspec.msgpack.Encoder().encode


class Interner:
    def __init__(self) -> None:
        self._groups: dict[bytes, Group] = {}  # the recent ones, by the digest of their encoding
        # Each field's recent values, keyed by their encoding, since `==` takes `true` for 1 and ignores key order.
        self._recent: defaultdict[str, dict[bytes, Any]] = defaultdict(dict)
        self._events: dict[tuple[str, str], TaskEvent] = {}  # a recent one of each type and message
        self._descriptions: dict[str, str] = {}

    def group(self, group: Group) -> Group:
        """The shared instance of the groups that equal this group."""
        if len(self._groups) >= RECENT_GROUPS:
            self._groups.clear()
        known = self._groups.setdefault(blake2b(_encode(group), digest_size=20).digest(), group)
        if known is group:
            self._share(group, _GROUP_FIELDS)
            for task in group.tasks:
                self._share(task, _TASK_FIELDS)
        return known

    def job(self, job: Job) -> Job:
        force_setattr(job, "groups", tuple(map(self.group, job.groups)))
        if job.name == job.id:
            force_setattr(job, "name", job.id)
        self._share(job, _JOB_FIELDS)
        return job

    def evaluation(self, evaluation: Evaluation, job: Job | None, previous: Evaluation | None) -> None:
        """Share the values of an evaluation that has shortfalls, as each job in a backlog has one."""
        self._share(evaluation, ("namespace", "description", "shortfalls"))
        if job:
            force_setattr(evaluation, "job_id", job.id)
        if previous:
            force_setattr(evaluation, "previous_id", previous.id)

    def allocation(self, allocation: Allocation) -> None:
        """Share the words of its node's report, which would be a third of all that it takes."""
        if len(self._events) >= RECENT_EVENTS:
            self._events.clear()
        if len(self._descriptions) >= VALUES_PER_FIELD:
            self._descriptions.clear()
        text = allocation.client_description
        force_setattr(allocation, "client_description", self._descriptions.setdefault(text, text))
        for task, spec in zip(allocation.tasks, allocation.group.tasks, strict=False):
            if task.name == spec.name:
                force_setattr(task, "name", spec.name)
            for event in task.events:
                if (known := self._events.setdefault((event.type, event.message), event)) is not event:
                    force_setattr(event, "type", known.type)
                    force_setattr(event, "message", known.message)
                    if event.details == known.details:
                        force_setattr(event, "details", known.details)

    def _share(self, record: Record, fields: tuple[str, ...]) -> None:
        for field in fields:
            value, recent = getattr(record, field), self._recent[field]
            encoded = _encode(value)
            if encoded in recent:
                force_setattr(record, field, recent[encoded])
            elif len(encoded) <= LARGEST_VALUE_BYTES:
                if len(recent) == VALUES_PER_FIELD:
                    recent.clear()
                recent[encoded] = value
