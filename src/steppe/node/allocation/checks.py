"""Running an allocation's checks, or learning of them from Consul, and keeping their record."""

import asyncio
import errno
import time
from collections.abc import Callable, Sequence
from typing import Literal

import aiohttp
import msgspec
from msgspec.structs import replace

from steppe.hcl.duration import format_duration
from steppe.link.calls import CheckResult
from steppe.model.base import SECOND
from steppe.model.errors import Refusal
from steppe.model.service import Check
from steppe.node.allocation.context import Runner
from steppe.node.allocation.environment import address
from steppe.node.allocation.health import CheckHealth
from steppe.node.allocation.services import Probe
from steppe.node.consul.registrar import ConsulVerdict, Registrar

_OUTPUT_BYTES = 4096
_FROM_CONSUL: dict[str, Literal["success", "warning"]] = {"passing": "success", "warning": "warning"}


class CheckOutcome(msgspec.Struct, frozen=True):
    status: Literal["pending", "success", "warning", "failure"] = "pending"
    output: str = "waiting to run"
    status_code: int = 0


class CheckRecord(msgspec.Struct, frozen=True):
    since_ns: int
    latest: CheckOutcome = CheckOutcome()
    time_ns: int = 0
    passing_since_ns: int | None = None
    failures: int = 0  # in a row, after the grace period
    up: bool = False  # whether the check's service is registered, which lags by the check's thresholds
    streak: int = 0  # results in a row that disagree with `up`


def recorded(record: CheckRecord, check: Check, outcome: CheckOutcome, now_ns: int) -> CheckRecord:
    def passes(*, warnings_too: bool) -> bool:
        return outcome.status == "success" or (outcome.status == "warning" and warnings_too)

    restart = check.restart
    counts = (
        restart is not None
        and now_ns >= record.since_ns + restart.grace_ns
        and not passes(warnings_too=restart.ignore_warnings)
    )
    passing = passes(warnings_too=check.on_update == "ignore_warnings")
    streak = record.streak + 1 if passes(warnings_too=False) != record.up else 0
    flips = streak >= max(1, check.failures_to_fail if record.up else check.successes_to_pass)
    up = record.up != flips
    if check.failures_to_fail > 1 or check.successes_to_pass > 1:
        passing = up or (passing and outcome.status == "warning")
    return replace(
        record,
        up=up,
        streak=0 if flips else streak,
        latest=outcome,
        time_ns=now_ns,
        passing_since_ns=(record.passing_since_ns or now_ns) if passing else None,
        failures=record.failures + 1 if counts else 0,
    )


def calls_for_restart(record: CheckRecord, check: Check) -> bool:
    return check.restart is not None and 0 < check.restart.limit <= record.failures


class Checker:
    def __init__(self, runner: Runner, unhealthy: Callable[[Probe], None], consul: Registrar | None) -> None:
        self._runner, self._unhealthy, self._consul = runner, unhealthy, consul
        self._since_ns = time.time_ns()
        self._loops: dict[str, tuple[Probe, asyncio.Task[None]]] = {}
        self._records: dict[str, CheckRecord] = {}

    def watch(self, probes: Sequence[Probe]) -> None:
        """Run these checks, and stop any others."""
        for id, (probe, loop) in list(self._loops.items()):
            if probe not in probes:
                loop.cancel()
                del self._loops[id], self._records[id]
        for probe in probes:
            if probe.id not in self._loops:
                self._records[probe.id] = CheckRecord(time.time_ns(), up=self.is_up(probe))
                self._loops[probe.id] = probe, asyncio.create_task(self._repeat(probe))

    def is_up(self, probe: Probe) -> bool:
        """A task that an earlier agent started keeps its services registered until it fails a check."""
        if probe.id in self._loops and self._loops[probe.id][0] == probe:
            return self._records[probe.id].up
        return probe.check.initial_status == "passing" or 0 < probe.task_start_ns < self._since_ns

    def shift(self, step_ns: int) -> None:
        """Move the recorded times by a step of the wall clock."""
        self._since_ns += step_ns
        for id, record in self._records.items():
            passing_since_ns = record.passing_since_ns and record.passing_since_ns + step_ns
            self._records[id] = replace(record, since_ns=record.since_ns + step_ns, passing_since_ns=passing_since_ns)

    def health(self) -> list[CheckHealth]:
        return [
            CheckHealth(probe.check.name, self._records[probe.id].passing_since_ns)
            for probe, _ in self._loops.values()
            if probe.check.on_update != "ignore"
        ]

    def results(self) -> tuple[CheckResult, ...]:
        return tuple(_result(probe, self._records[probe.id]) for probe, _ in self._loops.values())

    async def _repeat(self, probe: Probe) -> None:
        consul = self._consul if probe.provider == "consul" else None
        if consul and probe.check.type != "script":
            return await self._follow(probe, consul)
        while True:
            outcome = await self._try(probe)
            if self._loops.get(probe.id) != (probe, asyncio.current_task()):
                return None  # grpclib swallows a cancellation that comes as its connection is lost
            record = self._record(probe, probe.check, outcome)
            if consul:
                status = "passing" if record.up else "warning" if outcome.status == "warning" else "critical"
                consul.post(probe, ConsulVerdict(status, outcome.output))
            await asyncio.sleep(probe.check.interval_ns / SECOND)

    async def _follow(self, probe: Probe, consul: Registrar) -> None:
        check = replace(probe.check, successes_to_pass=0, failures_to_fail=0)  # Consul has applied those
        verdict = ConsulVerdict("")
        while True:
            verdict = await consul.verdict(probe, verdict.status, check.interval_ns / SECOND)
            self._record(probe, check, CheckOutcome(_FROM_CONSUL.get(verdict.status, "failure"), verdict.output))

    def _record(self, probe: Probe, check: Check, outcome: CheckOutcome) -> CheckRecord:
        now_ns = self._runner.now_ns()  # read first, since a step of the clock shifts the records
        before = self._records[probe.id]
        record = self._records[probe.id] = recorded(before, check, outcome, now_ns)
        if calls_for_restart(record, check):
            self._unhealthy(probe)
        elif (record.passing_since_ns, record.up) != (before.passing_since_ns, before.up):
            self._runner.wake()
        return record

    async def _try(self, probe: Probe) -> CheckOutcome:
        try:
            async with asyncio.timeout(probe.check.timeout_ns / SECOND):
                match probe.check.type:
                    case "tcp":
                        return await _connect(probe)
                    case "http":
                        return await _request(probe)
                    case "grpc":
                        return await _ask_health(probe)
                    case "script":
                        return await _run_script(probe, self._runner)
        except TimeoutError:
            return CheckOutcome("failure", f"no answer within {format_duration(probe.check.timeout_ns)}")
        except OSError as error:
            cause = "connection refused" if error.errno == errno.ECONNREFUSED else str(error)
            return CheckOutcome("failure", f"{address(probe.address, probe.port)}: {cause}")
        except (aiohttp.ClientError, Refusal, ValueError, OverflowError) as error:
            return CheckOutcome("failure", str(error) or type(error).__name__)


def _result(probe: Probe, record: CheckRecord) -> CheckResult:
    return CheckResult(
        id=probe.id,
        name=probe.check.name,
        service=probe.service,
        group=probe.group,
        task=probe.task,
        mode="readiness" if probe.check.on_update == "ignore" else "healthiness",
        status=record.latest.status,
        status_code=record.latest.status_code,
        output=record.latest.output,
        time_ns=record.time_ns or record.since_ns,
    )


async def _connect(probe: Probe) -> CheckOutcome:
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, probe.address, probe.port)
    transport.close()
    return CheckOutcome("success", "tcp ok")


async def _request(probe: Probe) -> CheckOutcome:
    check = probe.check
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), trust_env=False) as session,
        session.request(
            check.method or "GET",
            f"{check.protocol or 'http'}://{address(probe.address, probe.port)}/{check.path.removeprefix('/')}",
            headers=[(name, value) for name, values in check.headers.items() for value in values],
            data=check.body.encode() or None,
            ssl=not check.tls_skip_verify,
            server_hostname=check.tls_server_name or None,
            allow_redirects=False,  # it could lead to a host that nobody configured
        ) as response,
    ):
        if response.status < 400:
            return CheckOutcome("success", "http ok", response.status)
        body = await response.content.read(_OUTPUT_BYTES)
        return CheckOutcome("failure", body.decode(errors="replace"), response.status)


async def _ask_health(probe: Probe) -> CheckOutcome:
    from steppe.node.allocation.grpc_health import SERVING, serving_status  # few nodes need its library

    status = await serving_status(probe)
    return CheckOutcome("success", "grpc ok") if status == SERVING else CheckOutcome("failure", status[:_OUTPUT_BYTES])


async def _run_script(probe: Probe, runner: Runner) -> CheckOutcome:
    output = bytearray()

    async def keep(data: bytes) -> None:
        output.extend(data[: _OUTPUT_BYTES - len(output)])

    async with runner.execute(probe.task, (probe.check.command, *probe.check.args)) as command:
        await command.close_input()
        code = await command.finish(keep, keep)
    return CheckOutcome(
        "success" if code == 0 else "warning" if code == 1 else "failure", output.decode(errors="replace")
    )
