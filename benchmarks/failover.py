"""Three servers on each shared store: their rate beside SQLite's, and how soon writes resume after the leader dies."""

import argparse
import asyncio
import contextlib
import statistics
import time

from benchmarks.api import BenchError, polls
from benchmarks.report import show
from benchmarks.systems import Steppe, run_benchmark, steppe_server
from benchmarks.workloads import Run, small_jobs
from tests.etcd import Etcd
from tests.postgres import Postgres

STORES = {"postgresql": lambda: Postgres(standby=True), "etcd": lambda: Etcd(members=3)}


async def rate_of(leader: Steppe) -> float:
    run = Run(leader, 1)
    await small_jobs(run)
    return run.figures()[0].value


async def alone(port: int) -> float:
    with steppe_server(port) as system:
        await system.start()
        return await rate_of(system)


async def shared(port: int, url: str) -> tuple[float, float]:
    """The rate, and the seconds from `kill -9` until a write through a standby is confirmed."""
    with contextlib.ExitStack() as stack:
        leader, *standbys = (
            stack.enter_context(steppe_server(port + 3 * number, "--store", url, "--node", f"server{number}"))
            for number in range(3)
        )
        for system in (leader, *standbys):  # the first to start takes the lease
            await system.start()
        rate = await rate_of(leader)
        await asyncio.sleep(1)
        began = time.perf_counter()
        leader.crash()
        async for _ in polls("a new leader", pause=0.01):
            with contextlib.suppress(BenchError):
                await standbys[0].write("/v1/namespace/after", {})
                break
        return rate, time.perf_counter() - began


async def measure(options: argparse.Namespace) -> None:
    base = statistics.median([await alone(options.port) for _ in range(options.repeat)])
    print(f"sqlite: small-jobs {show(base)}/s", flush=True)
    for name, make in STORES.items():
        with make() as store:
            runs = [await shared(options.port, store.new_database()) for _ in range(options.repeat)]
        rate, worst = statistics.median(rate for rate, _ in runs), max(seconds for _, seconds in runs)
        print(f"{name}: small-jobs {show(rate)}/s ({rate / base:.0%}); writes resumed in {show(worst)} s at worst")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="runs on each store")
    parser.add_argument("--port", type=int, default=15000, metavar="N", help="use loopback ports N to N+8")
    run_benchmark(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
