"""Options that several commands share, and their messages on standard error."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..core.defaults import DEFAULT_MAX_LENGTH
from .flags import DATA_HELP, DEVICE_HELP, Bundle, Data, Device, Json  # noqa: F401
from .terminal import announce_device, print_status  # noqa: F401

Rows = Annotated[str | None, typer.Option("--data", help=f"Real rows to verify with: {DATA_HELP}")]
Weights = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE[:KEY]",
        help="For a factory: safetensors or a saved state dict. KEY picks one of several.",
    ),
]
Seed = Annotated[
    int, typer.Option(help="Sets the split, the initial weights and the order of rows.")
]

_for_model = partial(typer.Option, rich_help_panel="The model's inputs and output")
Variable = Annotated[
    list[str] | None,
    _for_model(
        metavar="NAME:AXIS", help="An axis along which rows may differ. The batch is axis 0."
    ),
]
MinLength = Annotated[
    int | None,
    _for_model(
        help="The shortest that a variable axis may be.",
        show_default="the shortest that the model runs on",
    ),
]
MaxLength = Annotated[
    int | None,
    _for_model(
        help="The longest that a variable axis may be.",
        show_default=f"{DEFAULT_MAX_LENGTH}, or a text model's own",
    ),
]
Tokenizer = Annotated[
    Path | None,
    _for_model(metavar="FILE", help="A tokenizer.json, so that the model takes strings."),
]
PadId = Annotated[
    list[str] | None,
    _for_model(
        metavar="[NAME:]N",
        help="The id that marks padding, or `none`.",
        show_default="the embedding's padding_idx",
    ),
]
Impute = Annotated[
    bool,
    _for_model(
        "--impute", help="For your own model of a table: take an empty cell as its column's median."
    ),
]
Mask = Annotated[
    list[str] | None,
    _for_model(metavar="NAME", help="An input that tells real positions from padding."),
]
Lengths = Annotated[
    list[str] | None, _for_model(metavar="NAME", help="An input that holds each row's length.")
]
Output = Annotated[
    str | None,
    _for_model(
        metavar="INDEX_OR_NAME", help="Which output holds the class scores, counting from 0."
    ),
]
