"""Reads one column of a table as texts."""

import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ....core.errors import InputError, listed, quoted
from ...encodings.text import USUAL_COLUMN, TextEncoding
from ...encodings.tokenizers import BLANK
from ...read_options import ReadOptions
from ..dataset import ExampleReader, Examples, TextRecords
from .columns import ColumnRoles
from .label_column import LabelColumn
from .layout import open_layout
from .scan import OnProgress, TableFile, TableRows, scan

MIN_MEAN_WORDS = 3.5
SAMPLE_CELLS = 1000


def open_texts(
    path: Path,
    options: ReadOptions,
    encoding: TextEncoding,
    on_progress: OnProgress,
    *,
    is_training: bool,
) -> ExampleReader:
    """The columns are those that the flags name, or else those that the model was trained on."""
    if options.categorical or options.shape:
        flag = "--categorical" if options.categorical else "--shape"
        raise InputError(f"{flag} is not for a text model, which reads only its text column")
    wanted = [options.text or encoding.column or USUAL_COLUMN, options.label or encoding.label]
    layout = open_layout(path, options, wanted, has_prose=True)
    roles, name = (
        ColumnRoles.of(layout, options, encoding.label, is_training=is_training),
        layout.grid.name,
    )
    # With no header, the model's number for its label is another column's in a file that has none.
    lacks_label = layout.header is None and layout.width == 1 + len(encoding.unused)
    label = None if lacks_label and encoding.label and not options.label else roles.label
    label_column = LabelColumn(label)
    file = scan(layout, [label_column.observe], on_progress)
    column = (
        layout.column_for(options.text, "--text")
        if options.text
        else _usual_column(file, encoding, label)
    )
    if label == column:
        raise InputError(
            f"{quoted(column)} cannot be both the text and the label; name both, with --text and --label"
        )
    if column in roles.dropped:
        raise InputError(f"--drop names {quoted(column)}, which holds the texts")
    if column not in file.names or all(
        BLANK.fullmatch(cells[file.names.index(column)]) for _, cells in file.rows()
    ):
        raise InputError(f"{name} has no text in the column {quoted(column)}")
    unused = tuple(other for other in file.names if other not in (column, label))
    is_guess = layout.header is None and unused and not options.text and column != encoding.column
    guess = f"took column {column} of the {len(file.names)} in {name} as the texts; if a line is one text, quote it"
    learnt = encoding.model_copy(update={"column": column, "label": label, "unused": unused})

    def examples(rows: TableRows) -> Examples:
        texts = rows.columns[column]
        return Examples(
            name,
            TextRecords(
                texts, lambda row: f"{layout.grid.where(rows.lines[row])}: {quoted(column)}", learnt
            ),
            label_column.labels(rows),
            blank=np.flatnonzero([bool(BLANK.fullmatch(text)) for text in texts]),
            warnings=[*file.warnings, guess] if is_guess else file.warnings,
            start=rows.start,
            kept=rows.picked(roles.kept),
        )

    return ExampleReader(
        name, file.length, lambda count: map(examples, file.chunks(count)), file.row_bytes
    )


def _usual_column(file: TableFile, encoding: TextEncoding, label: str | None) -> str:
    """Returns the model's column. If the model or the file has no names, the only one with free text will do."""
    layout, wanted = file.layout, encoding.column or USUAL_COLUMN
    has_moved = (
        layout.header is None and label is None
    )  # As the columns after a missing label have.
    if (column := layout.find(wanted)) and not (has_moved and encoding.label):
        return column
    if layout.header is None and len(file.names) == 1:
        return file.names[0]
    sample = [cells for _, cells in islice(file.rows(), 0, None, _sample_step(file.length))]
    likely = [
        name
        for index, name in enumerate(file.names)
        if is_free_text([cells[index] for cells in sample])
    ]
    if len(likely) == 1 and (layout.header is None or not encoding.column):
        return likely[0]
    fix = f"as in --text {quoted(likely[0])}" if likely else f"out of {listed(file.names, 10)}"
    raise InputError(
        f"{layout.grid.name} has no column {quoted(wanted)}; give it a header or pass --no-header, or name its texts "
        f"with --text, {fix}"
    )


def is_free_text(cells: Sequence[str]) -> bool:
    """Returns whether a column holds sentences, as opposed to categories, names or dates."""
    sample = [cell for cell in cells[:: _sample_step(len(cells))] if cell.strip()]
    # Chinese, Japanese and Thai have no spaces, so their letters are counted.
    words = [
        max(len(cell.split()), sum(char >= "\u0e00" for char in cell[:100]) // 2) for cell in sample
    ]
    return sum(words) >= MIN_MEAN_WORDS * len(sample) > 0


def _sample_step(count: int) -> int:
    return max(math.ceil(count / SAMPLE_CELLS), 1)


def text_hint(column: str) -> str:
    return f"it looks like free text; to learn from its words, train with --text {quoted(column)}"
