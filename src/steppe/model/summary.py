"""A job at a glance. It is counted from the allocations and children that exist, and never stored."""

from steppe.model.base import Record


class GroupSummary(Record, frozen=True):
    queued: int = 0
    starting: int = 0
    running: int = 0
    complete: int = 0
    failed: int = 0
    lost: int = 0
    unknown: int = 0


class JobSummary(Record, frozen=True):
    groups: dict[str, GroupSummary]
    children_pending: int = 0
    children_running: int = 0
    children_dead: int = 0
    modify_index: int = 0
