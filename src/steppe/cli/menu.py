"""Groups of commands, each imported only when it is used, so that one command never pays for the others."""

from importlib import import_module

import click

from steppe.model.errors import did_you_mean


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

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        if name not in self._entries and not ctx.resilient_parsing:
            raise UnknownCommand(
                f'`{ctx.command_path}` has no command "{name}".{did_you_mean(name, self._entries)}', ctx
            )
        return name, self.get_command(ctx, name), rest
