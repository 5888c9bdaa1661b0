"""A task's `config` block, checked against its driver's declaration at submit, so that no mistake waits for a node."""

import re
from typing import Any

from steppe.drivers import DRIVERS
from steppe.drivers.spec import OneOf, OptionBlock, OptionType, ParsedText, TextPattern, WholeNumber, WordOrWords
from steppe.jobspec.errors import JobPlace, quoted
from steppe.jobspec.unsupported import rows_of
from steppe.jobspec.values import BadValue, choice, flag, whole, wrong_type
from steppe.model.errors import Invalid, did_you_mean

_COMPOUND = (list, dict, OptionBlock, WordOrWords)


def _word(value: object) -> str:
    """As anywhere in HCL, a number or a boolean will do for a string."""
    if isinstance(value, str):
        if "\0" in value:
            raise BadValue("must not hold a null character.")
        return value
    if isinstance(value, bool | int | float):
        return str(value).lower()
    raise wrong_type("a string", value)


def _objects(value: object) -> list[dict[str, Any]]:
    """A block arrives as a list of objects, and an argument as one."""
    objects: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in objects):
        raise wrong_type("a block", value)
    return objects


def _read(kind: OptionType, value: object) -> Any:
    if kind is str or (isinstance(value, str) and "${" in value and not isinstance(kind, _COMPOUND)):
        return _word(value)  # a value with a reference in it is judged by the node, which fills that in
    match kind:
        case [item_kind]:
            if not isinstance(value, list):
                raise wrong_type('a list of strings, such as ["-c", "date"]', value)
            return [_read(item_kind, item) for item in value]
        case dict():
            return [{_word(key): _read(kind[str], item) for each in _objects(value) for key, item in each.items()}]
        case OptionBlock():
            if len(blocks := _objects(value)) > 1 and not kind.repeats:
                raise BadValue("is given more than once. Keep one.")
            return [_read_block(kind, block) for block in blocks]
        case WordOrWords():
            return _read([str], value if isinstance(value, list) else [value])
        case WholeNumber(low, high):
            spelt = isinstance(value, str) and re.fullmatch("-?[0-9]{1,19}", value)
            return whole(low, high)(int(spelt[0]) if spelt else value)
        case OneOf(words, default):
            return choice(*words)(value) or default
        case TextPattern(pattern, wanted):
            if not re.fullmatch(pattern, word := _word(value), re.DOTALL):
                raise wrong_type(wanted, value)
            return word
        case ParsedText(parse):
            try:
                parse(word := _word(value))
            except Invalid as error:
                raise BadValue(f"is wrong. {error}") from None
            return word
    assert kind is bool, f"{kind!r} is not the type of an option"
    return value == "true" if value in ("true", "false") else flag(value)


def _read_block(kind: OptionBlock, given: dict[str, Any]) -> dict[str, Any]:
    block = {}
    for option, value in given.items():
        if option not in kind.options:
            raise BadValue(_no_such_option(kind, option)).at(option)
        try:
            if value is not None:
                block[option] = _read(kind.options[option], value)
        except BadValue as error:
            raise BadValue(f"has a `{option}` that {error.complaint}").at(option, *error.place) from None
    for option in kind.required:
        if not block.get(option):
            raise BadValue(f"needs `{option}`.")
    return block


def _no_such_option(kind: OptionBlock, unknown: str) -> str:
    hint = did_you_mean(unknown[:100].lower(), kind.options) or f" It has {', '.join(kind.options) or 'none'}."
    return f"has no option {quoted(unknown)}.{hint}"


def read_config(name: str, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, JobPlace]]:
    """The config with each option in its own type, and each problem's place. A block becomes a list of objects."""
    if name not in DRIVERS:  # the driver itself is what gets refused
        return given, {}
    kind, config, problems = DRIVERS[name].config, {}, dict[str, JobPlace]()
    for option, value in given.items():
        if value is None:
            continue
        if option in kind.options:
            try:
                config[option] = _read(kind.options[option], value)
            except BadValue as error:
                problems[f"`{option}` in `config` {error.complaint}"] = (option, *error.place)
        elif refusal := rows_of(name).get(option):
            if refusal.asks(value):
                problems[refusal.complaint(value)] = (option,)
        else:
            problems[f"the {name} driver {_no_such_option(kind, option)}"] = (option,)
    for option in kind.required:
        if given.get(option) in (None, ""):
            problems[f"`config` has no `{option}`, which the {name} driver needs."] = (option,)
    if kind.needs_one_of and not any(map(given.get, kind.needs_one_of)):
        problems[f"the {name} driver needs `{'` or `'.join(kind.needs_one_of)}` in `config`."] = ()
    return config, problems
