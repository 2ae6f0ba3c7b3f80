"""The flags that several commands share, and those that come from option records."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.defaults import DATA_KINDS
from ..core.options import Option, Options, flag_name, with_options

DATA_HELP = f"The rows: {DATA_KINDS}."
REPLAY_HELP = f"{DATA_HELP} A server's prediction log will do too."
DEVICE_HELP = "auto, cpu, cuda or cuda:N. Only auto falls back to the CPU."

Bundle = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A version's folder, or a model's.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
DataOrLog = Annotated[str, typer.Argument(metavar="DATA", help=REPLAY_HELP)]
Device = Annotated[str, typer.Option(help=DEVICE_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each option of the records that it takes."""
    return with_options(command, _annotation)


def _annotation(record: type[Options], option: Option) -> Any:
    flag = option.flag
    described = typer.Option(
        flag_name(option.name),
        help=flag.help,
        metavar=flag.metavar,
        show_default=flag.shown_default or True,
        rich_help_panel=record.heading,
    )
    return Annotated[flag.given_as or option.type, described]
