"""Steppe at its largest: millions of allocations, a million waiting jobs, and half an hour of steady work."""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from typing import Any

import psutil

from benchmarks import backlog
from benchmarks.api import polls
from benchmarks.checks import require
from benchmarks.history import catch_up
from benchmarks.report import show
from benchmarks.specs import JobSpec, uniform_nodes
from benchmarks.systems import Steppe, run_benchmark, steppe_server
from benchmarks.workloads import percentile_ms

NODES, JOBS, PER_JOB = 6100, 40, 50_000
WAITING, NEWCOMERS = 1_000_000, 200
STEADY_MINUTES, STEADY_JOBS_A_SECOND, STEADY_COUNT = 30, 20, 5
_ONE_MINUTE_GC = "job_gc_interval job_gc_threshold eval_gc_threshold batch_eval_gc_threshold deployment_gc_threshold"


class Watch:
    """Tells the time so far, the longest that the server has lately left a request waiting, and its memory."""

    def __init__(self, system: Steppe) -> None:
        self._system, self._notes = system, system.folder / "waits"
        self.begin()
        system.spawn([sys.executable, "-m", "benchmarks.probe", str(system.api.port), self._notes])

    def begin(self) -> None:
        self._notes.write_text("")
        self._began = time.perf_counter()

    async def report(self, phase: str) -> None:
        seconds, system = time.perf_counter() - self._began, self._system
        stall_ms = max(map(float, self._notes.read_text().split()), default=0) * 1000
        peak_mib = system.server.usage().peak_rss_bytes / 2**20
        print(f"{phase}: {show(seconds)} s; longest stall {show(stall_ms)} ms; peak {show(peak_mib)} MiB", flush=True)
        self._notes.write_text("")

    async def require_every_node_up(self) -> None:
        found = await self._system.read("/v1/history/events?topic=Node&per_page=100000")
        require(all(each["State"]["Status"] == "ready" for each in found), "a live node was marked down")


def lasting(duration: str, job: JobSpec) -> dict[str, Any]:
    return {"Job": job.to_api()["Job"] | {"Meta": {"simulate_duration": duration}}}


async def summed(system: Steppe, *statuses: str) -> int:
    groups = [each["JobSummary"]["Summary"]["group"] for each in await system.read("/v1/jobs")]
    return sum(group[status] for group in groups for status in statuses)


async def until(system: Steppe, count: int, *statuses: str) -> None:
    async for _ in polls(" or ".join(statuses), pause=0.25):
        if await summed(system, *statuses) == count:
            return


async def allocations(options: argparse.Namespace) -> None:
    nodes, jobs = round(NODES * options.scale), round(JOBS * options.scale)
    with steppe_server(options.port, *options.flags) as system:
        api = system.api
        await system.start()
        await system.add_nodes(uniform_nodes(nodes), idle=not options.running)
        bodies = [lasting("24h", JobSpec(f"job-{number}", PER_JOB, cpu=90, memory_mb=190)) for number in range(jobs)]
        watch = Watch(system)
        await api.submit([api.encode("POST", "/v1/jobs", body) for body in bodies])
        await until(system, jobs * PER_JOB, "Starting", "Running")
        await watch.report(f"{jobs * PER_JOB:,} allocations placed and durable on {nodes:,} nodes")
        if options.running:
            await until(system, jobs * PER_JOB, "Running")
            await watch.report("reported running")
        if not options.flags:
            await catch_up(system, 1)
            await watch.report("in history")
            await watch.require_every_node_up()

        system.crash()
        began = time.perf_counter()
        await system.start()
        await until(system, jobs * PER_JOB, "Starting", "Running")
        print(f"back after kill -9: {show(time.perf_counter() - began)} s", flush=True)


async def waiting(options: argparse.Namespace) -> None:
    count = round(WAITING * options.scale)
    with steppe_server(options.port, *options.flags) as system:
        api = system.api
        await system.start()
        watch = Watch(system)
        await backlog.fill(system, count)
        await watch.report(f"{count:,} jobs submitted and waiting")
        seconds = []
        watch.begin()
        for number in range(NEWCOMERS):
            request = api.encode("POST", "/v1/jobs", backlog.fitting_job(number))
            began = time.perf_counter()
            await api.await_evaluation((await api.submit([request]))[0])
            seconds.append(time.perf_counter() - began)
        await watch.report(
            f"a job that fits, p50 {show(percentile_ms(seconds, 50))} ms, p99 {show(percentile_ms(seconds, 99))} ms"
        )
        placed = await system.read(f"/v1/job/fits-{NEWCOMERS - 1}/allocations")
        require(len(placed) == 1, "a job that fits was not placed")


def short_job(number: int) -> dict[str, Any]:
    return lasting("2s", JobSpec(f"job-{number}", STEADY_COUNT))


async def steady(options: argparse.Namespace) -> None:
    with steppe_server(options.port, *options.flags) as system:
        api, settings = system.api, system.folder / "agent.hcl"
        settings.write_text("server {\n" + "".join(f'{key} = "1m"\n' for key in _ONE_MINUTE_GC.split()) + "}\n")
        system.flags = [*system.flags, "--config", str(settings)]
        await system.start()
        await system.add_nodes(uniform_nodes(100), idle=False)
        watch, began = Watch(system), time.monotonic()
        for minute in range(round(STEADY_MINUTES * options.scale)):
            for second in range(60 * minute, 60 * minute + 60):
                numbers = range(second * STEADY_JOBS_A_SECOND, (second + 1) * STEADY_JOBS_A_SECOND)
                await api.submit([api.encode("POST", "/v1/jobs", short_job(number)) for number in numbers])
                await asyncio.sleep(began + second + 1 - time.monotonic())
            journal = sum(each.stat().st_size for each in (system.folder / "data" / "server").glob("journal*"))
            server = psutil.Process(system.server.pid)
            memory = sum(each.memory_info().rss for each in (server, *server.children()))
            await watch.report(
                f"minute {minute + 1}, memory {show(memory / 2**20)} MiB, journal {show(journal / 2**20)} MiB"
            )
        await watch.require_every_node_up()


async def command(options: argparse.Namespace) -> None:
    with steppe_server(options.port, *options.flags) as system:
        await system.start()
        await system.add_nodes(uniform_nodes(100), idle=False)
        await system.api.submit(
            [system.api.encode("POST", "/v1/jobs", JobSpec(f"job-{n}", 10).to_api()) for n in range(100)]
        )
        await catch_up(system, 0.1)
        for words in (["job", "status"], ["job", "status", "job-7"]):
            seconds = []
            for _ in range(11):
                began = time.perf_counter()
                address = f"-address=http://127.0.0.1:{options.port}"
                subprocess.run([*system.command, *words, address], check=True, stdout=subprocess.DEVNULL)
                seconds.append(time.perf_counter() - began)
            print(f"steppe {' '.join(words)}: {show(statistics.median(seconds) * 1000)} ms")


def main() -> None:
    workloads = {each.__name__: each for each in (allocations, waiting, steady, command)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiply its size, or its length")
    parser.add_argument("--running", action="store_true", help="have the nodes start their allocations")
    parser.add_argument("--no-history", dest="flags", action="store_const", const=["--history", "off"], default=[])
    parser.add_argument("--port", type=int, default=15000, metavar="N", help="use loopback ports N to N+2")
    options = parser.parse_args()
    run_benchmark(workloads[options.workload](options))


if __name__ == "__main__":
    main()
