"""Encodes a table's cells as a row of numbers. Training, `predict` and the server all use it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from statistics import mode
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from ...core.batch import Batch, Encoded
from ...core.encoding import (
    CheckImages,
    InstanceEncoding,
    Instances,
    TableColumns,
    Uniform,
    allow_any_images,
)
from ...core.errors import InputError, listed, quoted
from ...core.locations import ROWS, Locator, Place
from ...core.signature import Signature
from ...core.types import Array
from . import python_values
from .category_column import CategoryColumn
from .cells import closest, match_key
from .column_names import column_changes
from .encoded_rows import EncodedRowChecker
from .notation import REQUEST, Cells, Notation
from .number_column import NumberColumn

MAX_QUICK_CELLS = 2000
"""A few milliseconds of work."""

Column = Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")]


class TableEncoding(InstanceEncoding):
    """A table's columns. An encoded row is each column's values, in this order."""

    kind_name: ClassVar[str] = "a table's rows"
    # Each column checks its own scale.
    has_scale: ClassVar[bool] = False
    has_cells: ClassVar[bool] = True
    takes_records: ClassVar[bool] = True
    example_json: ClassVar[str] = '{"COLUMN": 1, ...}'
    misfit_hint: ClassVar[str] = (
        "If the table has a label or an id, leave it out with --drop COLUMN"
    )

    kind: Literal["table"] = "table"
    columns: tuple[Column, ...]
    label: str | None = Field(
        default=None, description="The column that held the classes in training."
    )
    label_position: int | None = Field(
        default=None, description="How many of the columns came before it."
    )
    unused: dict[str, str] = Field(
        description="The other columns of the training file, and why each was left out."
    )
    integers: bool = Field(
        default=False, description="Whether the model takes a row as integers, not as float32."
    )

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def table_columns(self) -> TableColumns:
        categorical = [column for column in self.columns if column.kind == "category"]
        return TableColumns(
            self.names,
            self.label,
            self.unused,
            categorical={column.name: column.categories for column in categorical},
            label_position=self.label_position,
        )

    @cached_property
    def value_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns for _ in range(column.width))

    @cached_property
    def _width(self) -> int:
        return len(self.value_names)

    @cached_property
    def _spans(self) -> list[slice]:
        ends = accumulate([column.width for column in self.columns], initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def _checker(self) -> EncodedRowChecker:
        return EncodedRowChecker(self.columns, self._spans)

    @cached_property
    def _known_keys(self) -> frozenset[str]:
        return frozenset(map(match_key, [*self.names, *self.unused, self.label or ""]))

    def accepts(self, instance: Any, signature: Signature, place: Place) -> bool:
        """Accepts a record, or an array of cells.

        An array of numbers as wide as an encoded row is one, even if there are as many columns.
        """
        if type(instance) is not list:
            return type(instance) is dict
        is_nested = bool(instance) and type(instance[0]) is list
        if is_nested or signature.inputs[0].takes_booleans:
            return False
        if len(instance) == len(self.columns):
            return len(instance) != self._width or not all(map(_is_number, instance))
        if len(instance) == self._width and str not in map(type, instance):
            return False
        takes = f"{len(self.columns)} cells, in the order {listed(self.names, 5)}"
        if self._width != len(self.columns):
            takes += f", or {self._width} numbers that are encoded already"
        raise InputError.at(place, f"has {len(instance)} values; the model takes {takes}")

    def encode_instances(
        self,
        instances: Sequence[Any],
        locator: Locator,
        check_images: CheckImages = allow_any_images,
    ) -> Encoded:
        spellings: dict[tuple[str, ...], list[str]] = {}
        ignored: dict[str, None] = {}
        rows = []
        for index, instance in enumerate(instances):
            if type(instance) is list:
                rows.append(instance)
                continue
            keys = tuple(instance)
            if keys not in spellings:
                where = locator.row(index).describe_keys()
                spellings[keys], unknown = self.match_columns(keys, where)
                ignored |= dict.fromkeys(unknown)
            rows.append([instance[name] for name in spellings[keys]])
        encoded = self.encode_cells(list(zip(*rows, strict=True)), locator)
        if not ignored:
            return encoded
        warning = f"ignored {listed(list(ignored), 5)}: the model has no such column"
        return Encoded(encoded.rows, [*encoded.warnings, warning])

    def match_columns(self, names: Sequence[str], where: str) -> tuple[list[str], list[str]]:
        """Returns each column's spelling among `names`, and the names that training never saw."""
        spelling: dict[str, str] = {}
        for name in names:
            first = spelling.setdefault(match_key(name), name)
            if first != name:
                raise InputError(f"{where} has both {quoted(first)} and {quoted(name)}; keep one")
        unknown = [name for key, name in spelling.items() if key not in self._known_keys]
        found = [spelling[key] for key in map(match_key, self.names) if key in spelling]
        if "0" in unknown and self.table_columns.are_numbered:
            raise InputError(
                f'{where} has a column "0", and the model\'s columns are numbered from 1; '
                "number them so, or give them no names"
            )
        if len(found) == len(self.columns):
            return found, unknown

        missing = self._missing_names(names)
        similar = closest(missing[0], unknown)
        if len(missing) > 1 and unknown and not found:
            fix = f"it has {listed(unknown, 5)}, and columns are matched by name, so rename them"
        elif similar:
            fix = f"is {quoted(similar)} a misspelling?"
        elif all(column.imputed for column in self.columns if column.kind == "number"):
            fix = "an empty value will do, if it is not known"
        else:
            fix = "the model needs each"
        if unknown and len(names) == self._width > len(self.columns):
            fix += ". Give rows that are encoded already as arrays, as with frame.to_numpy()"
        raise InputError(f"{where} has no column {listed(missing, 5)}; {fix}")

    def _missing_names(self, given: Iterable[Any]) -> list[str]:
        keys = {match_key(str(name)) for name in given}
        return [name for name in self.names if match_key(name) not in keys]

    def encode_cells(
        self, cells: Sequence[Cells], locator: Locator, notations: Sequence[Notation] = ()
    ) -> Encoded:
        """Encodes a sequence of cells for each column. A file also has a notation for each."""
        notations = notations or [REQUEST] * len(cells)
        dtype = np.int64 if self.integers else np.float32
        rows = np.zeros((len(cells[0]), self._width), dtype)
        warnings = []
        for index, column in enumerate(self.columns):
            out = rows[:, self._spans[index]]
            warning = column.encode(cells[index], locator, notations[index], out)
            if warning:
                warnings.append(warning)
        return Encoded(rows, warnings)

    def check_numbers(self, rows: Array, locator: Locator) -> None:
        """Cells have an encoded row's width by chance, when an id or a label is among them."""
        fault = self._checker.first_fault(rows.reshape(len(rows), -1))
        if fault:
            row, problem = fault
            raise InputError.at(
                locator.row(row),
                f"has {self._width} numbers, as a row that is encoded already does, but "
                f"{problem}; send its cells by column name: {listed(self.names, 5)}",
            )

    def from_python(self, values: Any, signature: Signature) -> Any:
        """Takes a DataFrame, a dict of columns, or one or more records or arrays."""
        if isinstance(values, Mapping) and self._missing_names(values) == self.names:
            values = python_values.only_input(values, signature)
        if isinstance(values, Mapping):
            return Instances(python_values.as_records(python_values.mapping_columns(values)))
        is_one_row = any(isinstance(name, str) for name in python_values.field_names(values))
        rows = [values] if is_one_row else values
        columns = python_values.table_columns(rows)
        if columns is None:
            return self._from_rows(rows)
        is_known = self._known_keys.issuperset(match_key(str(name)) for name in columns)
        if python_values.are_default_names(list(columns)) and not is_known:
            return self._from_rows(list(zip(*columns.values(), strict=True)))
        return Instances(python_values.as_records(columns))

    def _from_rows(self, rows: Any) -> Any:
        """Takes rows that are each a record, an array of cells, or numbers that are encoded."""
        numbers = _as_numbers(rows)
        if numbers is not None:
            if numbers.ndim != 2 or not numbers.size:
                return numbers
            has_empty_cells = numbers.shape[1] == len(self.columns) and np.isnan(numbers).any()
            if numbers.shape[1] == self._width and not has_empty_cells:
                return Instances(numbers, locator=ROWS)
            rows = numbers
        is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2
        if (is_matrix or python_values.is_vector(rows)) and len(rows):
            return Instances(python_values.as_instances(python_values.cells_of(rows)))
        return rows

    def max_fields(self) -> int:
        # One more is the label.
        return len(self.columns) + len(self.unused) + 1

    def is_slow(self, instances: Sequence[Any]) -> bool:
        return len(instances) * len(self.columns) > MAX_QUICK_CELLS

    def decode(self, row: Array) -> dict[str, float | str | None]:
        """Returns the cells that a row came from, or cells that give the same row."""
        spans = zip(self.columns, self._spans, strict=True)
        return {column.name: column.decode(row.ravel()[span]) for column, span in spans}

    def decode_rows(self, rows: Batch, signature: Signature) -> list[Any]:
        return list(map(self.decode, rows.array))

    def example(self, signature: Signature) -> dict[str, float | str] | None:
        # A median need not be an id.
        if signature.inputs[0].ids:
            return None
        return {column.name: column.usual_cell for column in self.columns}

    def random_rows(
        self, count: int, uniform: Uniform, random: np.random.Generator
    ) -> Array | None:
        if self.integers:
            return None
        cells = [column.random_cells(count, uniform, random).tolist() for column in self.columns]
        return self.encode_cells(cells, ROWS).rows

    def describe_instance(self, as_array: str) -> str:
        names = listed(self.names, 5)
        return f"an object with the columns {names}, or an array of their cells in that order"

    def summary(self) -> list[str]:
        texts = {column.name: str(column) for column in self.columns}
        texts |= {name: f"left out: {reason}" for name, reason in self.unused.items()}
        width = min(max(map(len, texts)), 30)
        return [f"  {name:{width}}  {text}" for name, text in texts.items()]

    def changes_from(self, old: InstanceEncoding) -> Iterator[str]:
        if not isinstance(old, TableEncoding):
            return
        in_names = column_changes(old.names, self.names)
        if in_names:
            yield in_names
            return
        names_by_change: dict[str, list[str]] = {}
        for before, after in zip(old.columns, self.columns, strict=True):
            change = _column_change(before, after)
            if change:
                names_by_change.setdefault(change, []).append(after.name)
        for change, names in names_by_change.items():
            yield f"{change} in {listed(names, 5)}"
        # An encoded row of another length is refused, but this one would be misread.
        recoding = self.recoding_from(old)
        if recoding and not names_by_change and self._width == old._width:
            yield recoding

    def recoding_from(self, old: InstanceEncoding) -> str | None:
        if not isinstance(old, TableEncoding):
            return None
        pairs = zip(old.columns, self.columns, strict=False)
        changed = [after.name for before, after in pairs if before.layout != after.layout]
        if not changed:
            return None
        verb = "is" if len(changed) == 1 else "are"
        return (
            f"{listed(changed, 5)} {verb} encoded in another way, "
            "which matters to clients that send encoded rows and not cells"
        )

    def fitted(
        self, signature: Signature, rows: Array, *, is_own: bool, impute: bool
    ) -> Self | None:
        """Someone else's table is all numbers. What stands in for an empty cell must suit it."""
        if signature.variable_axes:
            return None
        if is_own:
            return self
        spec = signature.inputs[0]
        integers = spec.dtype != "float32"
        is_embedded = np.broadcast_to(spec.limits.is_id & spec.limits.whole, rows.shape[1:]).ravel()
        cells = rows.reshape(len(rows), -1)
        columns = []
        for index, column in enumerate(self.columns):
            usual = float(column.usual_cell)
            if is_embedded[index]:
                usual = float(mode(cells[:, index]))
            if integers:
                usual = float(int(usual))
            columns.append(column.model_copy(update={"median": usual, "imputed": impute}))
        return self.model_copy(update={"columns": tuple(columns), "integers": integers})


def _column_change(before: Column, after: Column) -> str | None:
    if after.kind == "category":
        return "categories replace numbers" if before.kind == "number" else None
    if before.kind == "category":
        return "numbers replace categories"
    if before.imputed and not after.imputed:
        return "an empty cell is now refused"
    if before.is_far(np.array(after.median)) or after.is_far(np.array(before.median)):
        return "the numbers are on another scale"
    return None


def _is_number(cell: Any) -> bool:
    return type(cell) is int or (type(cell) is float and not math.isnan(cell))


def _as_numbers(rows: Any) -> Array | None:
    try:
        array = np.asarray(rows)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "buif" else None
