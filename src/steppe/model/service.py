"""Services as a job declares them, and as a running allocation registers them."""

from typing import Literal

from steppe.model.base import SECOND, Record

OnUpdate = Literal["require_healthy", "ignore_warnings", "ignore"]


class CheckRestart(Record, frozen=True):
    limit: int = 0  # failures in a row that restart the task; 0 never does
    grace_ns: int = SECOND
    ignore_warnings: bool = False


class Check(Record, frozen=True):
    name: str
    type: Literal["http", "tcp", "script"]
    interval_ns: int
    timeout_ns: int
    port: str = ""  # a label or a number; empty for the service's port
    address_mode: str = ""
    protocol: str = ""
    path: str = ""
    method: str = ""
    headers: dict[str, tuple[str, ...]] = {}
    body: str = ""
    tls_skip_verify: bool = False
    tls_server_name: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    task: str = ""
    on_update: OnUpdate = "require_healthy"
    restart: CheckRestart | None = None  # the service's own `check_restart` is already merged in
    initial_status: str = ""  # "passing" lists a Consul service before its first check
    successes_to_pass: int = 0  # in a row; 0 is the same as 1
    failures_to_fail: int = 0
    notes: str = ""


class Service(Record, frozen=True):
    name: str
    provider: str = "nomad"
    port: str = ""
    address: str = ""
    address_mode: str = "auto"
    task: str = ""
    tags: tuple[str, ...] = ()
    canary_tags: tuple[str, ...] = ()
    meta: dict[str, str] = {}
    canary_meta: dict[str, str] = {}
    on_update: OnUpdate = "require_healthy"
    checks: tuple[Check, ...] = ()


class Registration(Record, frozen=True):
    """One entry of the service catalogue, with its names already interpolated by the node."""

    id: str
    name: str
    address: str = ""
    port: int = 0
    tags: tuple[str, ...] = ()
    meta: dict[str, str] = {}
