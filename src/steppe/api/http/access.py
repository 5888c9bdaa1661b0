"""What a route may require of its caller."""

from typing import Literal, Protocol, get_args

# Granted namespace by namespace, under Nomad's names. The handler says which namespace, once it knows.
Capability = Literal[
    "list-jobs",
    "read-job",
    "parse-job",
    "submit-job",
    "dispatch-job",
    "scale-job",
    "read-job-scaling",
    "list-scaling-policies",
    "read-scaling-policy",
    "read-logs",
    "read-fs",
    "alloc-exec",
    "alloc-lifecycle",
    "variables:list",
    "variables:read",
    "variables:write",
    "variables:destroy",
    "see-namespace",  # any capability in it
]
ClusterPermission = Literal[
    "public",
    "queue:read",
    "queue:write",
    "node:read",
    "node:write",
    "agent:read",
    "agent:write",
    "operator:read",
    "operator:write",
    "management",
]
Permission = Capability | ClusterPermission

CAPABILITIES: frozenset[str] = frozenset(get_args(Capability))


class Caller(Protocol):
    actor: str  # the name under which its changes are recorded

    def may(self, permission: Permission, namespace: str = "") -> bool: ...


class Anyone:
    """The caller of a cluster that has no access control."""

    actor = "anonymous"

    def may(self, permission: Permission, namespace: str = "") -> bool:
        return True
