"""Reads one column of a table as texts."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ....core.errors import InputError, listed, quoted
from ...encodings.cells import SAMPLE_CELLS, is_free_text
from ...encodings.text import USUAL_COLUMN, TextEncoding
from ...encodings.tokenizers import BLANK
from ...read_options import ReadOptions
from ..dataset import ExampleReader, Examples, OnProgress, TextRecords
from . import open_layout
from .columns import ColumnRoles
from .grid import find_name
from .scan import TableFile, scan
from .values import LabelColumn


def open_texts(
    path: Path,
    options: ReadOptions,
    encoding: TextEncoding,
    on_progress: OnProgress,
    *,
    is_training: bool,
) -> ExampleReader:
    """Opens the columns that the flags name, or else those that the model was trained on."""
    if options.categorical or options.shape:
        flag = "--categorical" if options.categorical else "--shape"
        raise InputError(f"{flag} is not for a text model, which reads only its text column")
    wanted = [options.text or encoding.column or USUAL_COLUMN, options.label or encoding.label]
    layout = open_layout(path, options, wanted, has_prose=True)
    name = layout.grid.name
    roles = ColumnRoles.of(layout, options, encoding.label, is_training=is_training)
    label = roles.label
    # With no header and no label, the model's number for its label is another column's.
    lacks_label = layout.header is None and layout.width == 1 + len(encoding.unused)
    if lacks_label and encoding.label and not options.label:
        label = None
    label_column = LabelColumn(label)
    file = scan(layout, [label_column.observe], on_progress)

    if options.text:
        column = layout.column_for(options.text, "--text")
    else:
        column = _usual_column(file, encoding, label)
    _check_column(file, column, label, roles.dropped)
    unused = tuple(other for other in file.names if other not in (column, label))
    learnt = encoding.model_copy(update={"column": column, "label": label, "unused": unused})
    warnings = list(file.warnings)
    if layout.header is None and unused and not options.text and column != encoding.column:
        warnings.append(
            f"took column {column} of the {len(file.names)} in {name} as the texts; "
            "if a line is one text, quote it"
        )

    def chunks(count: int) -> Iterator[Examples]:
        for rows in file.chunks(count):
            texts = rows.columns[column]
            yield Examples(
                name,
                TextRecords(texts, rows.locator(layout.grid, f": {quoted(column)}"), learnt),
                label_column.labels(rows),
                blank=np.flatnonzero([bool(BLANK.fullmatch(text)) for text in texts]),
                warnings=warnings,
                start=rows.start,
                kept=rows.picked(roles.kept),
            )

    return ExampleReader(name, file.length, chunks, file.row_bytes)


def _usual_column(file: TableFile, encoding: TextEncoding, label: str | None) -> str:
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
    columns = zip(file.names, zip(*sample, strict=False), strict=False)
    likely = [name for name, cells in columns if is_free_text(cells)]
    if len(likely) == 1 and (layout.header is None or not encoding.column):
        return likely[0]
    fix = f"out of {listed(file.names, 10)}"
    if likely:
        fix = f"as in --text {quoted(likely[0])}"
    raise InputError(
        f"{layout.grid.name} has no column {quoted(wanted)}; give it a header or pass --no-header, "
        f"or name its texts with --text, {fix}"
    )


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
