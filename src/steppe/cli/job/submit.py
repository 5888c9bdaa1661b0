"""Commands that hand work to the cluster."""

from typing import Any

from steppe.cli.command import Invocation, command, switch
from steppe.cli.job.file import job_file_parameters, read_job
from steppe.client.api import route


@command()
@job_file_parameters
@switch("--output", help="Print the JSON that would be submitted, and submit nothing.")
def run(cli: Invocation, output: bool, **file: Any) -> None:
    """Submit a job."""
    specification = read_job(**file)
    if output:
        cli.out.json({"Job": specification.job})
    else:
        cli.out.json(cli.api.put(route("jobs"), {"Job": specification.job, "Submission": specification.submission}))
