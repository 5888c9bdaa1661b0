"""From a run's options to `PUT /v1/runs`. Tools submit in loops, so this module imports little."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from steppe.client import submitter
from steppe.client.api import Api, Json, route
from steppe.client.history import When, every_page, when_number
from steppe.client.indexes import index_text
from steppe.client.job import Job
from steppe.client.outcome import RUN_WORK
from steppe.client.submitter import Word, literal, utf8
from steppe.client.units import Duration, Memory, read_duration_ns, read_memory_mb, read_start_ns
from steppe.model.errors import Invalid, did_you_mean

GROUP = TASK = "main"
USUAL_MAX_REQUEUES = 100
_DISK_MB = 110  # little more than its logs, since a run keeps its files elsewhere
_RETRY_DELAY, _RETRY_INTERVAL = 5, 3650 * 86400  # seconds
_CONDITIONS = ("success", "failure", "any", "start")
_INTERPRETER = r"python[0-9.]*|(ba|z)?sh|perl|ruby|node|julia|Rscript"
_RUNS_PER_PAGE = 1000
MAX_SCRIPT_BYTES = 512 << 10


class RunOptions(NamedTuple):
    """All that a submitter can ask of a run. Text is taken literally, but for `node_env` and `constraints`."""

    command: Sequence[Word] = ()
    script: bytes = b""  # kept secret; its path on the node follows the command, and `script_args` follow that
    script_args: Sequence[Word] = ()
    name: str = ""  # by default that of the program or its script
    cores: int | None = None  # 1, unless `cpu` is given
    cpu: int | None = None  # MHz, in place of whole cores
    memory: Memory = "1G"
    exclusive: bool = False  # no other batch work shares its node, and it may use all the cores
    unlimited_memory: bool = False  # for an exclusive run, which then needs only `memory` to start
    disk: Memory = _DISK_MB
    gpus: int = 0
    gpu_model: str = ""  # a device's name, such as "nvidia/gpu/A100"
    gpu_constraints: Sequence[Json] = ()  # in the API's shape
    time: Duration | None = None
    queue: str = ""
    priority: int | None = None
    preemptible: bool = True
    node_pool: str = ""
    constraints: Sequence[str | Json] = ()  # such as "meta.rack = r1", or in the API's shape
    array: str | Iterable[int] | None = None  # such as "3,5-9:2%2"
    nodes: int | None = None  # makes a gang
    after: "str | int | Job | Iterable[str | int | Job | Json]" = ()  # "ID", "ID:STATUS", or in the API's shape
    output: Word = ""
    error: Word = ""  # by default the same file as `output`
    input: Word = ""
    append: bool = False
    retries: int = 0
    signal: str = ""  # such as "USR1@5m"
    requeue: bool | int = False  # at the time limit; a number says how often
    kill_timeout: Duration | None = None
    hold: bool = False
    begin: Duration | datetime | None = None
    image: str = ""
    meta: Mapping[str, str] = {}
    env: Mapping[str, Word] = {}  # over the environment; part of the job, and so no secret
    node_env: Mapping[str, str] = {}  # the same, but the node fills in `${...}`
    folder: Word | None = None  # by default the submitter's; empty for the task's own
    environment: Mapping[str, str] | None = None  # by default the submitter's; it is kept secret
    must_fit: bool = False  # refuse a run that no node could take, where otherwise it would wait for one
    idempotency_token: str = ""  # by default a new one

    @classmethod
    def of(cls, command: Sequence[Word], keywords: Mapping[str, object]) -> "RunOptions":
        for name in keywords:
            if name not in cls._fields:
                raise TypeError(f'A run has no option "{name}".{did_you_mean(name, cls._fields)}')
        return cls(command, **keywords)  # type: ignore[arg-type]


class RunVariant(NamedTuple):
    """One of several runs that are submitted together. Its command has the same program as the others'."""

    command: Sequence[Word]
    name: str = ""
    env: Mapping[str, Word] = {}
    meta: Mapping[str, str] = {}


class SubmittedRuns(NamedTuple):
    jobs: list[Job]
    warnings: list[str]


def submit_runs(api: Api, options: RunOptions, variants: Sequence[RunVariant] | None = None) -> SubmittedRuns:
    """One run, or one for each variant: all or none, and once, even if the request has to be repeated."""
    namespace = api.settings.namespace or "default"
    if namespace == "*":
        raise Invalid('A run goes into one namespace, and "*" stands for all. Name one.')
    environment = options.environment
    if environment is None:
        environment = {} if options.image else submitter.own_environment(api.settings.address)
    environment, warnings = submitter.carried_environment(environment)
    body = request_body(options._replace(environment=environment), variants)
    reply = api.put_until_sure(route("runs"), body, namespace=namespace)
    jobs = [Job(api, number, namespace, work=RUN_WORK) for number in reply["IDs"]]
    return SubmittedRuns(jobs, warnings + [reply["Warnings"]] * bool(reply.get("Warnings")))


def list_runs(
    api: Api, *, since: When | None = None, until: When | None = None, limit: int = 0, **filters: object
) -> Iterator[Json]:
    """Live and past batch jobs, newest first. `limit` only spares the server more than will be read."""
    span = {
        "since": when_number(since),
        "until": when_number(until),
        "per_page": min(limit or _RUNS_PER_PAGE, _RUNS_PER_PAGE),
    }
    return every_page(api, route("runs"), {name: value for name, value in (filters | span).items() if value})


def request_body(options: RunOptions, variants: Sequence[RunVariant] | None = None) -> Json:
    words = _words(options.command, may_be_empty=bool(options.image))
    indexes, pace = _array(options)
    enough_cores = [f"attr.cpu.numcores >= {options.cores}"] if options.exclusive and options.cores else []
    job = {
        "Name": utf8(options.name, "The name") or _default_name(words) or options.image,
        "Type": "batch",
        "Priority": None if options.priority is None else _whole(options.priority, "The priority", 1),
        "Queue": options.queue,
        "NodePool": options.node_pool,
        "Constraints": list(map(_constraint, [*_listed(options.constraints), *enough_cores])),
        "After": _dependencies(options),
        "MaxConcurrent": pace,
        "Held": options.hold,
        "StartAfter": None if options.begin is None else read_start_ns(options.begin),
        "Meta": _meta(options.meta),
        "TaskGroups": [_group(options, words, indexes)],
    }
    job = _given(job) | ({} if options.preemptible else {"Preemptible": False})
    return {
        "Job": job | ({} if options.nodes is None else {"Gang": {"Same": ""}}),
        "Runs": None if variants is None else [_row(each, words) for each in variants],
        "Environment": dict(options.environment or {}) | _script(options),
        "MustFit": options.must_fit,
        "IdempotencyToken": options.idempotency_token or os.urandom(16).hex(),
    }


def _group(options: RunOptions, words: list[str], indexes: str) -> Json:
    retries = _whole(options.retries, "The number of retries", 0)
    requeues = USUAL_MAX_REQUEUES if options.requeue is True else _whole(options.requeue or 0, "Requeues", 0)
    pause = {"Delay": read_duration_ns(_RETRY_DELAY), "Interval": read_duration_ns(_RETRY_INTERVAL)}
    group = {
        "Name": GROUP,
        "Indexes": indexes,
        "Exclusive": options.exclusive,
        "MaxRunDuration": None if options.time is None else read_duration_ns(options.time),
        "MaxRequeues": None if options.time is None else requeues,
        "EphemeralDisk": {"SizeMB": read_memory_mb(options.disk)},
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": retries, "Unlimited": False, "DelayFunction": "constant", **pause},
        "Tasks": [_task(options, words)],
    }
    if options.nodes is not None:
        group["Count"] = _whole(options.nodes, "The number of nodes", 1)
        group["Constraints"] = [{"Operand": "distinct_hosts", "RTarget": "true"}]
        group["Networks"] = [{"Mode": "host", "DynamicPorts": [{"Label": "master"}]}]
    return _given(group)


def _task(options: RunOptions, words: list[str]) -> Json:
    config: Json = {"command": literal(words[0]), "args": list(map(literal, words[1:]))} if words else {}
    if options.script and words:
        config["args"] += [
            "${NOMAD_SECRETS_DIR}/script",
            *(literal(utf8(each, "An argument")) for each in options.script_args),
        ]
    if options.image:
        config |= {"image": options.image, "work_dir": literal(utf8(options.folder or "", "The folder"))}
        config["network_mode"] = "" if options.nodes is None else "host"  # where the members' addresses are
    elif options.folder != "":
        config["work_dir"] = literal(submitter.working_folder(options.folder))
    task = {
        "Name": TASK,
        "Driver": "docker" if options.image else "host",
        "Config": _given(config),
        "Env": _variables(options.env) | dict(options.node_env),
        "Resources": _resources(options),
        "KillSignal": "SIGTERM",
        "KillTimeout": None if options.kill_timeout is None else read_duration_ns(options.kill_timeout),
        "Checkpoint": _checkpoint(options.signal),
        "Output": _files(options),
    }
    return _given(task)


def _resources(options: RunOptions) -> Json:
    if options.cpu is not None and options.cores is not None:
        raise Invalid("Give a run either cores or CPU in MHz, not both.")
    resources: Json = {"MemoryMB": read_memory_mb(options.memory)}
    cores = 1 if options.cores is None else _whole(options.cores, "The number of cores", 1)
    if options.exclusive and options.unlimited_memory:
        resources["MemoryMaxMB"] = -1
    if options.cpu is None and options.exclusive:
        resources["CPU"] = 100  # whole cores would pin it; a constraint asks for them instead
    elif options.cpu is None:
        resources["Cores"] = cores
    else:
        resources["CPU"] = _whole(options.cpu, "The CPU", 1)
    if gpus := _whole(options.gpus, "The number of GPUs", 0) or int(bool(options.gpu_model)):
        device = {"Name": options.gpu_model or "gpu", "Count": gpus, "Constraints": list(options.gpu_constraints)}
        resources["Devices"] = [_given(device)]
    return resources


def _script(options: RunOptions) -> dict[str, str]:
    if options.script and options.image:
        raise Invalid("A run in a container cannot be given a script. Put it in the image.")
    if len(options.script) > MAX_SCRIPT_BYTES:
        raise Invalid(f"The script is over {MAX_SCRIPT_BYTES >> 10} KiB. Keep its data in a file of its own.")
    return {"STEPPE_SCRIPT": b64encode(options.script).decode()} if options.script else {}


def _checkpoint(text: str) -> Json | None:
    if not text:
        return None
    name, at, before = text.strip().partition("@")
    if name.isdecimal():
        from signal import Signals

        name = next((each.name for each in Signals if each == int(name)), name)
    checkpoint: Json = {"Signal": "SIG" + name.upper().removeprefix("SIG")}
    if at:
        checkpoint["Before"] = read_duration_ns(int(before) if before.isdecimal() else before)  # seconds, as in Slurm
    return checkpoint


def _files(options: RunOptions) -> Json | None:
    given = {"Stdout": options.output, "Stderr": options.error or options.output, "Stdin": options.input}
    paths = {stream: utf8(path, "A file's name") for stream, path in given.items() if path}
    if not paths:
        return None
    base = submitter.working_folder(None if options.image else options.folder).replace("%", "%%")
    files: Json = {stream: os.path.join(base, path) for stream, path in paths.items()}  # noqa: PTH118
    return files | {"Append": options.append}


def _array(options: RunOptions) -> tuple[str, int]:
    """Its indexes, which the server checks, and how many may run at once."""
    if options.array is None:
        return "", 0
    if options.nodes is not None:
        raise Invalid("A run is either an array or a gang of nodes. Submit a run for each gang.")
    if isinstance(options.array, int):
        raise Invalid(f'An array is given by its indexes, such as range({options.array}) or "0-{options.array - 1}".')
    indexes, percent, pace = index_text(options.array).partition("%")
    if not indexes.strip() or (percent and not (pace.isdecimal() and int(pace))):
        raise Invalid(f'"{options.array}" is no array. Write it as in 0-99, 3,5-9:2, or 0-99%4 for four at once.')
    return indexes, int(pace or 0)


def _dependencies(options: RunOptions) -> list[Json]:
    found, shaped = [], []
    for each in _listed(options.after):
        if isinstance(each, dict):
            shaped.append(each)
            continue
        if isinstance(each, Job):
            found.append((each.id, "success"))
            continue
        for text in str(each).split(","):
            job, _, status = text.strip().rpartition(":")
            if job and status not in _CONDITIONS:
                raise Invalid(f'In "{text}", "success", "failure", "any" or "start" must come after the colon.')
            if not status:
                raise Invalid("The id of a job to come after is empty. Did the command that should print it fail?")
            found.append((job, status) if job else (status, "success"))
    return [{"Job": job, "Status": status} for job, status in dict.fromkeys(found)] + shaped


def _constraint(given: object) -> Json:
    if isinstance(given, dict):
        return given
    found = re.fullmatch(r"\s*(?:\$\{)?([\w.-]+)\}?(?:\s*(==?|!=|[<>]=?)|\s+([a-z_]+)(?=\s|$))\s*(.*?)\s*", str(given))
    if not found or not found[1].startswith(("node.", "attr.", "meta.")):
        raise Invalid(f'"{given}" is no constraint. Write it as in "meta.rack = r1" or "node.unique.name != n3".')
    return {"LTarget": f"${{{found[1]}}}", "Operand": found[2] or found[3], "RTarget": found[4]}


def _row(variant: RunVariant, shared: list[str]) -> Json:
    program, *arguments = _words(variant.command)
    if [program] != shared[:1]:
        raise Invalid(f'Runs that are submitted together have one program, but "{program}" differs. Submit it apart.')
    env = {utf8(name, "A variable's name"): utf8(value, name) for name, value in variant.env.items()}
    named = {"Name": utf8(variant.name, "The name"), "Env": env, "Meta": _meta(variant.meta)}
    return _given(named) | {"Args": arguments}  # the server takes these and the variables literally


def _words(command: Sequence[Word], may_be_empty: bool = False) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike):
        raise Invalid('Give the command as a list of words, such as ["python", "train.py"]. No shell reads it.')
    words = [utf8(each, "A word of the command") for each in command]
    if not (words[0] if words else may_be_empty):
        raise Invalid("There is no command to run. Give one, such as: python train.py")
    return words


def _default_name(words: list[str]) -> str:
    names = [each.rpartition("/")[2][:100] for each in words[:2]]
    is_script = len(names) > 1 and re.fullmatch(_INTERPRETER, names[0]) and not words[1].startswith("-")
    return names[1] if is_script else "".join(names[:1])


def _variables(given: Mapping[str, Word]) -> dict[str, str]:
    return {utf8(name, "A variable's name"): literal(utf8(value, name)) for name, value in given.items()}


def _meta(given: Mapping[str, str]) -> dict[str, str]:
    return {utf8(key, "A meta key"): utf8(value, key) for key, value in given.items()}


def _whole(number: int, what: str, least: int) -> int:
    if not isinstance(number, int) or number < least:
        raise Invalid(f"{what} must be a whole number, {least} or more, not {number!r}.")
    return number


def _listed(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | dict) else [given]


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
