"""A run as Slurm's jobs: one, or for an array one for each element that has started and one for all that wait."""

import os
import time
from collections.abc import Collection, Iterable, Iterator

from steppe.client.api import Api, Json, route
from steppe.model.errors import Conflict, Invalid, NotFound
from steppe.slurm import patterns
from steppe.slurm.ids import JobChoice, element_id, read_id
from steppe.slurm.notation import SECOND, memory_text
from steppe.slurm.ranges import indexes_text, read_indexes
from steppe.slurm.site import MIN_JOB_AGE_SECONDS, QOS

STATE_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "FAILED": "F",
    "CANCELLED": "CA",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "REQUEUED": "RQ",
    # No job is ever in these, but a filter may name them.
    "SUSPENDED": "S",
    "STOPPED": "ST",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "SPECIAL_EXIT": "SE",
    "REQUEUE_HOLD": "RH",
    "REQUEUE_FED": "RF",
    "SIGNALING": "SI",
    "STAGE_OUT": "SO",
    "RESV_DEL_HOLD": "RD",
}
UNFINISHED = frozenset({"PENDING", "RUNNING", "COMPLETING"})
STATE_OF = {
    "succeeded": "COMPLETED",
    "failed": "FAILED",
    "timed-out": "TIMEOUT",
    "out-of-memory": "OUT_OF_MEMORY",
    "cancelled": "CANCELLED",
    "dependency-failed": "CANCELLED",
    "preempted": "PREEMPTED",
    "replaced": "REQUEUED",
    "lost": "NODE_FAIL",
}
_END_REASONS = {
    "FAILED": "NonZeroExitCode",
    "TIMEOUT": "TimeLimit",
    "OUT_OF_MEMORY": "OutOfMemory",
    "NODE_FAIL": "NodeDown",
}
_DEPENDENCY_WORDS = {"success": "afterok", "failure": "afternotok", "any": "afterany", "start": "after"}
_IDS_PER_REQUEST = 400
_OWN_START_SECONDS = 30.0


class SlurmJob:
    """`attempts` are by rank. `indexes` are those of the elements that it stands for, if it is of an array."""

    def __init__(self, run: Json, state: str, attempts: list[Json], indexes: Collection[int] = ()) -> None:
        self.run, self.state, self.indexes = run, state, indexes
        self.attempts = attempts if state != "PENDING" else []
        self.is_placed = state == "PENDING" and any(not each["Outcome"] for each in attempts)
        first = attempts[0] if attempts else {}
        self.restarts: int = first.get("RestartCount", 0) + bool(state == "PENDING" and first.get("StartTime"))
        self.is_element = len(indexes) == 1 and (state != "PENDING" or bool(attempts))

    def fact(self, name: str, default: str = "") -> str:
        return str(self.run["Meta"].get(f"slurm_{name.replace('-', '_')}", default))

    def elements(self) -> "list[SlurmJob]":
        if self.is_element or not self.indexes:
            return [self]
        found = [SlurmJob(self.run, self.state, [], [index]) for index in sorted(self.indexes)]
        for each in found:
            each.is_element = True
        return found

    @property
    def task_ids(self) -> str:
        pace = self.run.get("MaxConcurrent") if self.state == "PENDING" and not self.is_element else 0
        return indexes_text(self.indexes) + f"%{pace}" * bool(pace and self.indexes)

    @property
    def id(self) -> str:
        if not self.indexes:
            return str(self.run["ID"])
        return f"{self.run['ID']}_{self.task_ids}" if self.is_element else f"{self.run['ID']}_[{self.task_ids}]"

    @property
    def raw_id(self) -> str:
        return element_id(self.run["ID"], self.task_ids) if self.is_element else str(self.run["ID"])

    @property
    def name(self) -> str:
        return str(self.run["Name"])

    @property
    def partition(self) -> str:
        return str(self.run["Queue"])

    @property
    def user(self) -> str:
        return self.run.get("UnixUser") or self.fact("user", self.run["Owner"])

    @property
    def account(self) -> str:
        return self.fact("account", self.run["Namespace"])

    @property
    def qos(self) -> str:
        return self.fact("qos", QOS)

    @property
    def nodes(self) -> list[str]:
        return [each["NodeName"] for each in self.attempts]

    @property
    def node_count(self) -> int:
        return 1 if self.indexes else int(self.run["Count"])

    @property
    def cpus_per_node(self) -> int:
        return int(self.run["Cores"] or self.fact("cpus", "1"))

    @property
    def cpus(self) -> int:
        return self.cpus_per_node * self.node_count

    @property
    def limit(self) -> int:
        """In seconds; 0 for none."""
        return int(self.run["MaxRunDuration"] // SECOND)

    @property
    def start_ns(self) -> int:
        return int(self.attempts[0]["StartTime"] or self.attempts[0]["CreateTime"]) if self.attempts else 0

    @property
    def end_ns(self) -> int:
        if self.state in UNFINISHED:
            return 0
        return int(max((each["EndTime"] for each in self.attempts), default=0) or self.run["EndTime"])

    @property
    def elapsed(self) -> int:
        """Between the times as they are shown, in whole seconds."""
        return max((self.end_ns or time.time_ns()) // SECOND - self.start_ns // SECOND, 0) if self.start_ns else 0

    @property
    def exit_code(self) -> str:
        if self.state == "OUT_OF_MEMORY":
            return "0:125"
        failed = [each for each in self.attempts if each["Outcome"] == "failed"]
        return exit_text(failed[0]) if failed and self.state == "FAILED" else f"{int(self.state == 'FAILED')}:0"

    @property
    def reason(self) -> str:
        run = self.run
        if self.state != "PENDING" or self.is_placed:
            is_unmet = run["Outcome"] == "dependency-failed" and not self.attempts
            return "DependencyNeverSatisfied" if is_unmet else _END_REASONS.get(self.state, "None")
        if run["Held"]:
            return "JobHeldUser"
        if waits := run.get("Awaited"):
            return "DependencyNeverSatisfied" if any(each["Unmet"] for each in waits) else "Dependency"
        if run.get("StartAfter", 0) > time.time_ns():
            return "BeginTime"
        is_at_limit = self.indexes and 0 < run.get("MaxConcurrent", 0) <= run.get("Placed", 0)
        return "JobArrayTaskLimit" if is_at_limit else "Resources"

    @property
    def dependency(self) -> str:
        parts = []
        for each in self.run.get("Awaited", ()):
            word = "aftercorr" if each["Paired"] else _DEPENDENCY_WORDS[each["Status"]]
            indexes = each["Indexes"] if each["Indexes"].isdigit() else f"[{each['Indexes']}]"
            standing = "failed" if each["Unmet"] else "unfulfilled"
            parts.append(f"{word}:{each['Job']}{f'_{indexes}' * bool(each['Indexes'])}({standing})")
        return ",".join(parts)

    @property
    def pattern_values(self) -> dict[str, str]:
        index = self.task_ids if self.is_element else patterns.NO_INDEX
        named = {"A": self.run["ID"], "a": index, "u": self.user, "x": self.name.replace("/", "_")}
        return named | dict.fromkeys("jJ", self.raw_id)

    def file(self, stream: str) -> str:
        if not (pattern := self.fact(stream)):
            return os.devnull if stream == "input" else ""
        values = self.pattern_values | {"s": "batch", "t": "0", "n": "0"} | dict(zip("N", self.nodes, strict=False))
        return os.path.join(self.fact("folder"), patterns.fill(pattern, values))  # noqa: PTH118 (pathlib is slow to load)

    def tres(self) -> dict[str, object]:
        count, gpus = self.node_count, self.run["GPU"]
        found = {
            "cpu": self.cpus,
            "mem": memory_text(self.run["MemoryMB"] * count),
            "node": count,
            "billing": self.cpus,
        }
        return found | ({"gres/gpu": gpus * count} if gpus else {})


def exit_text(ended: Json) -> str:
    """Of an attempt or a step. One that could not start has no exit code, and counts as 1."""
    if ended["Signal"]:
        return f"0:{ended['Signal']}"
    return f"{int(ended.get('Outcome') == 'failed') if ended['ExitCode'] is None else ended['ExitCode']}:0"


def jobs_of(run: Json, *, with_ended: bool) -> Iterator[SlurmJob]:
    """`run` is an entry of the runs' progress, or of their list with its latest `Attempts` added."""
    attempts = sorted(run["Attempts"], key=lambda each: each["Index"])
    if not run["Indexes"]:
        yield SlurmJob(run, _live_state(run, attempts) or STATE_OF.get(run["Outcome"], "PENDING"), attempts)
        return
    latest, states = {each["Index"]: each for each in attempts}, run.get("States") or _past_states(run)
    live = {index: state for index, each in latest.items() if (state := _live_state(run, [each]))}
    run["Placed"] = len(live)
    waiting = read_indexes(states.get("waiting", "")).union(each for each in live if live[each] == "PENDING")
    live |= {index: "PENDING" for index in waiting & latest.keys() if latest[index]["StartTime"]}  # requeued
    for index, state in live.items():
        if latest[index]["StartTime"] or state != "PENDING":
            waiting.discard(index)
            yield SlurmJob(run, state, [latest[index]], [index])
    if waiting:
        yield SlurmJob(run, "PENDING", [], waiting)
    for outcome in STATE_OF.keys() & states.keys() if with_ended else ():
        indexes = read_indexes(states[outcome]) - live.keys()
        yield from (SlurmJob(run, STATE_OF[outcome], [latest[each]], [each]) for each in indexes & latest.keys())
        if unknown := indexes - latest.keys():  # they never started, or have been collected
            together = SlurmJob(run, STATE_OF[outcome], [], unknown)
            yield from together.elements() if outcome == "succeeded" else [together]


def _live_state(run: Json, attempts: list[Json]) -> str:
    """Empty if they have all ended. Tools take CONFIGURING for an end, so a job is pending until it starts."""
    if not (unended := [each["ID"] for each in attempts if not each["Outcome"]]):
        return ""
    if len(unended) < len(attempts) or any(each in run.get("Stopping", ()) for each in unended):
        return "COMPLETING"
    return "RUNNING" if attempts[0]["StartTime"] else "PENDING"


def _past_states(run: Json) -> dict[str, str]:
    found: dict[str, set[int]] = {}
    for each in run["Attempts"]:
        found.setdefault("cancelled" if each["Outcome"] in ("replaced", "preempted") else each["Outcome"], set()).add(
            each["Index"]
        )
    rest = read_indexes(run["Indexes"]).difference(*found.values())
    found.setdefault("succeeded" if run["Outcome"] == "succeeded" else "cancelled", set()).update(rest)
    return {outcome: indexes_text(indexes) for outcome, indexes in found.items()}


def read_progress(api: Api, ids: Iterable[str] | None, *, with_ended: bool, **filters: object) -> list[Json]:
    """Of the runs with these ids, or else of all that have not ended, or have only just.

    A script can ask before its node has reported its start. It waits for that, so that no job finds itself pending.
    """
    params = {"ended_seconds": MIN_JOB_AGE_SECONDS if with_ended else None, **filters}
    named, deadline = None if ids is None else sorted(set(ids)), time.monotonic() + _OWN_START_SECONDS
    while _lacks_own_start(runs := _fetch_progress(api, named, params)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return runs


def _lacks_own_start(runs: list[Json]) -> bool:
    own = os.environ.get("NOMAD_ALLOC_ID")
    attempts = (each for run in runs for each in run["Attempts"])
    return bool(own) and any(each["ID"] == own and not each["StartTime"] and not each["Outcome"] for each in attempts)


def _fetch_progress(api: Api, ids: list[str] | None, params: dict[str, object]) -> list[Json]:
    if ids is None:
        return api.get_list(route("runs", "progress"), **params)
    parts = (",".join(ids[at : at + _IDS_PER_REQUEST]) for at in range(0, len(ids), _IDS_PER_REQUEST))
    return [run for part in parts for run in api.get_list(route("runs", "progress"), ids=part, **params)]


def chosen(jobs: Iterable[SlurmJob], choices: list[JobChoice]) -> Iterator[SlurmJob]:
    """Those that the ids name, or all if there is no id. Elements that wait together are narrowed down."""
    whole = {each.job for each in choices if each.indexes is None}
    parts: dict[str, set[int]] = {}
    for each in choices:
        parts.setdefault(each.job, set()).update(each.indexes or ())
    for job in jobs:
        if not choices or job.run["ID"] in whole:
            yield job
        elif indexes := parts.get(job.run["ID"], set()).intersection(job.indexes):
            narrowed = job if job.is_element else SlurmJob(job.run, job.state, [], indexes)
            yield from narrowed.elements() if len(indexes) == 1 else [narrowed]


def find_jobs(api: Api, choices: list[JobChoice], *, with_ended: bool = True) -> list[SlurmJob]:
    runs = read_progress(api, {each.job for each in choices} or None, with_ended=with_ended)
    return list(chosen((job for run in runs for job in jobs_of(run, with_ended=with_ended)), choices))


def running_job(api: Api, job_id: str) -> SlurmJob:
    """Once all of its nodes have started it."""
    choice = read_id(job_id)
    indexes = indexes_text(choice.indexes) if choice.indexes else None
    while True:
        params = {"ids": choice.job, "indexes": indexes}
        if not (runs := api.poll(route("runs", "progress"), **params)):
            raise NotFound(f"Invalid job id specified: there is no job {job_id}. Check SLURM_JOB_ID.")
        attempts = sorted(runs[0]["Attempts"], key=lambda each: each["Index"])
        if runs[0]["Indexes"] and len(choice.indexes or ()) != 1:
            raise Invalid(f"Job {job_id} is an array. Name one element, as in {choice.job}_3.")
        if len(attempts) < (1 if indexes else runs[0]["Count"]):
            raise Conflict(f"Job {job_id} is not running. To get a job of its own, unset SLURM_JOB_ID.")
        if all(each["StartTime"] for each in attempts):
            return SlurmJob(runs[0], "RUNNING", attempts, choice.indexes or ())
        time.sleep(0.05)


def read_states(names: Iterable[str]) -> set[str]:
    by_code = {code: state for state, code in STATE_CODES.items()}
    found = {by_code.get(each.upper(), each.upper()) for each in names}
    if unknown := found - {*STATE_CODES, "ALL"}:
        raise Invalid(f'"{unknown.pop()}" is no job state. Use one such as PENDING, RUNNING or PD, or all.')
    return set(STATE_CODES) if "ALL" in found else found
