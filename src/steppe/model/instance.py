"""One running instance of a service."""

import hashlib
from typing import NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.node import Node
from steppe.model.service import Registration


class ServiceInstance(NamedTuple):
    """A registration, with the allocation that made it and that allocation's node."""

    registration: Registration
    allocation: Allocation
    node: Node | None


def affinity(key: str, registration_id: str) -> bytes:
    """Rendezvous hashing: callers choose those that sort first, so an instance that comes or goes moves few of them."""
    return hashlib.sha256(f"{key}|{registration_id}".encode()).digest()
