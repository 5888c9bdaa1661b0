"""Steppe, a workload orchestrator. Only the names in `__all__` are public.

Every part of Steppe imports this package, so each name is loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from steppe.client.allocation import Allocation
    from steppe.client.cluster import Cluster, connect
    from steppe.client.deployment import Deployment
    from steppe.client.evaluation import Evaluation
    from steppe.client.failure import JobFailed
    from steppe.client.job import Job
    from steppe.client.node import Node
    from steppe.model.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, Unavailable

__all__ = [
    "Allocation",
    "Cluster",
    "Conflict",
    "Deployment",
    "Evaluation",
    "Forbidden",
    "Invalid",
    "Job",
    "JobFailed",
    "Node",
    "NotFound",
    "Refusal",
    "Unavailable",
    "connect",
]

_HOMES = {
    "Allocation": "client.allocation",
    "Cluster": "client.cluster",
    "connect": "client.cluster",
    "Deployment": "client.deployment",
    "Evaluation": "client.evaluation",
    "Job": "client.job",
    "JobFailed": "client.failure",
    "Node": "client.node",
    **dict.fromkeys(("Conflict", "Forbidden", "Invalid", "NotFound", "Refusal", "Unavailable"), "model.errors"),
}

if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'steppe' has no attribute {name!r}")
        return getattr(import_module(f"steppe.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__]
