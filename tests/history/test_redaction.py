import msgspec
import pytest

from steppe.history.redaction import redacted_job
from steppe.model.group import Group
from steppe.model.job import Job
from steppe.model.service import Check, Service
from steppe.model.task import Artifact, Task


def job_with(**fields):
    return Job("a", (Group("g", (Task("t", "docker", **fields),)),))


def fetching(source="https://example.com/kept", **fields):
    return job_with(artifacts=(Artifact(source, **fields),))


SERVICE = Service("kept", checks=(Check("c", "http", 1, 1, headers={"Authorization": ("hunter2",)}),))
JOBS = {
    "registry login": job_with(config={"image": "kept", "auth": [{"username": "me", "password": "hunter2"}]}),
    "password in a URL": fetching("git::https://me:hunter2@example.com/kept"),
    "token as a URL's user": fetching("https://hunter2@example.com/kept"),
    "signed URL": fetching("https://example.com/a?X-Amz-Signature=hunter2&ref=kept&token=hunter2"),
    "artifact option": fetching("a", options={"sshkey": "hunter2", "checksum": "kept"}),
    "artifact header": fetching(headers={"PRIVATE-TOKEN": "hunter2"}),
    "check of a task": job_with(services=(SERVICE,)),
    "check of a group": Job("a", (Group("g", (), services=(SERVICE,)),)),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_credential_goes_and_the_rest_stays(job):
    text = msgspec.json.encode(redacted_job(job))
    assert b"hunter2" not in text
    assert b"kept" in text


def test_a_job_without_secrets_is_not_copied():
    job = fetching("https://example.com/a@b?ref=v1", options={"checksum": "md5:0"})
    assert redacted_job(job) is job
