"""Each driver's `config` block, checked at submit so that a mistake does not wait to fail on a node."""

import re
from collections.abc import Iterable
from typing import Any

from steppe.hcl.duration import parse_duration
from steppe.jobspec.errors import quoted
from steppe.jobspec.unsupported import refusals, rows_of
from steppe.jobspec.values import BadValue, Reader, choice, flag, whole, wrong_type
from steppe.model.capabilities import capability
from steppe.model.errors import Invalid, did_you_mean
from steppe.model.task import SIMULATED_DRIVER


def _word(value: object) -> str:
    """As anywhere in HCL, a number or a boolean will do for a string."""
    if isinstance(value, str):
        if "\0" in value:
            raise BadValue("must not hold a null character.")
        return value
    if isinstance(value, bool | int | float):
        return str(value).lower()
    raise wrong_type("a string", value)


def _list_of(read: Reader) -> Reader:
    def read_all(value: object) -> list[Any]:
        if not isinstance(value, list):
            raise wrong_type('a list of strings, such as ["-c", "date"]', value)
        return [read(item) for item in value]

    return read_all


def _once_known(read: Reader) -> Reader:
    """A value with a reference in it is judged by the node, which fills that in."""
    return lambda value: _word(value) if isinstance(value, str) and "${" in value else read(value)


def _number(low: int, high: int = 2**63 - 1) -> Reader:
    def read(value: object) -> object:
        spelt = isinstance(value, str) and re.fullmatch("-?[0-9]{1,19}", value)
        return whole(low, high)(int(spelt[0]) if spelt else value)

    return _once_known(read)


def _shaped(pattern: str, wanted: str) -> Reader:
    def read(value: object) -> str:
        if not re.fullmatch(pattern, word := _word(value), re.DOTALL):
            raise wrong_type(wanted, value)
        return word

    return _once_known(read)


def _parsed_by(parse: Reader) -> Reader:
    def read(value: object) -> str:
        try:
            parse(word := _word(value))
        except Invalid as error:
            raise BadValue(f"is wrong. {error}") from None
        return word

    return _once_known(read)


def _objects(value: object) -> list[dict[str, Any]]:
    """A block arrives as a list of objects, and an argument as one."""
    objects: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in objects):
        raise wrong_type("a block", value)
    return objects


def _map_of(read: Reader) -> Reader:
    return lambda value: [{_word(key): read(item) for each in _objects(value) for key, item in each.items()}]


class _Options:
    def __init__(self, options: dict[str, Reader], *, required: Iterable[str] = (), repeats: bool = False) -> None:
        self.options, self.required, self._repeats = options, tuple(required), repeats

    def hint(self, unknown: str) -> str:
        return did_you_mean(unknown[:100].lower(), self.options) or f" It has {', '.join(self.options) or 'none'}."

    def __call__(self, value: object) -> list[dict[str, Any]]:
        """Reads them as a block inside `config`."""
        blocks = _objects(value)
        if len(blocks) > 1 and not self._repeats:
            raise BadValue("is given more than once. Keep one.")
        return [self._block(block) for block in blocks]

    def _block(self, given: dict[str, Any]) -> dict[str, Any]:
        block = {}
        for option, value in given.items():
            if option not in self.options:
                raise BadValue(f"has no option {quoted(option)}.{self.hint(option)}")
            try:
                if value is not None:
                    block[option] = self.options[option](value)
            except BadValue as error:
                raise BadValue(f"has a `{option}` that {error.complaint}") from None
        for option in self.required:
            if not block.get(option):
                raise BadValue(f"needs `{option}`.")
        return block


_WORDS = _list_of(_word)
_WORD_MAP = _map_of(_word)
_FLAG = _once_known(lambda value: value == "true" if value in ("true", "false") else flag(value))
_ABSOLUTE_PATH = _shaped("(/.*)?", 'an absolute path, such as "${NOMAD_TASK_DIR}/app"')
_CAPABILITIES = _list_of(_parsed_by(capability))
_OOM_SCORE = _number(0, 1000)

_MOUNTS = _Options(
    {
        "type": _once_known(lambda value: choice("bind", "volume", "tmpfs")(value) or "volume"),
        "target": _word,
        "source": _word,
        "readonly": _FLAG,
        "bind_options": _Options({"propagation": _word}),
        "tmpfs_options": _Options({"size": _number(0), "mode": _number(0, 0o7777)}),
        "volume_options": _Options(
            {"no_copy": _FLAG, "labels": _WORD_MAP, "driver_config": _Options({"name": _word, "options": _WORD_MAP})}
        ),
    },
    required=["target"],
    repeats=True,
)

_DOCKER: dict[str, Reader] = {
    "image": _shaped(r"[\w.:/@+\[\]-]*", 'the name of an image, such as "redis:7"'),
    "image_pull_timeout": _parsed_by(parse_duration),
    "auth": _Options(dict.fromkeys(("username", "password", "email", "server_address"), _word)),
    **dict.fromkeys(("command", "load", "work_dir", "hostname", "runtime", "volume_driver", "cpuset_cpus"), _word),
    **dict.fromkeys(("network_mode", "ipc_mode", "pid_mode", "uts_mode", "userns_mode", "cgroupns"), _word),
    **dict.fromkeys(("mac_address", "ipv4_address", "ipv6_address"), _word),
    **dict.fromkeys(("args", "entrypoint", "ports", "group_add", "security_opt", "tmpfs", "extra_hosts"), _WORDS),
    **dict.fromkeys(("dns_servers", "dns_search_domains", "dns_options", "network_aliases"), _WORDS),
    **dict.fromkeys(("force_pull", "auth_soft_fail", "privileged", "init", "interactive", "tty"), _FLAG),
    **dict.fromkeys(("readonly_rootfs", "cpu_hard_limit"), _FLAG),
    **dict.fromkeys(("memory_hard_limit", "shm_size", "pids_limit"), _number(0)),
    **dict.fromkeys(("labels", "sysctl", "storage_opt"), _WORD_MAP),
    **dict.fromkeys(("cap_add", "cap_drop"), _CAPABILITIES),
    **dict.fromkeys(("mount", "mounts"), _MOUNTS),
    "volumes": _list_of(_shaped("[^:]+:[^:]+(:[^:]*)?", '"SOURCE:TARGET" or "SOURCE:TARGET:OPTIONS"')),
    "port_map": _map_of(_number(1, 65535)),
    "ulimit": _map_of(_shaped("-?[0-9]{1,18}(:-?[0-9]{1,18})?", '"LIMIT" or "SOFT:HARD", in numbers')),
    "cpu_cfs_period": _number(0, 1_000_000),
    "oom_score_adj": _OOM_SCORE,
    "logging": _Options({"type": _word, "driver": _word, "config": _WORD_MAP}),
    "healthchecks": _Options({"disable": _FLAG}),
    "devices": _Options(
        dict.fromkeys(("host_path", "container_path", "cgroup_permissions"), _word),
        required=["host_path"],
        repeats=True,
    ),
}

_PROCESS: dict[str, Reader] = {"command": _word, "args": _WORDS, "work_dir": _ABSOLUTE_PATH}
_DRIVERS = {
    "docker": _Options(_DOCKER, required=["image"]),
    "exec": _Options(_PROCESS | {"cap_add": _CAPABILITIES, "cap_drop": _CAPABILITIES}, required=["command"]),
    "raw_exec": _Options(_PROCESS | {"denied_envvars": _WORDS, "oom_score_adj": _OOM_SCORE}, required=["command"]),
    SIMULATED_DRIVER: _Options({}),
}


def read_config(name: str, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The config with each option in its own type, and the problems with it. Every block becomes a list of objects."""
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
            problems.append(f"the {name} driver has no option {quoted(option)}.{driver.hint(option)}")
    for option in driver.required:
        if given.get(option) in (None, ""):
            problems.append(f"`config` has no `{option}`, which the {name} driver needs.")
    return config, problems
