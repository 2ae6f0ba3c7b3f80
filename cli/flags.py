"""Turns the option records that a command takes into its flags."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..core.options import Option, Options, flag_name, with_options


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
