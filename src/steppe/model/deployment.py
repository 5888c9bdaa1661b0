"""A deployment: the rollout of one job version, step by step as its allocations turn healthy."""

from typing import Literal

from steppe.model.base import Record
from steppe.model.job import Job, JobKey

DeploymentStatus = Literal["running", "paused", "successful", "failed", "cancelled"]

# Why a deployment ended without success.
DeploymentCause = Literal["newer-version", "job-stopped", "operator", "unhealthy", "progress-deadline"]


class Rollout(Record, frozen=True):
    """One group's part in a deployment."""

    desired_total: int = 0
    desired_canaries: int = 0
    auto_revert: bool = False
    auto_promote: bool = False
    progress_deadline_ns: int = 0
    progress_by_ns: int = 0  # 0 until the first allocation joins
    promoted: bool = False
    canary_ids: tuple[str, ...] = ()
    placed: int = 0
    healthy: int = 0
    unhealthy: int = 0

    @property
    def awaits_promotion(self) -> bool:
        return self.desired_canaries > 0 and not self.promoted


class Deployment(Record, frozen=True):
    id: str
    job_id: str
    groups: dict[str, Rollout]
    namespace: str = "default"
    job_version: int = 0
    job_create_index: int = 0
    job_modify_index: int = 0
    eval_priority: int = 50
    status: DeploymentStatus = "running"
    cause: DeploymentCause | None = None
    reverted_to: int | None = None  # the job version that its failure brought back
    create_index: int = 0
    create_time_ns: int = 0
    modify_index: int = 0
    modify_time_ns: int = 0

    @property
    def job_key(self) -> JobKey:
        return (self.namespace, self.job_id)

    @property
    def active(self) -> bool:
        return self.status == "running" or self.status == "paused"

    @property
    def needs_promotion(self) -> bool:
        return any(each.awaits_promotion and not each.auto_promote for each in self.groups.values())

    def rolls_out(self, job: Job) -> bool:
        return self.job_version == job.version and self.job_create_index == job.create_index
