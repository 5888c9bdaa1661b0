"""Warnings for a job that was written for a cluster with Consul."""

import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from steppe.drivers import driver_spec
from steppe.jobspec.errors import Findings, quoted
from steppe.model.job import Job
from steppe.model.task import Task
from steppe.regexp import compile_regexp

_NAME = re.compile(r"(?<![\w.-])[\w.-]{0,200}\.consul(?!\.?[\w-])")
_READS = r'\b(?:key|keyOrDefault|keyExists|tree|safeTree|ls|safeLs)\s+["`($]'  # for RE2, since templates can be huge
_AGENTS = ("consul", "nomad", "vault")  # these put themselves in Consul, and no job does


def check_consul(job: Job, report: Findings) -> None:
    scopes = [scope for group in job.groups for scope in (group.consul, *(t.consul for t in group.tasks)) if scope]
    for word in ("namespace", "partition") if scopes else ():
        if names := sorted({getattr(each, word) for each in scopes} - {"", "default"}):
            report.warn(
                f"the Consul {word} {quoted(names[0])} has no effect. "
                "Steppe registers services and reads keys where its agent's token does by default."
            )


def warnings_without_consul(job: Job) -> list[str]:
    """What the job's author should know if no node has Consul."""
    tasks = [task for group in job.groups for task in group.tasks]
    found: list[str] = []
    if not (_may_name_consul(tasks) or any(task.templates for task in tasks)):
        return found
    if any(compile_regexp(_READS).matches(template.data) for task in tasks for template in task.templates):
        found.append(
            "Its templates read Consul's keys. No node has Consul, so those are the variables under consul/. "
            "Set one with `steppe var put consul/KEY value=TEXT`."
        )
    doubts = (_name_warning(task, name) for task in tasks for name in consul_names(task))
    found += islice(filter(None, doubts), 1)
    if fetched := next(_names_in([each.source for task in tasks for each in task.artifacts]), ""):
        found.append(
            f"An artifact comes from {quoted(fetched)}, but a download uses its node's own resolver. "
            "Point that at the agent's `dns_address`."
        )
    return found


def consul_names(task: Task) -> Iterator[str]:
    """The host names under .consul that the task itself is given."""
    return _names_in([task.config, task.env, [each.data for each in task.templates]])


def _name_warning(task: Task, name: str) -> str:
    subject, (service, *rest) = f"Task {quoted(task.name)} uses the name {quoted(name)}", name.split(".service.")
    if not rest:
        return f"{subject}, but no node has Consul, and Steppe answers only for NAME.service.consul."
    if service.rpartition(".")[2] in _AGENTS:
        return f"{subject}, which resolves only if a job has a service of that name, since no node has Consul."
    if not driver_spec(task.driver).isolated:
        return (
            f"{subject}, but a {task.driver} task has its node's own resolver. Point that at the agent's "
            "`dns_address`, or get the address from `service` in a template."
        )
    return ""


def _may_name_consul(value: object) -> bool:
    return b".consul" in msgspec.msgpack.encode(value)  # far quicker than visiting each text


def _names_in(value: object) -> Iterator[str]:
    if _may_name_consul(value):
        yield from (found[0] for text in _texts(value) if ".consul" in text for found in _NAME.finditer(text))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
