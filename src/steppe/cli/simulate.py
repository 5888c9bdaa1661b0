"""`steppe simulate`."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from steppe.cli import formats
from steppe.cli.command import Invocation, OfflineCommand, command, json_flag, read_input, switch
from steppe.cli.comparison import show_comparison
from steppe.cli.output import Output, Row
from steppe.client.api import Json, Params
from steppe.client.history import when_number
from steppe.model.errors import Invalid, Refusal
from steppe.model.queue import Queue

_FILE = click.Path(path_type=Path)


@command(json=False)
@click.argument("file", type=_FILE)
@switch("--idle", help="Never start an allocation, but confirm its stop.")
def nodes(cli: Invocation, file: Path, idle: bool) -> None:
    """Join the nodes that a JSON file describes, over the real node protocol. They run nothing."""
    from steppe.agent.logs import start_logging
    from steppe.agent.process import run_until_signal, running
    from steppe.client.tls import tls_context
    from steppe.sim.inventory import read_inventory
    from steppe.sim.nodes import run_nodes

    settings, machines = cli.api.settings, read_inventory(file)
    tls = tls_context(settings) if "https:" in settings.address else None

    async def simulate(stopping: asyncio.Event) -> None:
        work = run_nodes(machines, settings.addresses, idle=idle, join_token=settings.token or "", tls=tls)
        async with running(work, stopping):
            await stopping.wait()

    start_logging("INFO")
    run_until_signal(simulate)


@click.command(cls=OfflineCommand)
@click.argument("file", type=_FILE)
@click.option("--nodes", "nodes_file", type=_FILE, required=True, metavar="FILE", help="The nodes, as JSON.")
@click.option("--queues", "queues_file", metavar="FILE", help="The queues, as for `steppe queue apply`.")
@click.option(
    "--by", type=click.Choice(["queue", "group", "user"]), help="The field that chooses a job's queue. Default: queue."
)
@switch("--preempt", help="Preempt toward fair share.")
@switch("--strict", help="Start jobs in the order of their submission, with no backfill.")
@click.option("--chart", "chart_file", type=_FILE, metavar="FILE.svg", help="Draw the run.")
@json_flag
def trace(
    file: Path, nodes_file: Path, queues_file: str | None, chart_file: Path | None, json: bool, **choices: Any
) -> None:
    """Replay a Standard Workload Format file on the real scheduler, in virtual time. It needs no cluster."""
    from steppe.sim.inventory import read_inventory
    from steppe.sim.trace.chart import chart
    from steppe.sim.trace.replay import Replay, ReplayPolicy
    from steppe.sim.trace.report import report
    from steppe.sim.trace.swf import read_trace

    if queues_file:
        choices |= {"queues": _read_queues(queues_file), "by": choices["by"] or "queue"}
    _check_chart_file(chart_file)
    recorded = read_trace(file)
    replay = Replay(recorded, read_inventory(nodes_file), ReplayPolicy(**choices))
    with _progress_bar("Jobs", len(recorded.jobs)) as advance:
        replay.run(advance)
    out, figures = Output(sys.stdout), report(replay)
    if json:
        out.json(figures)
    else:
        _show(out, figures)
    if chart_file:
        _write_chart(chart_file, chart(replay, file.name))


def _read_queues(file: str) -> list[Queue]:
    from steppe.jobspec.file.queue import load_queues, queue_of

    return list(map(queue_of, load_queues(read_input(file, "queue file"), filename=file)))


def _check_chart_file(file: Path | None) -> None:
    """Before the replay, which may take minutes."""
    if file and not file.absolute().parent.is_dir():
        raise Invalid(f"There is no folder {file.parent} for the chart. Create it, or name another.")
    if file and file.is_dir():
        raise Invalid(f"{file} is a folder. Name a file for the chart, such as {file / 'chart.svg'}.")


def _write_chart(file: Path, picture: str) -> None:
    try:
        file.write_text(picture, "utf-8", "replace")
    except OSError as error:
        raise Invalid(f"Cannot write {file}: {error.strerror}.") from None


def _show(out: Output, figures: Json) -> None:
    out.fields(
        [
            ("Jobs", f"{figures['Jobs']:,}, of which {figures['TimedOut']:,} reached their run limit"),
            *(("Skipped", f"{count:,} that {why}") for why, count in figures["Skipped"].items()),
            ("Processors", f"{figures['Processors']:,}"),
            ("Makespan", formats.span(figures["Makespan"])),
            ("Utilization", f"{figures['Utilization']:.1%}"),
            ("Reservations", f"{figures['Reservations']:,}, of which {figures['ReservationsDelayed']:,} started late"),
            ("Preemptions", figures["Preemptions"] or None),
        ]
    )
    out.heading("By queue")
    total = [figures | {"Name": "all", "Numbers": [], "Share": 1}] if len(figures["Queues"]) > 1 else []
    header = ["Queue", "Numbers", "Jobs", "Share", "Wait p50", "p90", "p99", "Max", "Mean Slowdown"]
    out.table(header, map(_queue_row, figures["Queues"] + total))


def _queue_row(queue: Json) -> Row:
    numbers = ",".join(map(str, queue["Numbers"][:5])) + ",..." * (len(queue["Numbers"]) > 5)
    waits = [formats.span(queue["Wait"][key]) for key in ("P50", "P90", "P99", "Max")]
    slowdown = f"{queue['Slowdown']['Mean']:.1f}"
    return [queue["Name"], numbers or "-", f"{queue['Jobs']:,}", f"{queue['Share']:.1%}", *waits, slowdown]


@command()
@click.option("--since", required=True, metavar="WHEN", help='From then on: 7d, "2026-12-25 03:12", or an index.')
@click.option("--until", metavar="WHEN", help="Up to then. Default: now.")
@click.option("--queues", "queues_file", metavar="FILE", help="Queues to apply, as for `steppe queue apply`.")
@click.option("--nodes", "nodes_file", type=_FILE, metavar="FILE", help="Nodes in place of the real ones, as JSON.")
@click.option("--add-nodes", "added_file", type=_FILE, metavar="FILE", help="Nodes besides the real ones, as JSON.")
@click.option("--preempt/--no-preempt", default=None, help="Whether batch work preempts. Default: as it was.")
@click.option("--chart", "chart_file", type=_FILE, metavar="FILE.svg", help="Draw both sides.")
def history(
    cli: Invocation,
    since: str,
    until: str | None,
    queues_file: str | None,
    nodes_file: Path | None,
    added_file: Path | None,
    preempt: bool | None,
    chart_file: Path | None,
) -> None:
    """Replay the cluster's own past under other queues, nodes or settings, and compare. It changes nothing."""
    from steppe.garbage import keep_collections_short
    from steppe.sim.history.chart import chart
    from steppe.sim.history.cluster import Scenario
    from steppe.sim.history.comparison import ReplayComparison
    from steppe.sim.history.reading import read_recording
    from steppe.sim.history.replay import HistoryReplay
    from steppe.sim.inventory import read_inventory

    machines, added = (read_inventory(file) if file else [] for file in (nodes_file, added_file))
    scenario = Scenario(_read_queues(queues_file) if queues_file else [], machines, added, preempt)
    _check_chart_file(chart_file)

    def fetch(path: str, params: Params) -> bytes:
        return b"".join(cli.api.stream("GET", path, params))

    keep_collections_short()
    with _progress_bar("Reading history", 100) as advance:
        recording = read_recording(fetch, when_number(since), when_number(until), time.time_ns(), advance)
    replay = HistoryReplay(recording, scenario)
    with _progress_bar("Replaying", replay.left) as advance:
        replay.run(advance)
    comparison = ReplayComparison(replay)
    changes = [
        *([f"the nodes of {nodes_file.name}"] if nodes_file else []),
        *([f"the added nodes of {added_file.name}"] if added_file else []),
        *([f"the queues of {Path(queues_file).name}"] if queues_file else []),
        *([] if preempt is None else [f"preemption {'on' if preempt else 'off'}"]),
    ]
    changed = ", ".join(changes) or "nothing changed"
    if cli.json:
        cli.out.json(comparison.report())
    else:
        show_comparison(cli.out, comparison.report(), changed)
    if chart_file:
        _write_chart(chart_file, chart(comparison, f"Replayed with {changed}", formats.timestamp(recording.since_ns)))


@click.command(cls=OfflineCommand)
@click.option("--seeds", type=click.IntRange(1), default=100, metavar="N", help="How many runs. Default: 100.")
@click.option("--first", type=int, default=0, metavar="SEED", help="The first one's seed. Default: 0.")
@click.option("--steps", type=click.IntRange(1), default=120, metavar="N", help="Actions in each. Default: 120.")
def faults(seeds: int, first: int, steps: int) -> None:
    """Run the control plane through seeded crashes, partitions and commands, and check its promises at each step."""
    from steppe.sim.faults.seeds import SeedFailed, run_seed

    out, failures = Output(sys.stdout), 0
    with _progress_bar("Seeds", seeds) as advance:
        for seed in range(first, first + seeds):
            try:
                run_seed(seed, steps)
            except SeedFailed as failure:
                out.text(str(failure), "red")
                failures += 1
            advance(1)
    if failures:
        raise Refusal(f"{failures:,} of {seeds:,} seeds failed. Please report one.")
    out.line(f"Every promise held, in {seeds:,} runs of {steps:,} steps.")


@contextmanager
def _progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """On a terminal only."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns, is_shown = (*Progress.get_default_columns(), MofNCompleteColumn()), sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not is_shown) as progress:
        task = progress.add_task(label, total=total)
        yield lambda count: progress.advance(task, count) if count else None
