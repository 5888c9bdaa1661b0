"""A job: one immutable version of what a user asked for, and the record that holds its versions and its status."""

from typing import Annotated, Any, Literal

from steppe.model.base import MAX_COUNT, NEVER, Record
from steppe.model.fields import BOOKKEEPING, IDENTITY, IN_PLACE, PER_FIELD, REPLACES, SCHEDULING, Syntax, Updatable
from steppe.model.group import Group
from steppe.model.outcome import Outcome
from steppe.model.placement import Affinity, Constraint, Spread
from steppe.model.policy import UpdatePolicy

JobType = Literal["service", "batch", "system", "sysbatch"]
JobStatus = Literal["pending", "running", "dead"]
Condition = Literal["success", "failure", "any", "start"]  # a job that ends without starting meets "start" too
Ending = Literal["succeeded", "failed", "stopped", "purged"]
JobKey = tuple[str, str]  # namespace and id

MIN_PRIORITY, MAX_PRIORITY = 1, 100
MAX_GROUPS = 5000
_FEW_GROUPS, _WIDE_JOBS_CACHED = 16, 64
_wide_jobs: dict[int, tuple[tuple[Group, ...], dict[str, Group]]] = {}  # each holds its groups, so no id is reused


class Periodic(Record, frozen=True):
    crons: Annotated[tuple[str, ...], Syntax(json="Specs")]
    time_zone: Annotated[str, Syntax(unset="UTC")] = ""  # empty: UTC
    prohibit_overlap: bool = False
    enabled: bool = True


class Parameterized(Record, frozen=True):
    payload: Literal["optional", "required", "forbidden"] = "optional"
    meta_required: tuple[str, ...] = ()
    meta_optional: tuple[str, ...] = ()


class JobUiLink(Record, frozen=True):
    label: str
    url: str


class JobUi(Record, frozen=True):
    description: str = ""
    links: tuple[JobUiLink, ...] = ()


class Gang(Record, frozen=True):
    """All of a job's allocations start together or not at all."""

    same: str = ""  # a reference such as "${meta.rack}", whose value all their nodes must share


class Dependency(Record, frozen=True):
    job: Annotated[str, Syntax(label=True)]  # in the same namespace
    status: Condition = "success"
    indexes: Annotated[str, Syntax(extension=True)] = ""  # of an array, whose others then count for nothing
    # Between arrays: once the other has ended, each index runs unless the same one there did not succeed.
    paired: Annotated[bool, Syntax(extension=True)] = False
    # The job needs only one of its dependencies that have this.
    alternative: Annotated[bool, Syntax(extension=True)] = False
    # When it cannot be met the job waits on, in case the other is run again.
    patient: Annotated[bool, Syntax(extension=True)] = False

    def is_met_by(self, ending: Ending) -> bool:
        return self.status in ("any", "start") or (self.status == "success") == (ending == "succeeded")


class Unmet(Record, frozen=True):
    dependency: Dependency
    ending: Ending

    def __str__(self) -> str:
        awaited = f'the {self.dependency.status} of "{self.dependency.job}"'
        ended = f"was {self.ending}" if self.ending in ("stopped", "purged") else self.ending
        return f"Its dependency can no longer be met: it runs after {awaited}, which {ended}."


class Job(Updatable, frozen=True):
    """One version of a job. It never changes once registered, so allocations simply refer to it."""

    id: Annotated[str, IDENTITY]
    groups: Annotated[tuple[Group, ...], PER_FIELD, Syntax(json="TaskGroups")] = ()
    namespace: Annotated[str, IDENTITY] = "default"
    name: Annotated[str, IN_PLACE] = ""
    type: Annotated[JobType, IDENTITY] = "service"
    priority: Annotated[int, SCHEDULING, Syntax(range=(MIN_PRIORITY, MAX_PRIORITY), unset=0)] = 50
    region: Annotated[str, IDENTITY] = "global"
    datacenters: Annotated[tuple[str, ...], IN_PLACE] = ("*",)  # may hold `*` wildcards
    node_pool: Annotated[str, IN_PLACE] = "default"
    all_at_once: Annotated[bool, IN_PLACE] = False  # only shown: no plan is ever applied in part
    constraints: Annotated[tuple[Constraint, ...], IN_PLACE] = ()
    affinities: Annotated[tuple[Affinity, ...], IN_PLACE] = ()
    spreads: Annotated[tuple[Spread, ...], IN_PLACE] = ()
    update: Annotated[UpdatePolicy | None, IN_PLACE] = None  # only shown; what is in force is in each group
    periodic: Annotated[Periodic | None, IN_PLACE] = None
    parameterized: Annotated[Parameterized | None, IN_PLACE, Syntax(json="ParameterizedJob")] = None
    meta: Annotated[dict[str, str], REPLACES] = {}
    ui: Annotated[JobUi | None, IN_PLACE] = None
    stop: Annotated[bool, IN_PLACE, Syntax(set_by="json")] = False
    queue: Annotated[str, SCHEDULING, Syntax(alias=True)] = ""  # empty: the namespace's own
    preemptible: Annotated[bool, SCHEDULING, Syntax(alias=True)] = True
    gang: Annotated[Gang | None, IN_PLACE, Syntax(alias=True)] = None
    after: Annotated[tuple[Dependency, ...], IN_PLACE, Syntax(alias=True)] = ()
    # Of its allocations or, if it only launches others, of its children; 0 for no limit.
    max_concurrent: Annotated[int, SCHEDULING, Syntax(range=(1, MAX_COUNT), unset=0, alias=True)] = 0
    held: Annotated[bool, SCHEDULING, Syntax(alias=True)] = False  # nothing more of it starts
    # Unix nanoseconds, before which nothing of it starts.
    start_after: Annotated[int, SCHEDULING, Syntax(range=(0, NEVER), extension=True, set_by="json")] = 0

    # Set for a run, whose id is a number that the server gave
    is_run: Annotated[bool, IDENTITY, Syntax(set_by="server", extension=True)] = False
    # Names the submitter's environment, which is stored apart and encrypted. The API does not show it.
    environment_id: Annotated[str, REPLACES, Syntax(set_by="hook")] = ""

    # Set when a periodic or parameterized job launches this one
    parent_id: Annotated[str, IDENTITY, Syntax(set_by="server")] = ""
    dispatched: Annotated[bool, IDENTITY, Syntax(set_by="server")] = False
    payload: Annotated[bytes, IDENTITY, Syntax(set_by="server")] = b""
    idempotency_token: Annotated[str, IDENTITY, Syntax(json="DispatchIdempotencyToken", set_by="server")] = ""

    # Set on registration
    version: Annotated[int, BOOKKEEPING, Syntax(set_by="server")] = 0
    # Of version 0, which tells a job from a purged one of the same id.
    create_index: Annotated[int, BOOKKEEPING, Syntax(set_by="server")] = 0
    modify_index: Annotated[int, BOOKKEEPING, Syntax(set_by="server")] = 0  # of this version
    submit_time_ns: Annotated[int, BOOKKEEPING, Syntax(set_by="server")] = 0
    # The name of the submitter's token or, without ACLs, of the local user.
    owner: Annotated[str, BOOKKEEPING, Syntax(set_by="server", extension=True)] = ""
    # The submitter's, if a task runs as that user or opens their files.
    unix_user: Annotated[str, REPLACES, Syntax(set_by="server", extension=True)] = ""
    # Of batch work: how many versions just before this one had the same work. What they finished stays finished.
    continued_versions: Annotated[int, BOOKKEEPING, Syntax(set_by="server", extension=True)] = 0

    @property
    def key(self) -> JobKey:
        return (self.namespace, self.id)

    @property
    def queue_name(self) -> str:
        return self.queue or self.namespace

    @property
    def is_template(self) -> bool:
        """Whether it only launches children, and never has allocations of its own."""
        return self.periodic is not None or (self.parameterized is not None and not self.dispatched)

    @property
    def runs_to_completion(self) -> bool:
        return self.type == "batch" or self.type == "sysbatch"

    @property
    def has_separate_slots(self) -> bool:
        """Whether it has several slots, each of which is filled with no regard to the others."""
        groups = self.groups
        has_several = len(groups) > 1 or (bool(groups) and (groups[0].count > 1 or bool(groups[0].indexes)))
        return has_several and not (self.gang or self.runs_on_every_node or self.is_template)

    @property
    def is_array(self) -> bool:
        return self.type == "batch" and self.has_separate_slots

    @property
    def is_firm(self) -> bool:
        """Whether no other queue can take its room back."""
        return self.type != "batch" or not self.preemptible

    @property
    def runs_on_every_node(self) -> bool:
        return self.type == "system" or self.type == "sysbatch"

    def group(self, name: str) -> Group | None:
        if len(self.groups) > _FEW_GROUPS:
            return _by_name(self.groups).get(name)
        for group in self.groups:
            if group.name == name:
                return group
        return None

    def is_version(self, other: "Job") -> bool:
        """Whether two versions of the job with this key are the same one."""
        return self.version == other.version and self.create_index == other.create_index

    def has_work_of(self, other: "Job") -> bool:
        """Whether two versions of the job with this key differ only in how their work is scheduled, if at all."""
        first, others_first = self.version - self.continued_versions, other.version - other.continued_versions
        return first == others_first and self.create_index == other.create_index


def _by_name(groups: tuple[Group, ...]) -> dict[str, Group]:
    if (known := _wide_jobs.get(id(groups))) is None:
        if len(_wide_jobs) >= _WIDE_JOBS_CACHED:
            _wide_jobs.clear()
        known = _wide_jobs[id(groups)] = (groups, {group.name: group for group in reversed(groups)})
    return known[1]


class Source(Record, frozen=True):
    """The file that a version comes from. A later stop, scale, hold or retry changes the job, and keeps the file."""

    text: str
    format: str = "hcl2"
    variable_flags: dict[str, str] = {}
    variables: str = ""


class VersionTag(Record, frozen=True):
    name: str
    description: str = ""
    time_ns: int = 0


class JobVersion(Record, frozen=True):
    """A job version, with what can be said of it later."""

    job: Job
    stable: bool = False
    tag: VersionTag | None = None
    source: Source | None = None


class ScalingEvent(Record, frozen=True):
    group: str
    previous_count: int = 0
    count: int | None = None  # None: only a message from an autoscaler
    message: str = ""
    error: bool = False
    meta: dict[str, Any] = {}
    eval_id: str = ""
    time_ns: int = 0
    index: int = 0


class LaunchResult(Record, frozen=True, array_like=True):
    """How one of a periodic job's children ended."""

    create_index: int
    job_id: str
    outcome: Outcome
    exit_code: int | None


class JobRecord(Record, frozen=True):
    versions: tuple[JobVersion, ...]  # newest first
    status: JobStatus = "pending"
    withdrawn: bool = False  # an operator deleted its evaluation, so it wants nothing until it is evaluated again
    met: tuple[str, ...] = ()  # those of the jobs that it comes after that have ended as it asked
    unmet: Unmet | None = None  # one that has ended otherwise, so that this version never runs
    scaling_events: tuple[ScalingEvent, ...] = ()  # newest first
    last_launch_ns: int = 0  # of a periodic job: the latest time that was launched or skipped
    modify_index: int = 0
    modify_time_ns: int = 0
    outcome: Outcome = ""  # while its status is "dead"
    exit_code: int | None = None  # then too: 0 for success, or that of its first failure
    # By group and outcome, packed: an array's slots that were cancelled, or whose allocations have been collected.
    settled: dict[str, dict[Outcome, bytes]] | None = None
    collected_children: Ending | None = None  # how they ended, together
    last_collected: LaunchResult | None = (
        None  # of a periodic job: the latest child to be collected that ran to its end
    )

    @property
    def job(self) -> Job:
        return self.versions[0].job

    @property
    def awaited(self) -> list[Dependency]:
        met = set(self.met)
        return [each for each in self.job.after if each.job not in met]

    def version(self, number: int) -> JobVersion | None:
        for each in self.versions:
            if each.job.version == number:
                return each
        return None


class EndedJob(Record, frozen=True, array_like=True):
    """What is left of a job that has been collected, for the jobs that come after it."""

    key: JobKey
    ending: Ending
    time_ns: int
    is_run: bool = False
