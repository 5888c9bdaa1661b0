"""What the command does without a cluster."""

import json

import click
import pytest

from steppe.cli.main import run, steppe


def command_lines(command, line=()):
    yield line
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(command.get_command(context, name), (*line, name))


def test_every_command_has_help(capsys):
    for line in command_lines(steppe):
        assert run([*line, "-h"]) == 0
        assert capsys.readouterr().out.startswith(" ".join(["Usage: steppe", *line]))


REFUSALS = {
    "no cluster": (["status"], 1, "Cannot reach the cluster at http://127.0.0.1:"),
    "a bad address": (["status", "-address=ftp://x"], 1, "is not the address of a cluster"),
    "a missing file": (["run", "nope.hcl"], 1, 'Cannot read the job file "nope.hcl"'),
    "a folder for a file": (["run", "."], 1, "Is a directory"),
    "a URL for a file": (["run", "https://example.com/job.hcl"], 1, "does not fetch"),
    "a variable without a value": (["run", "-var", "x", "job.hcl"], 1, "KEY=VALUE"),
    "flags that conflict": (["run", "-follow", "-detach", "job.hcl"], 1, "-follow and -detach cannot be used together"),
    "following a service": (["run", "-follow", "job.hcl"], 1, "-follow is for batch jobs"),
    "a missing argument is not a placement failure": (["run"], 1, "Missing argument"),
    "an error in a plan is not a change": (["plan", "nope.hcl"], 255, "Cannot read"),
    "nor is a mistake in its flags": (["plan", "-dif", "job.hcl"], 255, '"-diff"'),
    "an unknown command": (["jbo"], 127, '"job"'),
    "a drain with no direction": (["node", "drain", "x"], 1, "one of -enable"),
    "a deadline with no unit": (["node", "drain", "-enable", "-deadline=5", "x"], 1, '"30s"'),
    "an empty filter": (["eval", "purge", "-filter="], 1, "would match every evaluation"),
    "a count that is no number": (["job", "scale", "web", "many"], 1, '"many"'),
}


@pytest.mark.parametrize(("line", "status", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusal(offline, line, status, message):
    offline.file("web", "true", kind="service")
    result = offline(*line, status=status)
    assert message in result.stderr
    assert result.stdout == ""


def test_output_needs_no_cluster(offline):
    text = 'variable "n" {}\njob "a" {\n priority = var.n\n}'
    job = json.loads(offline("job", "run", "-output", "-var=n=70", "-", input=text).stdout)["Job"]
    assert (job["ID"], job["Priority"]) == ("a", 70)


def test_validate_falls_back_on_local_rules(offline):
    assert "checked only here" in offline("validate", offline.file("a", "true")).stderr
    assert "riority" in offline("validate", offline.file("a", "true", job="priority = 999"), status=1).stderr


@pytest.mark.parametrize("flags", [[], ["-short"]])
def test_init_writes_a_valid_job_and_overwrites_nothing(offline, flags):
    offline("job", "init", *flags)
    assert ("#" in (offline.folder / "example.nomad.hcl").read_text()) == (not flags)
    offline("validate", "example.nomad.hcl")
    assert "already exists" in offline("job", "init", status=1).stderr


def test_status_imports_nothing_heavy(offline):
    report = offline("job", "status", "web", status=1, PYTHONPROFILEIMPORTTIME="1").stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "steppe.client.api" in imported
    assert not imported & {"aiohttp", "numpy", "rich", "msgspec", "asyncio", "steppe.hcl", "steppe.jobspec"}


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_script(offline, shell):
    assert f"_STEPPE_COMPLETE={shell}_complete" in offline("completion", shell).stdout


COMPLETIONS = {
    "a command": ("steppe job sta", ["start", "status"]),
    "a flag with one dash": ("steppe job run -det", ["-detach"]),
    "a flag with two": ("steppe job run -verbose --det", ["--detach"]),
    "an id, with no cluster to ask": ("steppe job status w", []),
}


@pytest.mark.parametrize(("line", "expected"), COMPLETIONS.values(), ids=COMPLETIONS)
def test_completion(offline, line, expected):
    assert offline.complete(line) == expected
