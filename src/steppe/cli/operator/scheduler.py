"""The `steppe operator scheduler` commands."""

from collections.abc import Callable
from typing import Any

import click

from steppe.cli import formats
from steppe.cli.command import Invocation, command, json_flag
from steppe.client.api import Json, route
from steppe.model.errors import Conflict, Invalid

_CONFIGURATION = route("operator", "scheduler", "configuration")
_ATTEMPTS = 5

# For each switch: its flag, where it is in the configuration, and what it does.
_SWITCHES = {
    "pause-eval-broker": ("", "PauseEvalBroker", "Schedule nothing."),
    "reject-job-registration": ("", "RejectJobRegistration", "Turn new jobs away."),
    "memory-oversubscription": ("", "MemoryOversubscriptionEnabled", "Let tasks use memory up to `memory_max`."),
    "preempt-system-scheduler": ("PreemptionConfig", "SystemSchedulerEnabled", "Let system jobs preempt."),
    "preempt-sysbatch-scheduler": ("PreemptionConfig", "SysBatchSchedulerEnabled", "Let sysbatch jobs preempt."),
    "preempt-service-scheduler": ("PreemptionConfig", "ServiceSchedulerEnabled", "Let service jobs preempt."),
    "preempt-batch-scheduler": ("PreemptionConfig", "BatchSchedulerEnabled", "Let batch jobs preempt."),
}


@command()
@json_flag
def get_config(cli: Invocation) -> None:
    """Show the scheduler's settings, under the names of the flags that set them."""
    reply = cli.api.get(_CONFIGURATION)
    if cli.json:
        cli.out.json(reply)
        return
    settings = reply["SchedulerConfig"]
    switches = [(name, formats.flag(_part(settings, part).get(key))) for name, (part, key, _) in _SWITCHES.items()]
    cli.out.fields(
        [("scheduler-algorithm", settings["SchedulerAlgorithm"]), *switches, ("index", settings["ModifyIndex"])]
    )


def _part(settings: Json, name: str) -> Json:
    return settings.setdefault(name, {}) if name else settings


def _switch_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    for name, (_, key, text) in reversed(_SWITCHES.items()):
        function = click.option(f"--{name}/--no-{name}", key, default=None, help=text)(function)
    return function


@command()
@click.option(
    "--scheduler-algorithm", "algorithm", type=click.Choice(["binpack", "spread"]), help="How to choose nodes."
)
@_switch_flags
@click.option("--check-index", type=click.IntRange(0), metavar="INDEX", help="Only if they are still at this index.")
@json_flag
def set_config(cli: Invocation, algorithm: str | None, check_index: int | None, **switches: bool | None) -> None:
    """Change some of the scheduler's settings. A switch takes =true or =false."""
    if algorithm is None and all(value is None for value in switches.values()):
        raise Invalid("Give a setting to change.")
    cli.announces_pause = switches["PauseEvalBroker"] is None
    # Always a check-and-set, or this could undo a pause that someone set a moment ago.
    for _ in range(_ATTEMPTS if check_index is None else 1):
        settings = cli.api.get(_CONFIGURATION)["SchedulerConfig"]
        settings["SchedulerAlgorithm"] = algorithm or settings["SchedulerAlgorithm"]
        for part, key, _text in _SWITCHES.values():
            if switches[key] is not None:
                _part(settings, part)[key] = switches[key]
        reply = cli.api.put(
            _CONFIGURATION, settings, cas=settings["ModifyIndex"] if check_index is None else check_index
        )
        if reply["Updated"]:
            cli.report(reply, "The scheduler's settings are changed.")
            return
    raise Conflict(f"The settings have been changed meanwhile, and are at index {settings['ModifyIndex']}. Look again.")


@command()
@click.argument("count", type=click.IntRange(0), required=False)
@json_flag
def workers(cli: Invocation, count: int | None) -> None:
    """Show or set the number of schedulers. With 0, nothing is scheduled."""
    path = route("agent", "schedulers", "config")
    settings = cli.api.get(path)
    if count is not None:
        settings = cli.api.put(
            path, {"num_schedulers": count, "enabled_schedulers": settings.get("enabled_schedulers")}
        )
    cli.report(settings, f"Schedulers = {settings['num_schedulers']}")
