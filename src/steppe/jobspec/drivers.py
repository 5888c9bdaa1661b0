"""Each driver's `config` block, checked at submit so that a mistake does not wait to fail on a node."""

import re
from typing import Any, NamedTuple

from steppe.jobspec.errors import quoted
from steppe.jobspec.unsupported import refusals, rows_of
from steppe.jobspec.values import BadValue, Reader, whole, wrong_type
from steppe.model.errors import did_you_mean


def _word(value: object) -> str:
    """As anywhere in HCL, a number or a boolean will do for a string."""
    if isinstance(value, str):
        if "\0" in value:
            raise BadValue("must not hold a null character.")
        return value
    if isinstance(value, bool | int | float):
        return str(value).lower()
    raise wrong_type("a string", value)


def _words(value: object) -> list[str]:
    if not isinstance(value, list):
        raise wrong_type('a list of strings, such as ["-c", "date"]', value)
    return [_word(item) for item in value]


def _absolute_path(value: object) -> str:
    path = _word(value)
    if path and not path.startswith(("/", "${")):
        raise wrong_type('an absolute path, such as "${NOMAD_TASK_DIR}/app"', value)
    return path


def _oom_score(value: object) -> object:
    return whole(0, 1000)(int(value) if isinstance(value, str) and re.fullmatch("-?[0-9]{1,9}", value) else value)


class _Driver(NamedTuple):
    options: dict[str, Reader]
    required: tuple[str, ...]


_DRIVERS = {
    "raw_exec": _Driver(
        {
            "command": _word,
            "args": _words,
            "work_dir": _absolute_path,
            "denied_envvars": _words,
            "oom_score_adj": _oom_score,
        },
        required=("command",),
    ),
}


def read_config(name: str, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The config with each option in its own type, and the problems with it."""
    driver = _DRIVERS.get(name)
    if driver is None:  # the driver itself is what gets refused
        return given, []
    config, problems = {}, []
    for option, value in given.items():
        if value is None:
            continue
        if option in driver.options:
            try:
                config[option] = driver.options[option](value)
            except BadValue as error:
                problems.append(f"`{option}` in `config` {error.complaint}")
        elif option in rows_of(name):
            problems += refusals(name, {option: value})
        else:
            hint = did_you_mean(option[:100].lower(), driver.options) or f" It has {', '.join(driver.options)}."
            problems.append(f"the {name} driver has no option {quoted(option)}.{hint}")
    for option in driver.required:
        if given.get(option) in (None, ""):
            problems.append(f"`config` has no `{option}`, which the {name} driver needs.")
    return config, problems
