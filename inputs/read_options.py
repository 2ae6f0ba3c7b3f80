"""`ReadOptions`: the flags of every command that reads data. The command line imports it, so it needs no numpy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from ..core.defaults import DecimalMark
from ..core.errors import InputError, quoted

SHAPE = re.compile(r"\d{1,5}(x\d{1,5}){1,2}")


@dataclass(frozen=True)
class ReadOptions:
    label: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: DecimalMark | None = None
    encoding: str | None = None
    """The text encoding of a CSV file."""
    image_size: int | None = None
    text: str | None = None
    no_header: bool = False
    sheet: str | None = None
    shape: str | Sequence[int] | None = None
    """Of the image in each row of a table, as in `28x28`."""
    skip_unreadable: bool = False
    keep: Sequence[str] = ()
    """Columns, or an .npz file's vectors, to return unchanged as `Examples.kept`."""

    def __post_init__(self) -> None:
        for name in ("drop", "categorical", "keep"):
            columns = getattr(self, name) or ()
            object.__setattr__(
                self, name, (columns,) if isinstance(columns, str) else tuple(columns)
            )

    def given(self) -> dict[str, Any]:
        """Returns the options that are not at their defaults."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}

    def image_shape(self) -> tuple[int, ...] | None:
        if self.shape is None:
            return None
        text = (
            re.sub(r" *[X*,\u00d7] *", "x", self.shape)
            if isinstance(self.shape, str)
            else "x".join(map(str, self.shape))
        )
        match shape := tuple(map(int, text.split("x"))) if SHAPE.fullmatch(text) else ():
            case (height, width) | (1 | 3, height, width) | (height, width, 1 | 3) if (
                min(height, width) > 3
            ):
                return shape
        raise InputError(
            f"--shape is {quoted(text)}; it is height x width, with sides of 4 or more, as in 28x28, or in colour "
            "32x32x3 if each pixel's channels are together and 3x32x32 if each channel's pixels are"
        )


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"
