"""Takes the secrets out of a job, and leaves their names and a marker that changes whenever the value does.

A plain hash would give a short value away to anyone who tries them all. So a marker is a keyed hash, whose key is in
neither the store nor any event. It also covers the job's id, or a run's submission, so that no guess can be tested by
submitting another job.
"""

import hashlib
import hmac
import re
from collections.abc import Mapping
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from steppe.model.group import Group
from steppe.model.job import Job
from steppe.model.service import Check, Service
from steppe.model.task import Artifact, Task, Template

_KEY_ID_DIGITS, _HASH_DIGITS = 4, 12
_KNOWN_JOBS = 2000
_MARKER = re.compile(rf"<redacted(?: [0-9a-f]{{{_KEY_ID_DIGITS}}}-[0-9a-f]{{{_HASH_DIGITS}}})?>")  # bare at level 1

_HTTP_WORDS = "auth|cookie|credential|key|pass|secret|sig|token"  # in the name of a header, option or parameter
_HTTP_SECRET = re.compile(_HTTP_WORDS, re.IGNORECASE)
_SECRET_IN_SOURCE = re.compile(
    rf"(://)([^/?#]*)(?=@)|([?&](?=[^=&?]*?(?:{_HTTP_WORDS}))[^=&?]*=)([^&]*)", re.IGNORECASE
)
# Narrower, for `meta` and a driver's configuration, where "author" and "sort_key" are no secrets.
_SECRET_NAME = re.compile(r"^auth$|credential|passw|passphrase|secret|token|(?:access|api|private).?key", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]*:)([^/\s@]+)(?=@)")
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Z_][A-Z0-9_]*)=(?=[^=\r\n])", re.MULTILINE)


class Redactor:
    """Redacts each job version once, however many allocations refer to it, and each group that runs share."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._known: dict[int, tuple[Job, Job]] = {}  # each holds its original, so that no id is reused meanwhile
        self._last: tuple[object, tuple[Group, ...], tuple[Group, ...]] = (None, (), ())

    def __call__(self, job: Job) -> Job:
        known = self._known.get(id(job))
        if known is None:
            if len(self._known) >= _KNOWN_JOBS:
                self._known.clear()
            known = self._known[id(job)] = (job, self.redact(job))
        return known[1]

    def redact(self, job: Job) -> Job:
        """The same object if it holds no secret. A payload needs no marker, since a job's never changes."""
        markers = _Markers(self._key, job)
        owner, originals, groups = self._last
        if owner != markers.owner or originals is not job.groups:
            groups = tuple(map(markers.group, job.groups))
            self._last = (markers.owner, job.groups, groups)
        meta = markers.meta(job.meta)
        if job.payload or groups != job.groups or meta != job.meta:
            return replace(job, payload=b"", groups=groups, meta=meta)
        return job


def redacted_job(job: Job, key: bytes) -> Job:
    return Redactor(key).redact(job)


def redacted_meta(job: Job, key: bytes) -> dict[str, str]:
    return _Markers(key, job).meta(job.meta)


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


@lru_cache(maxsize=4)
def _key_id(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:_KEY_ID_DIGITS]


class _Markers:
    """Each method returns a part of one job, with markers in the place of its secrets."""

    def __init__(self, key: bytes, job: Job) -> None:
        self._key = key
        self.owner = (job.namespace, job.create_index if job.is_run else job.parent_id or job.id)

    def group(self, group: Group) -> Group:
        tasks, services = tuple(map(self._task, group.tasks)), tuple(map(self._service, group.services))
        meta = self.meta(group.meta)
        if (tasks, services, meta) == (group.tasks, group.services, group.meta):
            return group
        return replace(group, tasks=tasks, services=services, meta=meta)

    def meta(self, meta: Mapping[str, str]) -> dict[str, str]:
        return {name: self._text(name, value, _is_secret_name(name)) for name, value in meta.items()} if meta else {}

    def _task(self, task: Task) -> Task:
        return replace(
            task,
            env={name: self._mark(name, value) for name, value in task.env.items()},
            config={name: self._config(name, value) for name, value in task.config.items()},
            meta=self.meta(task.meta),
            templates=tuple(map(self._template, task.templates)),
            artifacts=tuple(map(self._artifact, task.artifacts)),
            services=tuple(map(self._service, task.services)),
            actions=tuple(replace(each, args=self._arguments(each.args)) for each in task.actions),
        )

    def _config(self, name: str, value: object, is_secret: bool = False) -> object:
        is_secret = is_secret or _is_secret_name(name)
        if isinstance(value, dict):
            return {key: self._config(key, each, is_secret) for key, each in value.items()}
        if isinstance(value, list):
            return [self._config(name, each, is_secret) for each in value]
        if isinstance(value, str):
            return self._text(name, value, is_secret)
        return self._mark(name, str(value)) if is_secret else value

    def _template(self, template: Template) -> Template:
        """Of a template for the environment, the names stay. A value may span lines, so each runs to the next name."""
        start, *pairs = _ASSIGNMENT.split(template.data) if template.env else [template.data]
        lines = [self._mark(template.destination, start.removesuffix("\n"))] if start.strip() else []
        for name, value in zip(pairs[::2], pairs[1::2], strict=True):
            lines.append(f"{name}={self._mark(name, value.rstrip())}")
        return replace(template, data="\n".join(lines))

    def _artifact(self, artifact: Artifact) -> Artifact:
        def mark(match: re.Match[str]) -> str:
            before = match[1] or match[3]
            return before + self._mark(before, match[2] or match[4] or "")

        source = _SECRET_IN_SOURCE.sub(mark, artifact.source)
        return replace(
            artifact, source=source, options=self._http(artifact.options), headers=self._http(artifact.headers)
        )

    def _service(self, service: Service) -> Service:
        return replace(service, checks=tuple(map(self._check, service.checks)))

    def _check(self, check: Check) -> Check:
        headers = {
            name: tuple(self._text(name, each, bool(_HTTP_SECRET.search(name))) for each in values)
            for name, values in check.headers.items()
        }
        return replace(check, headers=headers, args=self._arguments(check.args), body=self._mark("body", check.body))

    def _arguments(self, args: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._text("args", each, is_secret=False) for each in args)

    def _http(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: self._text(name, value, bool(_HTTP_SECRET.search(name))) for name, value in values.items()}

    def _text(self, name: str, text: str, is_secret: bool) -> str:
        if is_secret:
            return self._mark(name, text)
        if "://" not in text:
            return text
        return _PASSWORD_IN_URL.sub(lambda match: match[1] + self._mark(name, match[2]), text)

    def _mark(self, name: str, value: str) -> str:
        """A marker begins with its key's id, since two that were made with different keys cannot be compared."""
        if not value or _MARKER.fullmatch(value):
            return value
        digest = hmac.digest(self._key, msgspec.msgpack.encode((self.owner, name, value)), "sha256")
        return f"<redacted {_key_id(self._key)}-{digest.hex()[:_HASH_DIGITS]}>"
