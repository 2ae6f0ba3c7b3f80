"""Encodes a table's cells as a row of numbers. Training, `predict` and the server all use it."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from ...core.arrays import FLOAT32_MAX
from ...core.errors import InputError, RowWarning, listed, quoted
from ...core.input_spec import MAX_EXACT_FLOAT64, MAX_INTEGER, ONLY_AS_INTEGER, CheckImages, Encoded
from ...core.locations import INSTANCES, Locator
from ...core.record import Record
from ...core.types import Array
from .cells import MISSING, is_missing_number, match_key, normalize, read_number

MAX_CATEGORIES = 256
MAX_QUICK_CELLS = 2000  # A few milliseconds of work.
FLOAT32_ONE = np.float32(1).tobytes()
DIGITS = re.compile(r"-?[0-9]{1,40}")

Cells = Sequence[object]
"""Text, numbers or booleans. None and NaN are empty cells."""
DescribeRow = Callable[[int], str]
"""Given a row's index, returns its location for a message."""
DescribeCell = Callable[[int], str]
"""The same, for the row's cell in one column."""


class NumberColumn(Record):
    kind: Literal["number"] = "number"
    name: str
    median: float
    imputed: bool = Field(
        default=True,
        description="Whether the median stands in for an empty cell, or it is refused.",
    )
    range: tuple[float, float]
    marks_missing: bool = Field(
        description="Whether a second value follows, which is 1 for an empty cell."
    )
    decimal_comma: bool = Field(default=False, description="Whether the training file had them.")

    @classmethod
    def learn(
        cls, name: str, cells: Cells, describe_row: DescribeRow, *, decimal_comma: bool
    ) -> Self:
        numbers = _parse_numbers(cells, partial(_describe_cell, describe_row, name), decimal_comma)
        known = numbers[~np.isnan(numbers)]
        return cls(
            name=name,
            median=np.median(known),
            range=(known.min(), known.max()),
            marks_missing=len(known) < len(numbers),
            decimal_comma=decimal_comma,
        )

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    def __str__(self) -> str:
        return f"numbers from {self.range[0]:g} to {self.range[1]:g}; an empty cell is taken as {self.median:g}"

    def encode(self, cells: Cells, describe_cell: DescribeCell, out: Array) -> str | None:
        numbers, (low, high) = _parse_numbers(cells, describe_cell, self.decimal_comma), self.range
        missing = np.isnan(numbers)
        if not self.imputed and missing.any():
            raise InputError(
                f"{describe_cell(int(missing.argmax()))} is empty, and nothing tells what the model was given for an "
                "empty cell in training; give a number, or export the model with --impute"
            )
        filled = np.where(missing, self.median, numbers)
        out[:, 0] = (
            _exact_integers(cells, filled, describe_cell) if out.dtype == np.int64 else filled
        )
        out[:, 1:] = missing[:, None]
        margin = 4 * max(high - low, abs(low), abs(high))
        far = (
            (numbers > high + margin)
            | (numbers < low - margin)
            | ((numbers > 0) & (numbers < low / 10))
        )
        if not far.any():
            return None
        row = int(far.argmax())
        problem = f"{describe_cell(row)} is {numbers[row]:g}, far from the {low:g} to {high:g} of the training data"
        return RowWarning.about(self.name, int(far.sum()), problem, "; check its unit")

    def decode(self, values: Array) -> float | None:
        if values[1:].any():
            return None
        return float(str(values[0])) if values.dtype.kind == "f" else int(values[0])


class CategoryColumn(Record):
    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...] = Field(
        description="One value each, commonest first. An unseen one sets none."
    )
    marks_missing: bool = Field(
        description="Whether an empty cell has a last value of its own, or is the commonest."
    )

    @classmethod
    def learn(cls, name: str, cells: Sequence[str]) -> Self:
        counts, spellings = Counter[str](), dict[str, str]()
        for cell, count in Counter(cells).most_common():
            counts[key := match_key(cell)] += count
            spellings.setdefault(key, normalize(cell))
        keys = sorted(counts.keys() - MISSING, key=lambda key: (-counts[key], key))
        categories = tuple(spellings[key] for key in keys[:MAX_CATEGORIES])
        return cls(name=name, categories=categories, marks_missing=len(keys) < len(counts))

    @property
    def width(self) -> int:
        return len(self.categories) + self.marks_missing

    def __str__(self) -> str:
        empty = (
            "a category of its own"
            if self.marks_missing
            else f"taken as {quoted(self.categories[0])}"
        )
        return f"{len(self.categories)} categories ({listed(self.categories, 3)}); an empty cell is {empty}"

    @cached_property
    def _index_of(self) -> dict[str, int]:
        empty = dict.fromkeys(MISSING, len(self.categories) if self.marks_missing else 0)
        return empty | {
            match_key(category): index for index, category in enumerate(self.categories)
        }

    def encode(self, cells: Cells, describe_cell: DescribeCell, out: Array) -> str | None:
        texts = [_category_text(cell, describe_cell, row) for row, cell in enumerate(cells)]
        index_of = {text: self._index_of.get(match_key(text), -1) for text in set(texts)}
        indices = np.array([index_of[text] for text in texts])
        seen = indices >= 0
        out[seen, indices[seen]] = 1
        if seen.all():
            return None
        row = int(seen.argmin())
        problem = f"{describe_cell(row)} is {quoted(normalize(texts[row]))}, a category that the model has not seen"
        return RowWarning.about(
            self.name, int((~seen).sum()), problem, ", so it counts as none of those that it has"
        )

    def decode(self, values: Array) -> str | None:
        return (
            self.categories[int(values.argmax())] if values[: len(self.categories)].any() else None
        )


Column = Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")]


class TableEncoding(Record):
    """A table's columns. An encoded row is each column's values, in this order."""

    kind: Literal["table"] = "table"
    columns: tuple[Column, ...]
    label: str | None = Field(
        default=None, description="The column that held the classes in training."
    )
    unused: dict[str, str] = Field(
        description="The other columns of the training file, and why each was left out."
    )
    integers: bool = Field(
        default=False, description="Whether the model takes a row as integers, not as float32."
    )

    @cached_property
    def _known_names(self) -> frozenset[str]:
        return frozenset(
            map(
                match_key,
                [*(column.name for column in self.columns), *self.unused, self.label or ""],
            )
        )

    @cached_property
    def _spans(self) -> list[slice]:
        return [
            slice(*ends)
            for ends in pairwise(accumulate((column.width for column in self.columns), initial=0))
        ]

    @cached_property
    def _width(self) -> int:
        return sum(column.width for column in self.columns)

    @cached_property
    def _binary_positions(self) -> Array:
        """Where an encoded row has only 0 or 1: everywhere but at its numbers."""
        pairs = zip(self.columns, self._spans, strict=True)
        return np.delete(
            np.arange(self._width),
            [span.start for column, span in pairs if column.kind == "number"],
        )

    @property
    def _takes_empty_cells(self) -> bool:
        return all(column.imputed for column in self.columns if isinstance(column, NumberColumn))

    def match_columns(self, names: Sequence[str], where: str) -> tuple[list[str], list[str]]:
        """Returns each column's spelling among `names`, and the `names` that training never saw."""
        spelling: dict[str, str] = {}
        for name in names:
            if spelling.setdefault(match_key(name), name) != name:
                raise InputError(
                    f"{where} has both {quoted(spelling[match_key(name)])} and {quoted(name)}; keep one"
                )
        unknown = [name for key, name in spelling.items() if key not in self._known_names]
        if absent := [
            column.name for column in self.columns if match_key(column.name) not in spelling
        ]:
            close = closest(absent[0], unknown)
            fix = (
                "an empty value will do, if it is not known"
                if self._takes_empty_cells
                else "the model needs each"
            )
            fix = f"is {quoted(close)} a misspelling?" if close else fix
            raise InputError(f"{where} has no column {listed(absent, 5)}; {fix}")
        return [spelling[match_key(column.name)] for column in self.columns], unknown

    def encode(self, cells: Sequence[Cells], describe_row: DescribeRow) -> Encoded:
        """Encodes `cells`, which holds a sequence for each column."""
        return self._encode(cells, partial(_describe_cell, describe_row))

    def _encode(self, cells: Sequence[Cells], describe_cell: Callable[[str, int], str]) -> Encoded:
        rows = np.zeros((len(cells[0]), self._width), np.int64 if self.integers else np.float32)
        warnings = [
            column.encode(column_cells, partial(describe_cell, column.name), rows[:, span])
            for column, column_cells, span in zip(self.columns, cells, self._spans, strict=True)
        ]
        return Encoded(rows, list(filter(None, warnings)))

    def accepts(self, instance: object) -> bool:
        return type(instance) is dict

    def holds_cells(self, instance: list[Any], where: str) -> bool:
        """An array of numbers as wide as an encoded row is one, even where the table has as many columns."""
        if instance and type(instance[0]) is list:
            return False
        if len(instance) == len(self.columns):
            return len(instance) != self._width or not all(map(_is_number, instance))
        if len(instance) == self._width and not any(type(cell) is str for cell in instance):
            return False
        encoded = f", or {self._width} numbers that are encoded already" * (
            self._width != len(self.columns)
        )
        raise InputError(
            f"{where} has {len(instance)} values; the model takes {len(self.columns)} cells, in the order "
            f"{self._listed_columns}{encoded}"
        )

    def encoded_row_warnings(self, rows: Array, describe_row: DescribeRow) -> list[str]:
        """Cells that are all numbers have an encoded row's width by chance, when an id or a label is among them."""
        if not len(self._binary_positions):
            return []
        values = rows.reshape(len(rows), -1).take(self._binary_positions, 1)
        if np.count_nonzero(values) == values.tobytes().count(
            FLOAT32_ONE
        ):  # For one row, quicker than comparing.
            return []
        row, at = np.argwhere(wrong := (values != 0) & (values != 1))[0]
        problem = (
            f"{describe_row(row)} has {self._width} numbers, so it was taken as encoded already, but it has "
            f"{values[row, at]:g} at index {self._binary_positions[at]}, where such a row has 0 or 1"
        )
        return [
            RowWarning.about(
                "", int(wrong.any(1).sum()), problem, "; send a row's cells by column name"
            )
        ]

    def describe_instance(self, as_array: str) -> str:
        return f"an object with the columns {self._listed_columns}, or an array of their cells in that order"

    @property
    def _listed_columns(self) -> str:
        return listed([column.name for column in self.columns], 5)

    def max_fields(self) -> int:
        return len(self.columns) + len(self.unused) + 1  # And the label.

    def is_slow(self, instances: Collection[Any]) -> bool:
        return len(instances) * len(self.columns) > MAX_QUICK_CELLS

    def encode_instances(
        self, instances: Mapping[int, Any], check_images: CheckImages, locator: Locator = INSTANCES
    ) -> Encoded:
        """Each instance is a record, or an array that `holds_cells`."""
        spellings: dict[tuple[str, ...], list[str]] = {}
        table, ignored, indices = [], dict[str, None](), list(instances)
        for index, record in instances.items():
            if type(record) is list:
                table.append(record)
                continue
            if (keys := tuple(record)) not in spellings:
                spellings[keys], unknown = self.match_columns(keys, locator.keys(index))
                ignored |= dict.fromkeys(unknown)
            table.append([record[name] for name in spellings[keys]])
        encoded = self._encode(
            list(zip(*table, strict=True)), lambda column, row: locator.cell(indices[row], column)
        )
        if ignored:
            encoded.warnings.append(
                f"ignored {listed(list(ignored), 5)}: the model has no such column"
            )
        return encoded

    def decode(self, row: Array) -> dict[str, float | str | None]:
        """Returns the cells that a row came from. An unseen category comes back empty."""
        spans = zip(self.columns, self._spans, strict=True)
        return {column.name: column.decode(row.ravel()[span]) for column, span in spans}

    def default_record(self) -> dict[str, float | str | None]:
        """Returns a record with each column's median or commonest category."""
        return {
            c.name: c.median if isinstance(c, NumberColumn) else c.categories[0]
            for c in self.columns
        }


def closest(name: str, names: Iterable[str]) -> str | None:
    """Returns the one of `names` that `name` is most likely a misspelling of, if any."""
    spelling = {match_key(other)[:100]: other for other in names}
    return next(
        (
            spelling[key]
            for key in difflib.get_close_matches(match_key(name), list(spelling)[:1000], 1)
        ),
        None,
    )


def _describe_cell(describe_row: DescribeRow, column: str, row: int) -> str:
    return f"{describe_row(row)}: {quoted(column)}"


def _is_number(cell: Any) -> bool:
    return type(cell) is int or (type(cell) is float and not math.isnan(cell))


def _category_text(cell: object, describe_cell: DescribeCell, row: int) -> str:
    if isinstance(cell, list | dict):
        raise InputError(f"{describe_cell(row)} is {quoted(cell)}; it takes one category")
    return "" if cell is None else str(cell)  # NaN becomes "nan", which is one of MISSING.


def _exact_integers(cells: Cells, numbers: Array, describe_cell: DescribeCell) -> list[int]:
    """Returns each cell as an integer. `numbers` are the cells as floats, which may have lost an id's last digits."""
    integers = []
    for row, (cell, number) in enumerate(zip(cells, numbers.tolist(), strict=True)):
        if isinstance(cell, int) or (isinstance(cell, str) and DIGITS.fullmatch(cell.strip())):
            number = int(cell)
        elif not number.is_integer():
            raise InputError(f"{describe_cell(row)} is {quoted(cell)}, which is not a whole number")
        elif abs(number) > MAX_EXACT_FLOAT64:
            raise InputError(
                f"{describe_cell(row)} is {quoted(cell)}; it takes {ONLY_AS_INTEGER.format(bits=53)}"
            )
        if abs(number) > MAX_INTEGER:
            raise InputError(f"{describe_cell(row)} is {quoted(cell)}, which is not an int64")
        integers.append(int(number))
    return integers


def _parse_numbers(cells: Cells, describe_cell: DescribeCell, decimal_comma: bool) -> Array:
    """Returns the cells as numbers, with NaN for an empty one."""
    numbers = np.full(len(cells), math.nan)
    for row, cell in enumerate(cells):
        if cell is None or (isinstance(cell, str) and is_missing_number(cell)):
            continue
        number = cell
        if isinstance(cell, str):  # From a request. A file's reader has already read its numbers.
            point, comma = read_number(cell, "point"), read_number(cell, "comma")
            if point is not None and comma not in (None, point) and (decimal_comma or "," in cell):
                raise InputError(
                    f"{describe_cell(row)} is {quoted(cell)}, which could have decimals or thousands; "
                    "send it as a number"
                )
            number = comma if point is None else point
        if not isinstance(number, int | float) or isinstance(number, bool):
            raise InputError(f"{describe_cell(row)} is {quoted(cell)}, which is not a number")
        if abs(number) > FLOAT32_MAX:  # NaN passes, and so is an empty cell.
            raise InputError(
                f"{describe_cell(row)} is {quoted(cell)}, which is not a finite float32"
            )
        numbers[row] = number
    return numbers
