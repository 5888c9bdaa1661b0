"""A task's environment, and the `${...}` names that are filled in on the node."""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from steppe.drivers import driver_spec
from steppe.model.allocation import Allocation
from steppe.model.errors import Invalid
from steppe.model.group import PortRequest
from steppe.model.node import Node
from steppe.model.task import Task
from steppe.node.credentials.task_api import SOCKET, has_socket
from steppe.node.storage.folders import SECRETS, SHARED, AllocationFolder

# The agent's own credentials, which its tasks do not inherit.
WITHHELD = frozenset(
    {
        "STEPPE_TOKEN",
        "STEPPE_JOIN_TOKEN",
        "NOMAD_TOKEN",
        "NOMAD_LICENSE",
        "CONSUL_TOKEN",
        "CONSUL_HTTP_TOKEN",
        "VAULT_TOKEN",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "GOOGLE_APPLICATION_CREDENTIALS",
    }
)

_REFERENCE = re.compile(r"\$\{([\w.\-]+)\}")
_ENV_REFERENCE = re.compile(r"\$\$\{|" + _REFERENCE.pattern)
_CONFIG_REFERENCE = re.compile(r'\$\$\{|\$\{\s*(?:([\w.\-]+)|env\["([^"]+)"\])\s*\}')
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.]")
_NODE_NAMES = ("node.", "attr.", "meta.")
_MASTER_PORTS = range(10_000, 20_000)  # below the usual dynamic ports, and those that the kernel hands out


class Host(msgspec.Struct, frozen=True):
    """What the node contributes to a task's environment."""

    node: Node
    region: str
    environment: Mapping[str, str]  # the agent's

    def lookup(self, name: str) -> str | None:
        return self.region if name == "node.region" else self.node.lookup(name)


class TaskEnv(msgspec.Struct, frozen=True):
    """The names that one task, or a group's services, can use."""

    host: Host
    environment: dict[str, str]
    secrets: Mapping[str, str] = {}  # the items of `secret` blocks, which are no variables

    def lookup(self, name: str) -> str | None:
        value = self.host.lookup(name)
        if value is None:
            value = self.environment.get(name, self.secrets.get(name))
        if value is None and name.startswith("NOMAD_"):
            value = self.environment.get(_shell_name(name))
        return value

    def fill(self, text: str) -> str:
        """Interpolate `${...}`. An unknown name stays as it is."""
        return _fill(text, self.lookup)

    def fill_config(self, value: Any) -> Any:
        """A driver's config, at any depth. `$${` is a literal `${`, and a name that the node lacks is an error."""
        if isinstance(value, str):
            return _CONFIG_REFERENCE.sub(self._config_value, value)
        if isinstance(value, dict):
            return {key: self.fill_config(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.fill_config(each) for each in value]
        return value

    def _config_value(self, reference: re.Match[str]) -> str:
        if reference[0] == "$${":
            return "${"
        name = reference[1] or reference[2]
        value = self.lookup(name)
        if value is None and name.startswith(_NODE_NAMES):
            raise Invalid(
                f"The task's config uses ${{{name}}}, which this node does not have. "
                "Add a constraint that it `is_set`, or correct the name."
            )
        return reference[0] if value is None else value  # anything else may be a shell's variable


class Mapped(msgspec.Struct, frozen=True):
    """One of an allocation's ports."""

    address: str
    outside: int
    inside: int


def scope_of(
    host: Host,
    allocation: Allocation,
    folder: AllocationFolder,
    task: Task | None,
    rendered: Mapping[str, str] = {},
    submitted: Mapping[str, str] = {},
    restarts: int = 0,
    tokens: Mapping[str, str] = {},
    secrets: Mapping[str, str] = {},
) -> TaskEnv:
    """A task's variables, or without a task the group's. `rendered` is what the task's templates add.

    `submitted`, the submitter's environment, is a secret. So only the task's `env` can refer to it.
    """
    on_host = task is None or not driver_spec(task.driver).isolated
    inherits = task is None or (driver_spec(task.driver).inherits_environment and not allocation.job.environment_id)
    given = dict(host.environment) if inherits else {}
    for name in WITHHELD:
        given.pop(name, None)
    given |= (
        _identity(host, allocation) | _ports(host, allocation, task) | _batch(allocation, restarts) | _gang(allocation)
    )
    given["NOMAD_ALLOC_DIR"] = f"{folder.root}/{SHARED}" if on_host else "/alloc"
    if task:
        home = f"{folder.root}/{task.name}" if on_host else ""
        given |= {"NOMAD_TASK_DIR": f"{home}/local", "NOMAD_SECRETS_DIR": f"{home}/{SECRETS}"}
        given |= {"NOMAD_TASK_NAME": task.name} | _resources(host, allocation, task)
        given |= tokens
        if has_socket(allocation.job, task):
            given["NOMAD_UNIX_ADDR"] = f"unix://{home}/{SECRETS}/{SOCKET}"
    given |= _meta(TaskEnv(host, given), allocation, task)
    own = {}
    if task and task.env:
        own = _own_variables(TaskEnv(host, {**submitted, **given, **rendered}, secrets), task.env)
    if own.get("SLURM_RESTART_COUNT") == "0":  # scripts tell a first run by its absence
        del own["SLURM_RESTART_COUNT"]
    return TaskEnv(host, {**given, **own, **rendered}, secrets)


def mapped_ports(host: Host, allocation: Allocation, task: Task | None = None) -> dict[str, Mapped]:
    """Ports by label. A task also has its `port_map`, and its own `network` block's ports by their short labels."""
    machine, requests = host.node.fingerprint, {each.label: each for each in allocation.group.ports}
    port_map = {label: to for block in task.config.get("port_map", ()) for label, to in block.items()} if task else {}
    found, own = {}, {}
    for port in allocation.ports:
        request = requests.get(port.label) or PortRequest(port.label)
        ip = machine.host_networks.get(request.host_network, machine.address)
        found[port.label] = Mapped(ip, port.value, port.to if port.to > 0 else port.value)
        if task and request.task in ("", task.name):
            to = port_map.get(request.own_label)
            own[request.own_label] = Mapped(ip, port.value, to) if isinstance(to, int) else found[port.label]
    return found | own


def address(ip: str, port: int) -> str:
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


def _identity(host: Host, allocation: Allocation) -> dict[str, str]:
    job = allocation.job
    return {
        "NOMAD_ALLOC_ID": allocation.id,
        "NOMAD_SHORT_ALLOC_ID": allocation.id[:8],
        "NOMAD_ALLOC_NAME": allocation.name,
        "NOMAD_ALLOC_INDEX": str(allocation.slot),
        "NOMAD_GROUP_NAME": allocation.group_name,
        "NOMAD_JOB_ID": job.id,
        "NOMAD_JOB_NAME": job.name or job.id,
        "NOMAD_NAMESPACE": job.namespace,
        "NOMAD_REGION": host.region,
        "NOMAD_DC": host.node.fingerprint.datacenter,
        "STEPPE_JOB_ID": job.id,
    } | ({"NOMAD_JOB_PARENT_ID": job.parent_id} if job.parent_id else {})


def _resources(host: Host, allocation: Allocation, task: Task) -> dict[str, str]:
    resources, machine = task.resources, host.node.fingerprint
    variables = {
        "NOMAD_CPU_LIMIT": str(resources.cores * machine.core_mhz or resources.cpu),
        "NOMAD_MEMORY_LIMIT": str(resources.memory_mb),
    }
    if allocation.oversubscribed and resources.memory_max_mb:
        variables["NOMAD_MEMORY_MAX_LIMIT"] = str(resources.memory_max_mb)
    if any(each.type == "gpu" for each in machine.devices):  # a task that was granted none sees none
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(allocation.gpus_of(task.name))
        variables["NVIDIA_VISIBLE_DEVICES"] = variables["CUDA_VISIBLE_DEVICES"] or "void"
    return variables


def _ports(host: Host, allocation: Allocation, task: Task | None) -> dict[str, str]:
    variables: dict[str, str] = {}
    for given, port in mapped_ports(host, allocation, task).items():
        label, outside = _shell_name(given), address(port.address, port.outside)
        variables |= {
            f"NOMAD_IP_{label}": port.address,
            f"NOMAD_PORT_{label}": str(port.inside),
            f"NOMAD_ADDR_{label}": outside,
            f"NOMAD_HOST_PORT_{label}": str(port.outside),
        }
        for spelling in (label, given):  # Nomad leaves a dash in these three, where a shell cannot read it
            variables |= {
                f"NOMAD_HOST_IP_{spelling}": port.address,
                f"NOMAD_HOST_ADDR_{spelling}": outside,
                f"NOMAD_ALLOC_PORT_{spelling}": str(port.inside),
            }
    return variables


def _batch(allocation: Allocation, restarts: int) -> dict[str, str]:
    if not allocation.job.runs_to_completion:
        return {}
    index = {"STEPPE_ARRAY_INDEX": str(allocation.slot)} if allocation.job.is_array else {}
    return {"STEPPE_RESTART_COUNT": str(allocation.restart_count + restarts), **index}


def _gang(allocation: Allocation) -> dict[str, str]:
    roster = allocation.roster
    if roster is None:
        return {}
    drawn = _MASTER_PORTS[zlib.crc32("/".join(allocation.job.key).encode()) % len(_MASTER_PORTS)]
    variables = {
        "RANK": str(allocation.rank),
        "WORLD_SIZE": str(len(roster.hosts)),
        "MASTER_ADDR": roster.hosts[0],
        "MASTER_PORT": str(roster.ports.get("master", (0,))[0] or drawn),
        "STEPPE_GANG_RANK": str(allocation.rank),
        "STEPPE_GANG_SIZE": str(len(roster.hosts)),
        "STEPPE_GANG_HOSTS": ",".join(roster.hosts),
    }
    for label, ports in roster.ports.items():
        members = (address(ip, port) if port else "" for ip, port in zip(roster.hosts, ports, strict=True))
        variables[f"STEPPE_GANG_ADDRS_{_shell_name(label)}"] = ",".join(members)
    return variables


def _meta(scope: TaskEnv, allocation: Allocation, task: Task | None) -> dict[str, str]:
    job = allocation.job
    optional = dict.fromkeys(job.parameterized.meta_optional, "") if job.parameterized else {}
    meta = optional | job.meta | allocation.group.meta | (task.meta if task else {})
    exact = {f"NOMAD_META_{_shell_name(scope.fill(key))}": scope.fill(value) for key, value in meta.items()}
    return {name.upper(): value for name, value in exact.items()} | exact


def _own_variables(scope: TaskEnv, variables: Mapping[str, str]) -> dict[str, str]:
    """A task's `env`. Variables may refer to each other. One that refers to itself, like PATH, gets the outer value."""
    values: dict[str, str] = {}
    unfinished: set[str] = set()

    def lookup(name: str) -> str | None:
        if name not in variables or name in unfinished:
            return scope.lookup(name)
        if name not in values:
            unfinished.add(name)
            values[name] = _fill(variables[name], lookup, _ENV_REFERENCE)
            unfinished.remove(name)
        return values[name]

    return {scope.fill(name): lookup(name) or "" for name in variables}


def _fill(text: str, lookup: Callable[[str], str | None], references: re.Pattern[str] = _REFERENCE) -> str:
    if "${" not in text:
        return text

    def value(reference: re.Match[str]) -> str:
        found = lookup(reference[1]) if reference[1] else "${"
        return reference[0] if found is None else found

    return references.sub(value, text)


def _shell_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name)
