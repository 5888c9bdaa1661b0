"""A job's say in where it runs."""

from typing import Literal

from steppe.model.base import Record

# Aliases such as "==", "is" and "not" are turned into these when a job is decoded.
Operator = Literal[
    "=",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "regexp",
    "version",
    "semver",
    "set_contains",
    "set_contains_all",
    "set_contains_any",
    "is_set",
    "is_not_set",
    "distinct_hosts",
    "distinct_property",
]


class Constraint(Record, frozen=True):
    """Either side is a literal or one whole reference such as `${attr.kernel.name}`."""

    attribute: str = ""
    operator: Operator = "="
    value: str = ""

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {self.value}".strip()


class Affinity(Record, frozen=True):
    rule: Constraint
    weight: int = 50  # -100 to 100


class SpreadTarget(Record, frozen=True):
    value: str  # "*" stands for all values that no other target names
    percent: int = 0


class Spread(Record, frozen=True):
    attribute: str
    weight: int = 50
    targets: tuple[SpreadTarget, ...] = ()  # none: evenly over all values
