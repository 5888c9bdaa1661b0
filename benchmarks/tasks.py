"""Real processes on one node, beside Nomad: how soon short ones are done, and the memory that a running one costs."""

import argparse
import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.api import Api, BenchError, polls
from benchmarks.checks import require
from benchmarks.report import show
from benchmarks.specs import JobSpec
from benchmarks.systems import NOMAD_PEER, Nomad, Steppe, System, run_benchmark

SHORT_TASKS, RUNNING_TASKS = 200, 50
_NOMAD_SETTINGS = "client { gc_max_allocs = 1000 }\n"  # or it spends its time removing folders


class NomadWithClient(Nomad):
    def server_command(self) -> list[str | Path]:
        (settings := self.folder / "extra.hcl").write_text(_NOMAD_SETTINGS)
        return [NOMAD_PEER, "run", "--port", str(self.api.port), "--dir", self.folder / "data", "--config", settings]


def job(name: str, count: int, *command: str) -> dict[str, Any]:
    body = JobSpec(name, count, cpu=10, memory_mb=32).to_api()
    (group,) = body["Job"]["TaskGroups"]
    group["EphemeralDisk"]["SizeMB"] = 10
    group["Tasks"][0] |= {
        "Config": {"command": command[0], "args": command[1:]},
        "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
    }
    return body


async def until(api: Api, name: str, status: str, count: int) -> None:
    async for summary in api.watch(f"/v1/job/{name}/summary", dict):
        found = summary["Summary"]["group"]
        require(not found["Failed"], f"a task of {name} failed")
        if found[status] == count:
            return


def proportional_bytes() -> int:
    """Of both systems' processes, but for the tasks. Pages that processes share count once."""
    found = [each for each in psutil.Process().children(recursive=True) if each.name() != "sleep"]
    return sum(each.memory_full_info().pss for each in found)


async def measure_one(system: System) -> tuple[float, float]:
    api = system.api
    await system.start()
    async for _ in polls("the node", pause=0.2):
        with contextlib.suppress(BenchError):
            if any(node.status == "ready" for node in await api.nodes()):
                break
    await api.send(api.encode("POST", "/v1/jobs", job("warm", 1, "/bin/true")))
    await until(api, "warm", "Complete", 1)

    before = proportional_bytes()
    await api.send(api.encode("POST", "/v1/jobs", job("running", RUNNING_TASKS, "/bin/sleep", "3600")))
    await until(api, "running", "Running", RUNNING_TASKS)
    await asyncio.sleep(5)
    each_mib = (proportional_bytes() - before) / RUNNING_TASKS / 2**20
    await api.send(api.encode("DELETE", "/v1/job/running"))
    await until(api, "running", "Complete", RUNNING_TASKS)

    began = time.perf_counter()
    await api.send(api.encode("POST", "/v1/jobs", job("short", SHORT_TASKS, "/bin/true")))
    await until(api, "short", "Complete", SHORT_TASKS)
    return time.perf_counter() - began, each_mib


async def measure(options: argparse.Namespace) -> None:
    for name in ("Nomad", "Steppe"):
        runs = []
        for _ in range(options.repeat):
            with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as text:
                api, folder = Api(options.port), Path(text)
                steppe = Steppe(api, folder, [sys.executable, "-m", "steppe"], ["--dev"])
                system = steppe if name == "Steppe" else NomadWithClient(api, folder)
                try:
                    runs.append(await measure_one(system))
                finally:
                    system.server.terminate()
                    system.kill()
                    api.close()
        seconds, each_mib = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{name}: {SHORT_TASKS} short tasks in {show(seconds)} s; {show(each_mib)} MiB for each running task",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks", description=__doc__)
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="how many runs to take the median of")
    parser.add_argument("--port", type=int, default=15000, metavar="N", help="use loopback ports N to N+3")
    run_benchmark(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
