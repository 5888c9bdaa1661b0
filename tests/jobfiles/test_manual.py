"""What the manual shows is what the code does."""

import re
from pathlib import Path

from steppe.config.files import load_settings
from steppe.hcl.functions.library import library
from steppe.jobspec.decode import decode_job
from steppe.jobspec.file.load import load_job

DOCS = Path(__file__).parents[2] / "docs"


def between(page, start, end):
    return (DOCS / page).read_text().partition(start)[2].partition(end)[0]


def test_the_example_job_is_one_that_steppe_can_run():
    loaded = load_job(between("job-files.md", "```hcl", "```"), filename="report.nomad.hcl")
    assert [group.name for group in decode_job(loaded.job)[0].groups] == ["east", "west"]


def test_every_function_is_listed():
    listed = re.findall(r"`(\w+)`", between("job-files.md", "| Functions on", "\n\n"))
    assert sorted(listed) == sorted([*library(allow_files=True), "can", "convert", "try"])


def test_the_example_configuration_loads_without_a_warning(tmp_path):
    (tmp_path / "agent.hcl").write_text(between("configuration.md", "```hcl", "```"))
    settings, warnings = load_settings([tmp_path])
    assert (settings.node.servers, warnings) == (("http://10.0.0.1:4646", "http://10.0.0.2:5000"), [])
