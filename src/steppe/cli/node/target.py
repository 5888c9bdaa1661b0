"""The node that a command is about."""

import click

from steppe.cli.command import Invocation, switch
from steppe.cli.completion import node_ids
from steppe.client.api import route
from steppe.client.lookup import find_node
from steppe.client.node import Node
from steppe.model.errors import Invalid

node_argument = click.argument("node", required=False, shell_complete=node_ids)
self_flag = switch("--self", "own", help="The node of the agent at the cluster's address.")


def target(cli: Invocation, name: str | None, own: bool) -> Node:
    """The node with this name, id or prefix, or the agent's own."""
    if own == (name is not None):
        raise Invalid("Give either a node's name or id, or -self.")
    if name is not None:
        return Node(cli.api, find_node(cli.api, name)["ID"])
    node_id = ((cli.api.get(route("agent", "self")).get("stats") or {}).get("client") or {}).get("node_id")
    if not node_id:
        raise Invalid(
            f"The agent at {cli.api.settings.address} runs no node. Name one; `steppe node status` lists them."
        )
    return Node(cli.api, node_id)
