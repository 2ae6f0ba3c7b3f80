"""Reads one column of a CSV file as texts."""

import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ...core.errors import InputError, listed, more_rows, quoted
from ..encodings.text import USUAL_COLUMN, TextEncoding
from ..encodings.tokenizers import BLANK
from .csv_files import CsvFile, CsvRows, OnProgress, open_csv
from .dataset import Examples, ReadOptions, TextRecords
from .labels import LabelColumn
from .source import Source

MIN_MEAN_WORDS = 3.5
SAMPLE_CELLS = 1000


def open_texts(path: Path, read_options: ReadOptions, encoding: TextEncoding, on_progress: OnProgress) -> Source:
    """The columns are those that the flags name, or else those that the model was trained on."""
    if read_options.categorical:
        raise InputError("--categorical is for a table's model; a text model reads only its text column")
    wanted = [read_options.text or encoding.column or USUAL_COLUMN, read_options.label or encoding.label]
    label_column = LabelColumn(wanted[1])
    file = open_csv(path, list(filter(None, wanted)), read_options.encoding, [label_column.observe], on_progress)
    column = file.column_for(read_options.text, "--text") if read_options.text else _usual_column(file, encoding)
    label = file.column_for(read_options.label, "--label") if read_options.label else file.find(encoding.label)
    kept = [file.column_for(name, "--keep") for name in read_options.keep]
    if label == column:
        raise InputError(f"{quoted(column)} cannot be both the text and the label")
    if column in [file.column_for(name, "--drop") for name in read_options.drop]:
        raise InputError(f"--drop names {quoted(column)}, which holds the texts")
    if all(BLANK.fullmatch(cells[file.names.index(column)]) for _, cells in file.rows()):
        raise InputError(f"{path} has no text in the column {quoted(column)}")
    unused = tuple(name for name in file.names if name not in (column, label))
    learnt = encoding.model_copy(update={"column": column, "label": label, "unused": unused})
    # A text is easily mistaken for a title or a note, so a skipped line gets a warning.
    skipped = f"{path}, line {file.first_skipped} was skipped as blank, a title, a note or a header"
    warnings = [skipped + more_rows(file.skipped)] if file.skipped else []

    def examples(rows: CsvRows) -> Examples:
        texts = rows.columns[column]
        return Examples(
            str(path),
            TextRecords(texts, lambda row: f"{path}, line {rows.lines[row]}: {quoted(column)}", learnt),
            label_column.labels(rows),
            blank=np.flatnonzero([bool(BLANK.fullmatch(text)) for text in texts]),
            warnings=warnings,
            start=rows.start,
            kept={name: rows.columns[name] for name in kept},
        )

    return Source(str(path), file.length, lambda count: map(examples, file.chunks(count)), file.row_bytes)


def _usual_column(file: CsvFile, encoding: TextEncoding) -> str:
    """A model that has no column yet takes the usual one, or else the only one with free text."""
    if column := file.find(wanted := encoding.column or USUAL_COLUMN):
        return column
    sample = [cells for _, cells in islice(file.rows(), 0, None, _sample_step(file.length))]
    likely = [name for index, name in enumerate(file.names) if is_free_text([cells[index] for cells in sample])]
    if len(likely) == 1 and not encoding.column:
        return likely[0]
    fix = f"as in --text {quoted(likely[0])}" if likely else f"out of {listed(file.names, 10)}"
    raise InputError(
        f"{file.path} has no column {quoted(wanted)}; give it a header, or name its texts with --text, {fix}"
    )


def is_free_text(cells: Sequence[str]) -> bool:
    """Returns whether a column holds sentences, as opposed to categories, names or dates."""
    sample = [cell for cell in cells[:: _sample_step(len(cells))] if cell.strip()]
    # Chinese, Japanese and Thai have no spaces, so their letters are counted.
    words = [max(len(cell.split()), sum(char >= "\u0e00" for char in cell[:100]) // 2) for cell in sample]
    return sum(words) >= MIN_MEAN_WORDS * len(sample) > 0


def _sample_step(count: int) -> int:
    return max(math.ceil(count / SAMPLE_CELLS), 1)


def text_hint(column: str) -> str:
    return f"it looks like free text; to learn from its words, train with --text {quoted(column)}"
