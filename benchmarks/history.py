"""What history costs the scheduler, how soon it catches up, what it stores, and how fast a large store answers."""

import argparse
import contextlib
import random
import statistics
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from benchmarks.api import polls
from benchmarks.checks import require
from benchmarks.past import ALLOCATIONS_PER_JOB, Past, write_past
from benchmarks.report import show
from benchmarks.systems import Steppe, run_benchmark, steppe_server
from benchmarks.workloads import WORKLOADS, Lap, Run, percentile_ms

READS = 200


async def catch_up(system: Steppe, pause: float) -> float:
    """Seconds until history has every entry. Unlike a read of history, health does not hurry it."""
    began = time.perf_counter()
    async for _ in polls("history to catch up", pause):
        health = (await system.read("/v1/agent/health")).get("history")
        if health is None:  # it is off
            break
        require(health["ok"], health["message"])
        if not health["lag"]:
            break
    return time.perf_counter() - began


class TrailedRun(Run):
    system: Steppe

    @contextlib.asynccontextmanager
    async def timed(self) -> AsyncIterator[Lap]:
        async with super().timed() as lap:
            yield lap
        if "off" not in self.system.flags:
            self.record("catch-up", await catch_up(self.system, 0.02), "s")
        self.record("rss", self.system.server.usage().peak_rss_bytes / 2**20, "MiB")


async def run_workload(name: str, history: str, options: argparse.Namespace) -> dict[str, float]:
    with steppe_server(options.port, "--history", history) as system:
        await system.start()
        run = TrailedRun(system, options.scale)
        await WORKLOADS[name](run)
        if history != "off":
            (use,) = await system.read("/v1/history/usage")
            require(use["Allocations"] == sum(job.count for job in run.jobs.values()), "history lacks allocations")
        return {figure.name: figure.value for figure in run.figures()}


async def measure_cost(name: str, options: argparse.Namespace) -> None:
    runs: dict[str, list[dict[str, float]]] = {"off": [], "": []}
    for turn in range(options.repeat):
        for history in sorted(runs, reverse=bool(turn % 2)):
            runs[history].append(await run_workload(name, history, options))
    off, on = ({key: statistics.median(run[key] for run in each) for key in each[0]} for each in runs.values())
    print(
        f"{name}: {show(on['rate'])}/s with history and {show(off['rate'])}/s without "
        f"({on['rate'] / off['rate'] - 1:+.0%}); {show(on['rss'])} MiB against {show(off['rss'])}; "
        f"caught up in {show(on['catch-up'])} s, and at worst {show(max(run['catch-up'] for run in runs['']))} s",
        flush=True,
    )


async def time_reads(system: Steppe, past: Past, name: str, path: str, is_right: Callable[[Any], bool]) -> None:
    seconds = []
    for sample in random.Random(name).choices(past.samples, k=READS):
        began = time.perf_counter()
        response = await system.api.get(path.format(**sample._asdict()))
        seconds.append(time.perf_counter() - began)
        require(is_right(response.decode(object)), f"the {name} of {sample.job}")
    print(f"{name}: p50 {show(percentile_ms(seconds, 50))} ms, p99 {show(percentile_ms(seconds, 99))} ms", flush=True)


async def measure_large_store(options: argparse.Namespace) -> None:
    with steppe_server(options.port, "--history", options.store) as system:
        folder = system.folder / "data" / "server"
        past = await write_past(folder, options.events)
        await system.start()
        seconds = await catch_up(system, 0.2)
        (use,) = await system.read("/v1/history/usage")
        require(use["Allocations"] == past.allocations, "history lacks allocations")
        print(f"fed {past.events:,} events of {past.allocations:,} allocations at {show(past.events / seconds)}/s")
        sizes = {"as retention counts": (await system.read("/v1/history/status"))["Bytes"]}
        if not options.store:
            sizes["on disk"] = sum(path.stat().st_size for path in folder.glob("history.db*"))
        for what, size in sizes.items():
            print(f"stored: {show(size / past.allocations)} B/allocation {what}")

        def has_every_exit(timeline: Any) -> bool:
            return sum(each["Type"] == "Terminated" for each in timeline) == ALLOCATIONS_PER_JOB

        await time_reads(system, past, "timeline", "/v1/history/job/{job}", has_every_exit)
        for name, path, field in (
            ("job at an index", "/v1/job/{job}?at={index}", "Status"),
            ("allocation at an index", "/v1/allocation/{allocation}?at={index}", "ClientStatus"),
            ("allocation at a time", "/v1/allocation/{allocation}?at={time_ns}", "ClientStatus"),
        ):
            await time_reads(system, past, name, path, lambda found, field=field: found[field] == "running")


async def measure(options: argparse.Namespace) -> None:
    for name in ("bulk", "small-jobs") if options.repeat else ():
        await measure_cost(name, options)
    if options.events:
        await measure_large_store(options)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__)
    add = parser.add_argument
    add("--repeat", type=int, default=3, metavar="N", help="runs of each workload, with and without; 0 for none")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply their nodes and work by F")
    add("--events", type=int, default=5_000_000, metavar="N", help="the size of the large store; 0 for none")
    add("--store", default="", metavar="URL", help="an empty PostgreSQL database for it, instead of SQLite")
    add("--port", type=int, default=15000, metavar="N", help="use loopback ports N to N+2")
    run_benchmark(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
