"""`steppe simulate`."""

import asyncio
from pathlib import Path

import click

from steppe.cli.command import Invocation, command, switch


@command()
@click.argument("file", type=click.Path(path_type=Path))
@switch("--idle", help="Never start an allocation, but confirm its stop.")
def nodes(cli: Invocation, file: Path, idle: bool) -> None:
    """Join the nodes that a JSON file describes, over the real node protocol. They run nothing."""
    from steppe.agent.process import run_until_signal, running, start_logging
    from steppe.sim.nodes import simulate_nodes

    servers = cli.api.settings.address.split(",")

    async def simulate(stopping: asyncio.Event) -> None:
        async with running(simulate_nodes(file, servers, idle=idle), stopping):
            await stopping.wait()

    start_logging("INFO")
    run_until_signal(simulate)
