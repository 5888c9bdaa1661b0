"""Agent configuration files, read into settings."""

from collections.abc import Sequence
from pathlib import Path

from steppe.config.reader import Reader
from steppe.config.settings import AgentSettings, HistorySettings, NodeSettings, ServerSettings
from steppe.hcl.source import MAX_FILE_SIZE, HclError, Source, read_source
from steppe.model.cluster import SchedulerSettings
from steppe.model.errors import Invalid
from steppe.model.group import Size

_SUFFIXES = (".hcl", ".json")
_SCHEDULER = ("server", "default_scheduler_config")


def load_settings(
    paths: Sequence[Path], *, server: bool = False, node: bool = False
) -> tuple[AgentSettings, list[str]]:
    """Reads files and folders, later over earlier, and returns the settings with any warnings. Raises Invalid.

    A role is on if its block says `enabled = true`, or if `server` or `node` does.
    """
    reader = Reader()
    for path in paths:
        sources = _sources(path)
        if not sources:
            reader.warnings.append(f'The folder "{path}" has no .hcl or .json files.')
        for source in sources:
            reader.read(source)

    roles = {"server": server, "client": node}
    for role in roles:
        enabled = reader.sections[role,].pop("enabled", None)
        roles[role] |= bool(enabled)
        if enabled is None and not roles[role] and (role,) in reader.places:
            reader.warnings.append(
                reader.places[role,].locate(f"The {role} block has no effect without enabled = true.")
            )
    roles["plugin"] = roles["client"]
    refusals = [refusal for path, refusal in reader.refusals.items() if roles.get(path[0], True)]
    if refusals:
        raise Invalid("\n".join(map(str, refusals)))

    fields = reader.sections[()] | reader.sections["ports",]
    if address := reader.sections["addresses",].get("http_address"):
        fields["bind_address"] = address
    fields["server"] = _server(reader) if roles["server"] else None
    fields["node"] = _node(reader) if roles["client"] else None
    fields["history"] = HistorySettings(**reader.sections["history",])
    return AgentSettings(**fields), reader.warnings


def _sources(path: Path) -> list[Source]:
    try:
        files = [path]
        if path.is_dir():
            names = sorted(name for name in path.iterdir() if not name.name.startswith((".", "#")))
            files = [file for file in names if file.suffix in _SUFFIXES and not file.is_dir()]
        return [_source(file) for file in files]
    except OSError as error:
        raise Invalid(f'Cannot read the configuration at "{error.filename or path}": {error.strerror}.') from None


def _source(path: Path) -> Source:
    with path.open("rb") as file:
        return read_source(file.read(MAX_FILE_SIZE + 1), str(path))


def _server(reader: Reader) -> ServerSettings:
    scheduler = reader.sections[_SCHEDULER] | reader.sections[*_SCHEDULER, "preemption_config"]
    default = SchedulerSettings(**scheduler) if scheduler else None
    return ServerSettings(**reader.sections["server",], default_scheduler_config=default)


def _node(reader: Reader) -> NodeSettings:
    fields = dict(reader.sections["client",])
    joined = reader.sections["client", "server_join"].get("join", ())
    fields["servers"] = tuple(dict.fromkeys((*fields.get("servers", ()), *joined)))

    reserved = dict(reader.sections["client", "reserved"])
    fields["reserved_ports"] = reserved.pop("reserved_ports", ())
    fields["reserved"] = Size(**reserved)

    options = reader.sections["client", "options"] | reader.sections["plugin", "raw_exec", "config"]
    allowed = "raw_exec" in (options.get("allowed_drivers") or ["raw_exec"])
    fields["raw_exec"] = (
        options.get("raw_exec", False) and allowed and "raw_exec" not in options.get("denied_drivers", ())
    )

    settings = NodeSettings(**fields, devices=tuple(reader.devices.values()))
    if settings.min_dynamic_port > settings.max_dynamic_port:
        place = reader.places.get(("client", "min_dynamic_port")) or reader.places["client", "max_dynamic_port"]
        raise HclError(
            place,
            f"min_dynamic_port ({settings.min_dynamic_port}) is above max_dynamic_port ({settings.max_dynamic_port}).",
        )
    return settings
