"""`ReadOptions`: the options of everything that reads data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from ..core.defaults import DateOrder, DecimalMark, MarkerMeaning
from ..core.errors import InputError, quoted
from ..core.options import Flag, Options

SHAPE = re.compile(r"\d{1,5}(x\d{1,5}){1,2}")
TIMES = re.compile(r" *[X*,\u00d7] *")
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "space": " ", "comma": ","}
"""By their names for --delimiter, in the order in which they are tried."""
Quoting = Literal["csv", "spark", "sql", "none"]
CHOICES = {
    "delimiter": tuple(DELIMITERS),
    "quoting": get_args(Quoting),
    "decimal": get_args(DecimalMark),
    "dates": get_args(DateOrder),
    "na": get_args(MarkerMeaning),
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    heading = "Reading DATA"

    label: Annotated[
        str | None,
        Flag("The column of a table that holds the classes.", "COLUMN"),
    ] = None
    text: Annotated[
        str | None,
        Flag("The column that holds the texts, for a text model.", "COLUMN"),
    ] = None
    drop: Annotated[
        Sequence[str],
        Flag("A column to leave out. Repeat it for more.", "COLUMN", given_as=list[str]),
    ] = ()
    categorical: Annotated[
        Sequence[str],
        Flag("A column whose numbers are codes, in training.", "COLUMN", given_as=list[str]),
    ] = ()
    numeric: Annotated[
        Sequence[str],
        Flag("A column to learn, though it is like an id.", "COLUMN", given_as=list[str]),
    ] = ()
    no_header: Annotated[
        bool,
        Flag("The first row is data. The columns are 1, 2, ..., and the label the last."),
    ] = False
    header: Annotated[
        bool,
        Flag("The first row names the columns, even if it has only numbers."),
    ] = False
    all_rows: Annotated[
        bool,
        Flag("A row that may be a total, a note or a gap is data."),
    ] = False
    quoting: Annotated[
        Quoting | None,
        Flag("How a CSV file quotes and escapes its cells.", shown_default="as found"),
    ] = None
    delimiter: Annotated[
        str | None,
        Flag("A CSV file's delimiter: comma, semicolon, tab, bar or space.", "NAME", "as found"),
    ] = None
    decimal: Annotated[
        DecimalMark | None,
        Flag("The decimal mark.", shown_default="as found"),
    ] = None
    dates: Annotated[
        DateOrder | None,
        Flag("The order of a date such as 01/03/2024.", shown_default="as found"),
    ] = None
    na: Annotated[
        MarkerMeaning | None,
        Flag(
            "What a label or a category such as NA or null is.",
            shown_default="empty in CSV, and else text",
        ),
    ] = None
    encoding: Annotated[
        str | None,
        Flag("A CSV file's encoding, such as cp1252.", shown_default="UTF-8"),
    ] = None
    sheet: Annotated[
        str | None,
        Flag("A workbook's sheet.", "NAME", shown_default="the one that fits"),
    ] = None
    shape: Annotated[
        str | Sequence[int] | None,
        Flag(
            "Of each image, in a table or a file, such as 28x28, 32x32x3 or 3x32x32.",
            "HxW",
            given_as=str | None,
        ),
    ] = None
    image_size: Annotated[
        int | None,
        Flag("Pixels on the longer side.", shown_default="their own; in training, up to 64"),
    ] = None
    skip_unreadable: Annotated[
        bool,
        Flag("Leave out the image files that cannot be read, and name them."),
    ] = False
    keep: Sequence[str] = ()
    """Columns, or an .npz file's vectors, to return unchanged as `Examples.kept`."""
    keep_bad_rows: bool = False
    """Whether a row that cannot be read is one of `Examples.faults`, or refuses the data.

    It is for predicting. An array's values are left for encoding to check, and its labels unread.
    """

    def __post_init__(self) -> None:
        for name in ("drop", "categorical", "numeric", "keep"):
            columns = getattr(self, name) or ()
            if isinstance(columns, str):
                columns = [columns]
            object.__setattr__(self, name, tuple(columns))
        if self.header and self.no_header:
            raise InputError("--header and --no-header contradict each other; pass one")
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if value not in (None, *choices):
                raise InputError(f"--{name} is {quoted(value)}; it is one of {', '.join(choices)}")

    def image_shape(self) -> tuple[int, ...] | None:
        if self.shape is None:
            return None
        if isinstance(self.shape, str):
            text = TIMES.sub("x", self.shape)
        else:
            text = "x".join(map(str, self.shape))
        if SHAPE.fullmatch(text):
            shape = tuple(map(int, text.split("x")))
            match shape:
                case (height, width) | (1 | 3, height, width) | (height, width, 1 | 3):
                    if min(height, width) > 3:
                        return shape
        raise InputError(
            f"--shape is {quoted(text)}; it is height x width, with sides of 4 or more, as in "
            "28x28, or in colour 32x32x3 if each pixel's channels are together and 3x32x32 if each "
            "channel's pixels are"
        )
