"""`steppe events`."""

import contextlib
import json

import click

from steppe.cli import formats, output
from steppe.cli.command import Invocation, command, refuse_together, switch, verbose_flag
from steppe.client.api import Json
from steppe.client.events import EventStream
from steppe.client.history import when_number

_NAMED_BY_ID = ("Allocation", "Evaluation", "Deployment", "Node")


@command()
@switch("-f", "follow", help="Go on with new ones, and reconnect whenever the connection breaks.")
@click.option("--topic", "topics", multiple=True, metavar="TOPIC[:KEY]", help="Such as Job or *:web. May repeat.")
@click.option("--index", type=click.IntRange(1), metavar="N", help="Start at this index.")
@click.option("--since", metavar="WHEN", help='Start then, such as 2h or "2026-12-25 03:12".')
@switch("--json", help="Print a line of JSON for each, with its whole object.")
@verbose_flag
def events(cli: Invocation, follow: bool, topics: tuple[str, ...], index: int | None, since: str | None) -> None:
    """Show the latest events, or with -f follow them from now on.

    It covers all namespaces unless one is set.
    """
    refuse_together(index=index, since=since)
    stream = EventStream(
        cli.api,
        topics,
        index=index,
        since=when_number(since),
        follow=follow,
        on_outage=lambda outage: cli.warn(f"{outage} Reconnecting; nothing will be missed."),
    )
    with contextlib.closing(stream):
        for event in stream:
            if cli.json:
                cli.out.line(json.dumps(event))
            else:
                time, number, kind, name, status, actor = event_row(cli, event, event["Payload"][event["Topic"]])
                cli.out.line(time, f"  {number}  {kind}  {name}  ", status, "  " if status else "", f"by {actor}")


def event_row(cli: Invocation, event: Json, state: Json | None) -> output.Row:
    """Time, index, type, object, its status, and who caused it."""
    state = state or {}
    name = event["Key"]
    if event["Topic"] in _NAMED_BY_ID:
        name = f"{cli.short(name)} {state.get('Name') or state.get('JobID') or ''}".rstrip()
    if event["Namespace"] not in ("", "default", cli.api.settings.namespace) and event["Topic"] != "Namespace":
        name += f" in {event['Namespace']}"
    status = state.get("ClientStatus") or state.get("Status")
    kind = f"{event['Topic']}Baseline" if event["Type"] == "Baseline" else event["Type"]
    shown = output.status(status) if status else ""
    return [formats.timestamp(event["Time"]), event["Index"], kind, name, shown, event["Actor"]]
