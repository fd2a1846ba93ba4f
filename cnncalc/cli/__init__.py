"""The command line. Each command's module is imported only when it is called."""

from importlib import import_module

import click

from cnncalc import __version__

_COMMAND_MODULES = {
    "shapes": "tables",
    "params": "tables",
    "memory": "memory",
    "sizes": "sizes",
    "solve": "solve",
    "check": "check",
    "diff": "diff",
    "compare": "compare",
    "compare-dense": "tables",
    "verify": "execute",
    "run": "execute",
    "explore": "explore",
    "draw": "export",
    "convert": "export",
    "list": "about",
    "schema": "about",
}


class LazyGroup(click.Group):
    """A group that imports a command's module on first use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_MODULES:
            return None
        members = vars(import_module(f"cnncalc.cli.{_COMMAND_MODULES[cmd_name]}")).values()
        return next(member for member in members if isinstance(member, click.Command) and member.name == cmd_name)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="cnncalc %(version)s")
def main() -> None:
    """Shapes, parameters and MACs of convolutional networks, with the arithmetic shown.

    \b
    Examples:
      cnncalc params small-cnn
      cnncalc shapes lenet5 --explain
      cnncalc sizes unet
    """
