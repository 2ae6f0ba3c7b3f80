"""The flags for reading DATA, which are the same on every command that reads it."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

import typer

from ..core.defaults import DecimalMark
from ..inputs.read_options import ReadOptions

_option = partial(typer.Option, rich_help_panel="Reading DATA")
_column = partial(_option, metavar="COLUMN")


def _read_options(
    label: Annotated[
        str | None, _column(help="The column of a table that holds the classes.")
    ] = None,
    text: Annotated[
        str | None, _column(help="The column that holds the texts, for a text model.")
    ] = None,
    drop: Annotated[
        list[str] | None, _column(help="A column to leave out. Repeat it for more.")
    ] = None,
    categorical: Annotated[
        list[str] | None, _column(help="A column whose numbers are codes, in training.")
    ] = None,
    no_header: Annotated[
        bool,
        _option(
            "--no-header",
            help="The first row is data. The columns are 1, 2, ..., and the label the last.",
        ),
    ] = False,
    decimal: Annotated[
        DecimalMark | None, _option(help="The decimal mark.", show_default="as found")
    ] = None,
    encoding: Annotated[
        str | None, _option(help="A CSV file's encoding, such as cp1252.", show_default="UTF-8")
    ] = None,
    sheet: Annotated[
        str | None, _option(metavar="NAME", help="A workbook's sheet.", show_default="the first")
    ] = None,
    shape: Annotated[
        str | None,
        _option(
            metavar="HxW",
            help="Of each image, in a table or a file, such as 28x28, 32x32x3 or 3x32x32.",
        ),
    ] = None,
    image_size: Annotated[
        int | None,
        _option(help="Pixels on the longer side.", show_default="their own; in training, up to 64"),
    ] = None,
    skip_unreadable: Annotated[
        bool,
        _option(
            "--skip-unreadable",
            help="Leave out the image files that cannot be read, and name them.",
        ),
    ] = False,
) -> ReadOptions:
    return ReadOptions(
        label,
        drop or (),
        categorical or (),
        decimal,
        encoding,
        image_size,
        text,
        no_header,
        sheet,
        shape,
        skip_unreadable,
    )


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags in place of its first parameter, which gets them as ReadOptions."""
    flags, (_, *own) = (
        inspect.signature(_read_options).parameters,
        inspect.signature(command).parameters.values(),
    )

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(_read_options(**{name: arguments.pop(name) for name in flags}), **arguments)

    run.__signature__ = inspect.Signature([*own, *flags.values()])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | _read_options.__annotations__
    return run
