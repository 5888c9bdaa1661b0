"""Groups of commands, each imported only when it is used, so that one command never pays for the others."""

from importlib import import_module

import click

from steppe.model.errors import did_you_mean

_LISTING, _REMOVING = ("list", "status"), ("delete", "purge", "stop")
_OTHER_WORDS = {  # that other tools have taught people
    **dict.fromkeys(("list", "ls", "ps", "get", "show"), _LISTING),
    **dict.fromkeys(("delete", "rm", "remove", "kill", "cancel"), _REMOVING),
    **dict.fromkeys(("submit", "apply", "create"), ("run", "apply", "put")),
}


class UnknownCommand(click.UsageError):
    pass


class Menu(click.Group):
    """Each entry is another menu, or "module:name" under `steppe.cli`."""

    def __init__(self, summary: str, entries: "dict[str, str | Menu]") -> None:
        super().__init__(help=summary, subcommand_metavar="COMMAND ...", options_metavar="")
        self._entries = entries

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._entries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        entry = self._entries.get(cmd_name)
        if not isinstance(entry, str):
            return entry
        module, name = entry.split(":")
        command: click.Command = getattr(import_module(f"steppe.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """With whole first sentences, which Click would cut short."""
        commands = ((name, self.get_command(ctx, name)) for name in self.list_commands(ctx))
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(limit=200)) for name, each in commands if each])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        if name not in self._entries and not ctx.resilient_parsing:
            raise UnknownCommand(f'`{ctx.command_path}` has no command "{name}".{self._hint(name)}', ctx)
        return name, self.get_command(ctx, name), rest

    def _hint(self, name: str) -> str:
        if name == "logs" and "allocs" in self._entries:
            return " `steppe logs -job JOB` shows a job's."
        meant = next((each for each in _OTHER_WORDS.get(name, ()) if each in self._entries), name)
        return did_you_mean(meant, self._entries)
