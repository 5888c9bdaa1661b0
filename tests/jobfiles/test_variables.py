import pytest

from steppe.jobspec.file.load import load_job
from steppe.model.errors import Invalid

JOB = """
variable "size" {
  default = 1
  validation {
    condition     = var.size < 10
    error_message = "Keep it under ten."
  }
}
job "j" { priority = var.size }
"""
ENVIRONMENT = {"environment": {"NOMAD_VAR_size": "2", "NOMAD_VAR_other": "x"}}
FILES = {"variable_files": [("a.vars", "size = 3"), ("b.json", '{"size": 4}')]}

SOURCES = {
    "the default": ({}, 1),
    "the environment beats the default": (ENVIRONMENT, 2),
    "the last file beats the environment": (ENVIRONMENT | FILES, 4),
    "a flag beats all": (ENVIRONMENT | FILES | {"variables": {"size": "5"}}, 5),
}

REFUSALS = {
    "an undeclared flag": ({"variables": {"sise": "1"}}, 'Did you mean "size"'),
    "an undeclared name in a file": ({"variable_files": [("a.vars", "\nsise = 1")]}, 'a.vars:2:1: .* mean "size"'),
    "the wrong type": ({"variables": {"size": "big"}}, "-var size.* A number is required"),
    "a failed validation": ({"environment": {"NOMAD_VAR_size": "10"}}, "from NOMAD_VAR_size: Keep it under ten"),
}


@pytest.mark.parametrize(("given", "size"), SOURCES.values(), ids=SOURCES)
def test_where_a_value_comes_from(given, size):
    assert load_job(JOB, filename="job.hcl", **given).job["Priority"] == size


@pytest.mark.parametrize(("given", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_refusal(given, reason):
    with pytest.raises(Invalid, match=reason):
        load_job(JOB, filename="job.hcl", **given)


def test_unless_strict_an_undeclared_variable_is_a_warning():
    (warning,) = load_job(JOB, filename="job.hcl", variables={"sise": "1"}, strict=False).warnings
    assert 'Did you mean "size"' in warning


def test_every_unset_variable_is_named():
    with pytest.raises(Invalid, match=r'Unset variable "a".* Also unset: b'):
        load_job('variable "a" {}\nvariable "b" {}\njob "j" {}', filename="job.hcl")
