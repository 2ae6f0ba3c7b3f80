"""Reads one column of a table as texts."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from ....core.errors import InputError, listed, quoted
from ...encodings.cells import SAMPLE_CELLS, is_free_text, is_missing_number, is_number
from ...encodings.spellings import UNKNOWN, Spellings
from ...encodings.text import USUAL_COLUMN, TextEncoding
from ...encodings.tokenizers import BLANK
from ...read_options import ReadOptions
from ..dataset import ExampleReader, Examples, OnProgress, TextRecords
from . import open_layout
from .columns import ColumnRoles
from .grid import find_name
from .label_column import LabelColumn
from .scan import TableFile, scan

NOT_FOR_TEXTS = ("categorical", "numeric", "shape")


def open_texts(
    path: Path,
    options: ReadOptions,
    encoding: TextEncoding,
    classes: Sequence[str],
    on_progress: OnProgress,
    *,
    is_training: bool,
) -> ExampleReader:
    """Opens the columns that the flags name, or else those that the model was trained on."""
    for option in NOT_FOR_TEXTS:
        if option in options.given():
            raise InputError(
                f"--{option} is not for a text model, which reads only its text column"
            )
    wanted = [options.text or encoding.column or USUAL_COLUMN, options.label or encoding.label]
    layout = open_layout(path, options, wanted, has_prose=True)
    name = layout.grid.name
    roles = ColumnRoles.of(layout, options, encoding.label, is_training=is_training)
    label = roles.label
    # With no header and no label, the model's number for its label is another column's.
    lacks_label = layout.header is None and layout.width == 1 + len(encoding.unused)
    if lacks_label and encoding.label and not options.label:
        label = None
    label_column = LabelColumn(layout.grid, options, is_training=is_training)
    observers = [partial(label_column.observe, label)]
    file = scan(layout, observers, on_progress, keep_bad_rows=options.keep_bad_rows)

    if options.text:
        column = layout.column_for(options.text, "--text")
    else:
        column = _usual_column(file, encoding, label, classes)
    _check_column(file, column, label, roles.dropped)
    unused = tuple(other for other in file.names if other not in (column, label))
    learnt = encoding.model_copy(update={"column": column, "label": label, "unused": unused})

    def chunks(count: int) -> Iterator[Examples]:
        for rows in file.chunks(count):
            texts = rows.columns[column]
            yield Examples(
                name,
                TextRecords(texts, rows.locator(layout.grid, f": {quoted(column)}"), learnt),
                label_column.labels(label, rows),
                has_markers=label_column.has_markers,
                blank=np.flatnonzero([bool(BLANK.fullmatch(text)) for text in texts]),
                warnings=[*file.warnings, *label_column.warnings],
                start=rows.start,
                kept=rows.picked(roles.kept),
                places=rows.locator(layout.grid),
                faults=rows.faults,
            )

    return ExampleReader(name, file.length, chunks, file.row_bytes, file.first_fault)


def _usual_column(
    file: TableFile, encoding: TextEncoding, label: str | None, classes: Sequence[str]
) -> str:
    """Returns the model's column, or where either has no names, the only one with free text."""
    layout = file.layout
    wanted = encoding.column or USUAL_COLUMN
    column = find_name(wanted, layout.names)
    # The columns after a missing label have other numbers.
    has_moved = layout.header is None and label is None and encoding.label
    if column and not has_moved:
        return column
    if layout.header is None and len(file.names) == 1:
        return file.names[0]
    step = math.ceil(file.length / SAMPLE_CELLS)
    sample = [cells for _, cells in islice(file.rows(), 0, None, step)]
    columns = dict(zip(file.names, zip(*sample, strict=False), strict=False))
    likely = [name for name, cells in columns.items() if is_free_text(cells)]
    if len(likely) == 1 and layout.header is None:
        others = [cell for name, cells in columns.items() if name not in likely for cell in cells]
        if layout.grid.delimiter in (None, "\t") or _are_ids_or_classes(others, classes):
            return likely[0]
        raise InputError(
            f"{layout.grid.name} has no header, and its lines may be whole texts or have "
            f"{len(columns)} columns; pass --delimiter tab if each is one text, or name the column "
            f"of texts, as in --text {likely[0]}"
        )
    if len(likely) == 1 and not encoding.column:
        return likely[0]
    fix = f"out of {listed(file.names, 10)}"
    if likely:
        fix = f"as in --text {quoted(likely[0])}"
    raise InputError(
        f"{layout.grid.name} has no column {quoted(wanted)}; give it a header or pass --no-header, "
        f"or name its texts with --text, {fix}"
    )


def _are_ids_or_classes(cells: Sequence[str], classes: Sequence[str]) -> bool:
    """Returns whether cells are surely no words of a text that was split at its own commas."""
    spellings = Spellings(classes)
    words = [cell for cell in set(cells) if not (is_number(cell) or is_missing_number(cell))]
    return all(spellings.find(word) != UNKNOWN for word in words)


def _check_column(file: TableFile, column: str, label: str | None, dropped: list[str]) -> None:
    if column == label:
        raise InputError(
            f"{quoted(column)} cannot be both the text and the label; "
            "name both, with --text and --label"
        )
    if column in dropped:
        raise InputError(f"--drop names {quoted(column)}, which holds the texts")
    texts = (cells[file.names.index(column)] for _, cells in file.rows())
    if column not in file.names or all(map(BLANK.fullmatch, texts)):
        raise InputError(f"{file.layout.grid.name} has no text in the column {quoted(column)}")
