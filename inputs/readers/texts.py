"""Reads one column of a CSV file as texts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.errors import InputError, listed, more_rows, quoted
from ..encodings.text import USUAL_COLUMN, TextEncoding
from ..encodings.tokenizers import BLANK
from .csv_files import CsvFile, read_csv
from .dataset import Dataset, Examples, ReadOptions, TextRecords
from .labels import labels_from_cells

MIN_MEAN_WORDS = 3.5


def read_texts(path: Path, read_options: ReadOptions, encoding: TextEncoding) -> Dataset:
    """The columns are those that the flags name, or else those that the model was trained on."""
    if read_options.categorical:
        raise InputError("--categorical is for a table's model; a text model reads only its text column")
    wanted = [read_options.text or encoding.column or USUAL_COLUMN, read_options.label or encoding.label]
    file = read_csv(path, list(filter(None, wanted)), read_options.encoding)
    column = file.column_for(read_options.text, "--text") if read_options.text else _usual_column(file, encoding)
    label = file.column_for(read_options.label, "--label") if read_options.label else file.find(encoding.label)
    if label == column:
        raise InputError(f"{quoted(column)} cannot be both the text and the label")
    if column in [file.column_for(name, "--drop") for name in read_options.drop]:
        raise InputError(f"--drop names {quoted(column)}, which holds the texts")
    texts = file.columns[column]
    if (is_blank := np.array([bool(BLANK.fullmatch(text)) for text in texts])).all():
        raise InputError(f"{path} has no text in the column {quoted(column)}")
    unused = tuple(name for name in file.columns if name not in (column, label))
    learnt = encoding.model_copy(update={"column": column, "label": label, "unused": unused})
    records = TextRecords(texts, lambda row: f"{path}, line {file.lines[row]}: {quoted(column)}", learnt)
    labels = labels_from_cells(file.columns[label]) if label else None
    # A text is easily mistaken for a title or a note, so a skipped line gets a warning.
    warnings = [
        f"{path}, line {line} was skipped as blank, a title, a note or a header{more_rows(len(file.skipped))}"
        for line in file.skipped[:1]
    ]
    return Dataset(Examples(str(path), records, labels, np.flatnonzero(is_blank), warnings))


def _usual_column(file: CsvFile, encoding: TextEncoding) -> str:
    """A model that has no column yet takes the usual one, or else the only one with free text."""
    likely = [name for name in file.columns if is_free_text(file.columns[name])]
    if column := file.find(wanted := encoding.column or USUAL_COLUMN):
        return column
    if len(likely) == 1 and not encoding.column:
        return likely[0]
    fix = f"as in --text {quoted(likely[0])}" if likely else f"out of {listed(list(file.columns), 10)}"
    raise InputError(
        f"{file.path} has no column {quoted(wanted)}; give it a header, or name its texts with --text, {fix}"
    )


def is_free_text(cells: Sequence[str]) -> bool:
    """Returns whether a column holds sentences, as opposed to categories, names or dates."""
    sample = [cell for cell in cells[:: 1 + len(cells) // 1000] if cell.strip()]
    # Chinese, Japanese and Thai have no spaces, so their letters are counted.
    words = [max(len(cell.split()), sum(char >= "\u0e00" for char in cell[:100]) // 2) for cell in sample]
    return sum(words) >= MIN_MEAN_WORDS * len(sample) > 0


def text_hint(column: str) -> str:
    return f"it looks like free text; to learn from its words, train with --text {quoted(column)}"
