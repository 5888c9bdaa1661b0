"""Shell completion of commands, flags, and the ids that the cluster knows."""

import io
import sys
from collections.abc import Callable

import click
from click.shell_completion import CompletionItem, get_completion_class

from steppe.cli.command import SHORT_ID, Invocation
from steppe.client.api import route
from steppe.client.lookup import with_prefix
from steppe.model.errors import Refusal

_VARIABLE = "_STEPPE_COMPLETE"
_MOST_SUGGESTIONS = 200
_PATIENCE_SECONDS = 2.0

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and ids.

    \b
    bash, in ~/.bashrc:    eval "$(steppe completion bash)"
    zsh, in ~/.zshrc:      eval "$(steppe completion zsh)"
    fish, in config.fish:  steppe completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    print(completer(context.find_root().command, {}, "steppe", _VARIABLE).source())


def complete(root: click.Command, request: str) -> int:
    """Answer the script, which asks with "SHELL_complete"."""
    completer = get_completion_class(request.removesuffix("_complete"))
    if completer is None:
        return 1
    sys.stderr = io.StringIO()  # a notice would land in the middle of the user's line
    print(completer(root, {}, "steppe", _VARIABLE).complete())
    return 0


def _from_cluster(find: Callable[[Invocation, str], list[str]]) -> Completer:
    def completer(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            cli = Invocation(dict(context.params))
            cli.api.be_impatient(_PATIENCE_SECONDS)
            words = find(cli, typed)
        except Refusal:
            return []
        # Some shells put a suggestion on the line as it is, so offer none that they would interpret.
        return [CompletionItem(word) for word in words if word.startswith(typed) and _is_plain(word)]

    return completer


def _is_plain(word: str) -> bool:
    return all(character.isalnum() or character in "-_./:@+" for character in word)


def _names(path: str, field: str) -> Completer:
    def find(cli: Invocation, typed: str) -> list[str]:
        return [each[field] for each in cli.api.get_list(path, prefix=typed or None, per_page=_MOST_SUGGESTIONS)]

    return _from_cluster(find)


def _ids(kind: str) -> Completer:
    def find(cli: Invocation, typed: str) -> list[str]:
        found = with_prefix(cli.api, kind, typed, _MOST_SUGGESTIONS)
        return [each["ID"][:SHORT_ID] if len(typed) <= SHORT_ID else each["ID"] for each in found]

    return _from_cluster(find)


def _service_names(cli: Invocation, _: str) -> list[str]:
    return [each["ServiceName"] for space in cli.api.get_list(route("services")) for each in space["Services"]]


job_ids = _names(route("jobs"), "ID")
namespace_names = _names(route("namespaces"), "Name")
queue_names = _names(route("queues"), "Name")
pool_names = _names(route("node", "pools"), "Name")
service_names = _from_cluster(_service_names)
allocation_ids = _ids("allocation")
evaluation_ids = _ids("evaluation")
deployment_ids = _ids("deployment")
node_ids = _ids("node")
