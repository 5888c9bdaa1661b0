import click
import pytest

from steppe.cli.main import steppe


def parsed(line):
    """The values that reach the command that the words name."""
    context = steppe.make_context("steppe", list(line), help_option_names=["-h", "--help"])
    while isinstance(context.command, click.Group):
        name, command, rest = context.command.resolve_command(context, context._protected_args + context.args)
        context = command.make_context(name, rest, parent=context)
    return context.params


SPELLINGS = {
    "one dash": (["run", "-detach", "f"], {"detach": True, "path": "f"}),
    "two dashes": (["run", "--detach", "f"], {"detach": True}),
    "a flag after the argument": (["run", "f", "-detach"], {"detach": True, "path": "f"}),
    "a switch set to true": (["run", "-detach=true", "f"], {"detach": True}),
    "a switch set to false": (["run", "-detach=false", "f"], {"detach": False}),
    "the last word on a switch counts": (["run", "-detach", "-detach=0", "f"], {"detach": False}),
    "a switch that is on by default": (["plan", "-diff=false", "f"], {"diff": False}),
    "a value after a space": (["run", "-var", "a=1", "f"], {"variables": ("a=1",)}),
    "a value with its own equals sign": (["run", "-var=a=b=c", "f"], {"variables": ("a=b=c",)}),
    "a value that looks like a flag": (
        ["node", "drain", "-m", "-force=false"],
        {"message": "-force=false", "force": False},
    ),
    "an empty value": (["namespace", "apply", "-description=", "x"], {"description": "", "source": "x"}),
    "a letter with a value": (["logs", "-n=5", "a"], {"lines": 5}),
    "standard input": (["run", "-"], {"path": "-"}),
    "an argument after two dashes": (["job", "status", "--", "-odd"], {"job": "-odd"}),
    "a negative number": (["eval", "priority", "a", "-5"], {"priority": -5}),
    "a setting that is left alone": (
        ["operator", "scheduler", "set-config", "-pause-eval-broker=false"],
        {"PauseEvalBroker": False, "RejectJobRegistration": None},
    ),
    "the words of a command to execute": (
        ["exec", "-task", "t", "a", "ls", "-l", "-task=x", "--", "-h"],
        {"task_flag": "t", "words": ("ls", "-l", "-task=x", "--", "-h")},
    ),
    "letters together": (["exec", "-it", "a", "sh"], {"with_input": True, "with_terminal": True}),
    "a letter set to false": (["exec", "-t=false", "a", "sh"], {"with_terminal": False}),
}


@pytest.mark.parametrize(("line", "expected"), SPELLINGS.values(), ids=SPELLINGS)
def test_spelling(line, expected):
    values = parsed(line)
    assert {name: values[name] for name in expected} == expected


MISTAKES = {
    "a misspelt flag": (["logs", "-namespce", "x", "a"], 'no flag -namespce. Did you mean "-namespace"?'),
    "a misspelt command": (["job", "stauts"], 'no command "stauts". Did you mean "status"?'),
    "a flag of Nomad's that is missing": (["job", "status", "-t", "{{.}}"], "does not support Nomad's flag -t"),
    "a flag before the command": (["-address=x", "status"], "Flags go after"),
    "a switch with another value": (["run", "-detach=maybe", "f"], 'takes true or false, not "maybe"'),
    "a missing value": (["run", "f", "-var"], "-var needs a value"),
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistake(line, message):
    with pytest.raises(click.UsageError) as raised:
        parsed(line)
    assert message in raised.value.format_message()
