"""Submitting runs, and reading the environment that one was submitted with."""

import asyncio

from msgspec.structs import replace

from steppe.api.http.call import Call
from steppe.api.http.listing import SLICE, slices
from steppe.api.http.parameters import Body
from steppe.api.http.routing import Routes
from steppe.api.live.suitability import unsuitability
from steppe.api.routes.job_submission import JobRequest, job_in, warnings_text
from steppe.control.operations import job as jobs
from steppe.control.operations import runs
from steppe.drivers import driver_spec
from steppe.jobspec.meta_aliases import ALIASES
from steppe.model.errors import Conflict, Invalid
from steppe.model.job import Job
from steppe.model.run import MAX_RUNS, RunOverrides, run_number
from steppe.shapes.base import Json

MAX_ENVIRONMENT_BYTES = 1 << 20
_LONGEST_TEXT = 1000  # of a name or an idempotency token
_NO_OVERRIDES = RunOverrides()
_UNNUMBERED = "(run)"  # its id while it is checked

routes = Routes()


class RunRequest(Body, frozen=True, gc=False):
    tolerated = ()

    Name: str = ""
    Args: tuple[str, ...] | None = None
    Env: dict[str, str] | None = None
    Meta: dict[str, str] | None = None


class RunsRequest(JobRequest, frozen=True):
    Runs: list[RunRequest] | None = None  # left out, there is one run of the job as it is
    IdempotencyToken: str = ""
    MustFit: bool = False  # refuse a run that no node could take
    Environment: dict[str, str] = {}  # the submitter's, for every run; it is kept secret


@routes.put("/v1/runs", "submit-job")
async def submit(call: Call, body: RunsRequest) -> Json:
    """Make up to 10,000 runs of a batch job of one task, all or none. Each gets a new number as its ID."""
    given = [RunRequest()] if body.Runs is None else body.Runs
    if not 0 < len(given) <= MAX_RUNS:
        raise Invalid(f"Runs must have from 1 to {MAX_RUNS:,} items, not {len(given):,}. Send more in another request.")
    if len(body.IdempotencyToken) > _LONGEST_TEXT:
        raise Invalid(f"An IdempotencyToken has at most {_LONGEST_TEXT:,} characters.")
    if len(given) > SLICE:
        await asyncio.sleep(0)  # reading the body has already held the loop
    template, warnings = _template(call, body)
    if problem := unsuitability(call.state.nodes.values(), template):
        if body.MustFit:
            raise Conflict(f"{problem}. Ask for less.")
        warnings.append(f"{problem}. It waits until that changes.")
    rows = [_row(template, given[at], at) async for part in slices(range(len(given))) for at in part]
    environment = None
    if body.Environment:
        _check_environment(body.Environment, "the Environment")
        if sum(len(name) + len(value) for name, value in body.Environment.items()) > MAX_ENVIRONMENT_BYTES:
            raise Invalid(f"The Environment is over {MAX_ENVIRONMENT_BYTES >> 20} MiB. Unset what is not needed.")
        environment = call.server.keyring.seal_environment(template.namespace, template.owner, body.Environment)
    numbers = call.change(runs.submit, template, rows, idempotency_token=body.IdempotencyToken, environment=environment)
    return call.written(IDs=list(map(str, numbers)), Warnings=warnings_text(warnings))


@routes.get("/v1/job/{job_id+}/environment", "read-job")
async def read_environment(call: Call, job_id: str) -> Json:
    """Read the environment that a run was submitted with. Only its owner may."""
    job = jobs.find(call.state, call.job_key(job_id)).job
    call.require_owner(job, "read its environment")
    sealed = call.state.environments.get((job.namespace, job.environment_id))
    return {"Environment": call.server.keyring.open(sealed) if sealed else {}}


def _template(call: Call, body: RunsRequest) -> tuple[Job, list[str]]:
    fields = {name.lower(): value for name, value in (body.Job or {}).items()}  # as the job's reader takes them
    if fields.get("id"):
        raise Invalid("A run's ID is a number that the server gives. Remove ID from the Job; Name may stay.")
    if body.Job is not None:
        given = {name: value for name, value in body.Job.items() if name.lower() not in ("id", "name", "type")}
        named = {"ID": _UNNUMBERED, "Name": fields.get("name") or "run", "Type": fields.get("type") or "batch"}
        body = replace(body, Job=given | named)
    job, warnings = job_in(call, body)
    if job.type != "batch" or job.is_template or job.stop or sum(len(group.tasks) for group in job.groups) != 1:
        raise Invalid("A run is a batch job of one task, neither periodic nor parameterized. Use `job run` for others.")
    for dependency in job.after:
        key = (job.namespace, dependency.job)
        if run_number(dependency.job) and not (call.state.record(key) or key in call.state.ended_jobs):
            raise Invalid(f'There is no run {dependency.job} in namespace "{job.namespace}" to come after.')
    warnings = [each.replace(f'Job "{_UNNUMBERED}"', "The run") for each in warnings]
    return (job if fields.get("name") else replace(job, name="")), warnings


def _row(template: Job, given: RunRequest, at: int) -> RunOverrides:
    if "\0" in given.Name or len(given.Name) > _LONGEST_TEXT:
        raise Invalid(f"The Name of Runs[{at}] must have no null character, and at most {_LONGEST_TEXT:,} characters.")
    args = given.Args
    if args is not None:
        if "args" not in driver_spec(driver := template.groups[0].tasks[0].driver).config.options:
            raise Invalid(f"The {driver} driver takes no Args. Remove them from Runs[{at}].")
        if "\0" in (text := " ".join(args)):
            raise Invalid(f"The Args of Runs[{at}] must not hold a null character.")
        if "${" in text:  # they are the user's text, and the node would fill in references
            args = tuple(each.replace("${", "$${") for each in args)
    if given.Env:
        _check_environment(given.Env, f"the Env of Runs[{at}]")
    if given.Meta and (alias := next((key for key in given.Meta if key in ALIASES), None)):
        raise Invalid(f"`{alias}` cannot differ between the runs of one request. Move it from Runs[{at}] to the Job.")
    env = {name: value.replace("${", "$${") for name, value in given.Env.items()} if given.Env else None
    row = RunOverrides(given.Name, args, env, given.Meta or None)
    return _NO_OVERRIDES if row == _NO_OVERRIDES else row


def _check_environment(items: dict[str, str], where: str) -> None:
    for name, value in items.items():
        if not name or "=" in name or "\0" in name or "\0" in value:
            raise Invalid(f'The variable "{name[:100]}" in {where} needs a name without "=", and no null character.')
