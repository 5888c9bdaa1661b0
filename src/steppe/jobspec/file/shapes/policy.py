"""How work is restarted, rescheduled, updated, migrated and scaled."""

from steppe.hcl.schema import (
    FREE_BLOCK,
    INTEGER,
    MAYBE_DURATION,
    MAYBE_FLAG,
    MAYBE_INTEGER,
    MAYBE_TEXT,
    TEXT,
    TEXT_MAP,
    Data,
    Field,
    many,
    one,
)
from steppe.model.errors import Invalid

RESTART = one(
    Field("interval", "Interval", MAYBE_DURATION),
    Field("attempts", "Attempts", MAYBE_INTEGER),
    Field("delay", "Delay", MAYBE_DURATION),
    Field("mode", "Mode", MAYBE_TEXT),
    Field("render_templates", "RenderTemplates", MAYBE_FLAG),
)

RESCHEDULE = one(
    Field("attempts", "Attempts", MAYBE_INTEGER),
    Field("interval", "Interval", MAYBE_DURATION),
    Field("delay", "Delay", MAYBE_DURATION),
    Field("delay_function", "DelayFunction", MAYBE_TEXT),
    Field("max_delay", "MaxDelay", MAYBE_DURATION),
    Field("unlimited", "Unlimited", MAYBE_FLAG),
)

_ROLLING = (
    Field("max_parallel", "MaxParallel", MAYBE_INTEGER),
    Field("health_check", "HealthCheck", MAYBE_TEXT),
    Field("min_healthy_time", "MinHealthyTime", MAYBE_DURATION),
    Field("healthy_deadline", "HealthyDeadline", MAYBE_DURATION),
)

MIGRATE = one(*_ROLLING)

UPDATE = one(
    Field("stagger", "Stagger", MAYBE_DURATION),
    *_ROLLING,
    Field("progress_deadline", "ProgressDeadline", MAYBE_DURATION),
    Field("canary", "Canary", MAYBE_INTEGER),
    Field("auto_revert", "AutoRevert", MAYBE_FLAG),
    Field("auto_promote", "AutoPromote", MAYBE_FLAG),
)

DISCONNECT = one(
    Field("lost_after", "LostAfter", MAYBE_DURATION),
    Field("stop_on_client_after", "StopOnClientAfter", MAYBE_DURATION),
    Field("replace", "Replace", MAYBE_FLAG),
    Field("reconcile", "Reconcile", MAYBE_TEXT),
)

_SCALING = (
    Field("min", "Min", MAYBE_INTEGER),
    Field("max", "Max", MAYBE_INTEGER),
    Field("policy", "Policy", FREE_BLOCK),
    Field("enabled", "Enabled", MAYBE_FLAG),
    Field("type", "Type", TEXT),
    Field("", "ID", TEXT),
    Field("", "Namespace", TEXT),
    Field("", "Target", TEXT_MAP),
    Field("", "CreateIndex", INTEGER),
    Field("", "ModifyIndex", INTEGER),
)


def _finish_group_scaling(scaling: Data) -> None:
    if scaling["Max"] is None:
        raise Invalid('"max" is required in a group\'s scaling block, but is missing.')
    if scaling["Type"] not in ("", "horizontal"):
        raise Invalid('The type of a group\'s scaling policy must be "horizontal". Remove `type`.')
    scaling["Type"] = "horizontal"


def _finish_task_scaling(scaling: Data) -> None:
    if scaling["_resource"] not in ("cpu", "mem"):
        raise Invalid('The name of a task\'s scaling policy must be "cpu" or "mem".')
    kind = f"vertical_{scaling['_resource']}"
    if scaling["Type"] not in ("", kind):
        raise Invalid(f'The type of this scaling policy must be "{kind}". Remove `type`.')
    scaling["Type"] = kind


GROUP_SCALING = one(*_SCALING, finish=_finish_group_scaling)
TASK_SCALING = many(*_SCALING, label="_resource", finish=_finish_task_scaling)
