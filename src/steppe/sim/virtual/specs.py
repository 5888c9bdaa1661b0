"""Jobs and nodes that are little more than a size."""

from typing import Any

from msgspec.structs import replace

from steppe.jobspec.defaults import POLICIES
from steppe.model.group import Group, Size
from steppe.model.job import Job, JobType
from steppe.model.node import DeviceGroup, Driver, Fingerprint
from steppe.model.task import DeviceRequest, Resources, Task

_DRIVER = "raw_exec"


def plain_group(
    kind: JobType = "batch",
    *,
    name: str = "main",
    cpu: int = 1000,
    memory_mb: int = 100,
    gpus: int = 0,
    revision: int = 0,  # another one needs new processes
    **fields: Any,
) -> Group:
    resources = Resources(cpu, memory_mb, devices=(DeviceRequest("gpu", gpus),) if gpus else ())
    task = Task("work", _DRIVER, {"command": "true"}, env={"REVISION": str(revision)}, resources=resources)
    return replace(Group(name, (task,), disk_mb=0, **POLICIES[kind]._asdict()), **fields)


def plain_job(job_id: str, kind: JobType = "batch", **fields: Any) -> Job:
    """Each field goes to the job if it has one of that name, and otherwise to its one group."""
    own = {name: fields.pop(name) for name in list(fields) if name in Job.__struct_fields__ and name != "update"}
    return replace(Job(job_id, (plain_group(kind, **fields),), name=job_id, type=kind), **own)


def plain_node(name: str, cpu: int = 1000, memory_mb: int = 100_000, *, gpus: int = 0, **fields: Any) -> Fingerprint:
    devices = (DeviceGroup("model", "gpu", "plain", tuple(f"{name}-{each}" for each in range(gpus))),) if gpus else ()
    return Fingerprint(name, Size(cpu, memory_mb, 100_000), drivers={_DRIVER: Driver()}, devices=devices, **fields)
