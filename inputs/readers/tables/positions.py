"""Matches a model's columns to those of a table with no header, if just one reading fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ....core.encoding import TableColumns
from ....core.errors import FileWarning, InputError, listed
from ...encodings.cells import is_missing_number
from ...encodings.spellings import UNKNOWN, Spellings
from ...read_options import ReadOptions
from .columns import ColumnRoles
from .grid import is_word
from .ids import counts_rows
from .scan import TableFile

SAMPLE_ROWS = 200
NAME_THE_OTHERS = "name any others by number, with --label N or --drop N"


@dataclass(frozen=True)
class PositionMatcher:
    file: TableFile
    filled_width: int
    """The number of columns, without the empty ones at the end."""
    model: TableColumns
    classes: Sequence[str]

    def match(self, roles: ColumnRoles, options: ReadOptions, *, are_pixels: bool) -> ColumnRoles:
        """Pixels need no names, so they are in order even if no flag says so."""
        if not (options.no_header or self.model.are_numbered or are_pixels):
            raise InputError(
                f"{self._name} seems to have no header, and the model takes {self._wanted}; add a "
                "header, or if the columns are in that order, pass --no-header"
            )
        count = len(self.model.inputs)
        label = roles.label if options.label else None
        inputs = [own for own in self.file.names if own != label and own not in roles.dropped]
        if len(inputs) - len(roles.kept) >= count:
            inputs = [own for own in inputs if own not in roles.kept]
        if len(inputs) > count:
            unused = self._unused_as_in_training(has_label=label is not None)
            inputs = [own for own in inputs if own not in unused]
        while len(inputs) > count and int(inputs[-1]) > self.filled_width:
            if label is None and len(inputs) == count + 1:
                self._refuse_empty_last_input(inputs)
            inputs.pop()
        if label is None and len(inputs) == count + 1:
            label = self._find_label(inputs)
            inputs.remove(label)
        if len(inputs) != count:
            raise self._misfit(inputs)

        roles = replace(roles, label=label, inputs=inputs)
        if self.model.are_numbered:
            return roles
        taken = f"took the columns {inputs[0]} to {inputs[-1]} of "
        meaning = f" as the model's {self._wanted}"
        if label:
            meaning += f", and column {label} as the label"
        warning = FileWarning(self._name, before=taken, after=meaning)
        return replace(roles, warnings=(warning,))

    def _unused_as_in_training(self, *, has_label: bool) -> list[str]:
        """Returns the columns that training left out, if the file may be laid out as it was."""
        if not (self.model.are_numbered and self.model.unused):
            return []
        count = len(self.model.names)
        if self.filled_width <= count <= len(self.file.names):
            return list(self.model.unused)
        if has_label or not self.model.label or len(self.file.names) != count - 1:
            return []
        # The file lacks one column, and those after it have moved up.
        label = int(self.model.label)
        for column in (str(label - 1), str(label)):
            if self._holds_classes(column):
                raise InputError(
                    f"{self._name} has one column fewer than in training, and column {column} may "
                    f"or may not be the label; the model takes {self._wanted}, so {NAME_THE_OTHERS}"
                )
        return [str(int(own) - (int(own) > label)) for own in self.model.unused]

    def _refuse_empty_last_input(self, columns: list[str]) -> None:
        """An empty column at the end may be an input, and not just a closing delimiter."""
        label = self._label_as_in_training(columns)
        if not (label and self._labels(label)):
            return
        if self._holds_classes(label) or self._may_be_the_label(label):
            raise InputError(
                f"{self._name} has {len(self.file.names)} columns of which the last is empty, so "
                f"it may or may not have the label; pass --label {label} if it has, or else remove "
                "the delimiter that ends each row"
            )

    def _find_label(self, columns: list[str]) -> str:
        """Returns which of the columns, of which there is one to spare, has the classes."""
        usual = self._label_as_in_training(columns)
        fitting = list(filter(self._holds_classes, columns))
        if usual and (usual in fitting or self._may_be_the_label(usual)):
            fitting = [usual]
        if len(fitting) != 1:
            raise self._misfit(columns)
        [label] = fitting
        # Behind an id, numbers that look like classes may be an input.
        has_id = label != columns[0] and counts_rows(self._sample[columns[0]])
        if has_id and not any(map(is_word, self._labels(label))):
            raise self._misfit(columns)
        return label

    def _label_as_in_training(self, columns: list[str]) -> str | None:
        position = self.model.label_position
        if self.model.are_numbered and self.model.label:
            position = sum(int(own) < int(self.model.label) for own in self.model.inputs)
        return None if position is None else columns[position]

    def _may_be_the_label(self, column: str) -> bool:
        """Returns whether a column is empty or numbers the classes, or they are not known yet."""
        positions = set(map(str, range(len(self.classes))))
        return not self.classes or set(self._labels(column)) <= positions

    def _holds_classes(self, column: str) -> bool:
        """A few numbers may be classes by chance, but not a word."""
        labels = self._labels(column)
        known = [label for label in labels if self._classes.find(label) != UNKNOWN]
        return 2 * len(known) > len(labels) or any(map(is_word, known))

    def _labels(self, column: str) -> list[str]:
        return [cell for cell in self._sample.get(column, ()) if not is_missing_number(cell)]

    def _misfit(self, columns: list[str]) -> InputError:
        return InputError(
            f"{self._name} has {len(columns)} columns to match by position, and the model takes "
            f"{self._wanted}; {NAME_THE_OTHERS}"
        )

    @cached_property
    def _sample(self) -> dict[str, tuple[str, ...]]:
        rows = [cells for _, cells in islice(self.file.rows(), SAMPLE_ROWS)]
        return dict(zip(self.file.names, zip(*rows, strict=False), strict=False))

    @cached_property
    def _classes(self) -> Spellings:
        return Spellings(self.classes)

    @property
    def _name(self) -> str:
        return self.file.layout.grid.name

    @property
    def _wanted(self) -> str:
        return f"{len(self.model.inputs)} columns ({listed(self.model.inputs, 8)})"
