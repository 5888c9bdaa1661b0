"""States as they are stored: the model's JSON, in which a reference stands in for each job version."""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from steppe.history.topic import Topic
from steppe.model.job import Job
from steppe.state.entry import UnreadableData

VersionKey = tuple[int, str, str, int]  # the first four columns of `versions`

_encode = msgspec.json.Encoder().encode


def version_key(job: Job) -> VersionKey:
    """Its time tells it from a version of the same number in a purged job, or from before a restore."""
    return (job.submit_time_ns, job.namespace, job.id, job.version)


def encode_state(topic: Topic[Any], subject: object) -> str:
    return _encode(topic.with_jobs(subject, _reference)).decode()


def encode_version(job: Job) -> str:
    return _encode(job).decode()


def decode(kind: type, text: str) -> Any:
    try:
        return _decoder(kind)(text)
    except msgspec.DecodeError as error:
        raise UnreadableData(f"A state in the history store is damaged, or newer than this Steppe: {error}.") from None


def _reference(job: Job) -> Job:
    return Job(job.id, namespace=job.namespace, version=job.version, submit_time_ns=job.submit_time_ns)


@cache
def _decoder(kind: type) -> Callable[[str], Any]:
    return msgspec.json.Decoder(kind).decode
