"""The `xpca` command. Each subcommand's module imports NumPy only when it runs."""

from importlib import import_module
from typing import Any

import click

from xpca import __version__
from xpca._cli.errors import one_line_errors
from xpca._cli.terminal import print_any_text

_COMMANDS = (
    "reduce",
    "fit",
    "transform",
    "inverse",
    "loadings",
    "info",
    "report",
    "bench",
    "devices",
    "demo",
)


class _Commands(click.Group):
    """Finds each subcommand as `command` in the module of its name."""

    def main(self, *arguments: Any, **settings: Any) -> Any:
        print_any_text()
        # On Windows click would expand globs itself, and put part-10 before part-2.
        settings["windows_expand_args"] = False
        return super().main(*arguments, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with one_line_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with one_line_errors():
            return super().invoke(ctx)


@click.group("xpca", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="xpca %(version)s")
def main() -> None:
    """Principal component analysis of large files, at a checked accuracy."""
