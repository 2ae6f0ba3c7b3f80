"""Arranges a model's wrong answers for the report: as a matrix, by class, and as rows."""

import numpy as np
from pydantic import Field

from ..bundle.scoring import Answers
from ..core.record import Record
from ..core.signature import Signature
from ..core.types import Array
from ..inputs.readers.dataset import Examples
from .evaluation import Confusion, confused_pairs, confusions
from .file_names import FileNames
from .row_contents import RowContent, row_content

MAX_WHOLE_MATRIX = 30
"""With more labels than this, the matrix has only the most confused ones."""
MOST_CONFUSED_LABELS = 20
LISTED_ROWS = 20


class ConfusionMatrix(Record):
    labels: list[str] = Field(
        description="One for each of its rows: `classes`, and then any that the model lacks."
    )
    classes: list[str] = Field(description="One for each of its columns.")
    counts: list[list[int]]
    others: list[int] = Field(description="By label, the rows taken for a class with no column.")
    total_labels: int = Field(description="How many a row has or was given, shown or not.")


class WrongRow(Record):
    row: int = Field(description="Counting from 0, as in the output of `highway predict`.")
    place: str = Field(description="As an error names the row, without the data's folder.")
    label: str
    predicted: str
    confidence: float
    content: RowContent | None = Field(description="Only with `--show-rows`.")


class Mistakes(Record):
    rows: int = Field(description="How many are wrong.")
    unknown_rows: int = Field(description="How many of those have a label that the model lacks.")
    matrix: ConfusionMatrix
    by_class: list[Confusion] = Field(description="Each class's commonest, if it has one.")
    most_confident: list[WrongRow] = Field(description="Of the rows whose label is a class.")


def find_mistakes(
    answers: Answers, examples: Examples, signature: Signature, *, show_rows: bool
) -> Mistakes:
    """`answers` are to some of `examples`, which are all the data's rows."""
    names = FileNames(examples.name)
    wrong_rows = []
    for at in _most_confidently_wrong(answers):
        row = int(answers.places.rows[at])
        content = None
        if show_rows:
            content = row_content(signature, examples.batch(signature, np.array([row])))
        wrong_rows.append(
            WrongRow(
                row=row,
                place=names.place(examples.locator.row(row)),
                label=answers.labels[answers.label_indices[at]],
                predicted=answers.classes[answers.predicted[at]],
                confidence=answers.confidence[at],
                content=content,
            )
        )
    return Mistakes(
        rows=int((~answers.is_right).sum()),
        unknown_rows=int((answers.truth < 0).sum()),
        matrix=_matrix(answers),
        by_class=_commonest_by_class(answers),
        most_confident=wrong_rows,
    )


def _most_confidently_wrong(answers: Answers) -> Array:
    """Leaves out labels that the model lacks. It cannot get those right, so they would crowd it."""
    wrong = np.flatnonzero(~answers.is_right & (answers.truth >= 0))
    order = np.argsort(-answers.confidence[wrong], kind="stable")
    return wrong[order[:LISTED_ROWS]]


def _commonest_by_class(answers: Answers) -> list[Confusion]:
    commonest: dict[str, Confusion] = {}
    classes = set(answers.classes)
    for confusion in confusions(answers):
        if confusion.label in classes:
            commonest.setdefault(confusion.label, confusion)
    return list(commonest.values())


def _matrix(answers: Answers) -> ConfusionMatrix:
    class_count = len(answers.classes)
    used = np.union1d(answers.label_indices, answers.predicted).tolist()
    shown = used if len(used) <= MAX_WHOLE_MATRIX else _most_confused(answers)
    columns = [index for index in shown if index < class_count]
    unknown = [index for index in shown if index >= class_count]
    counts = []
    others = []
    for index in columns + unknown:
        given = answers.predicted[answers.label_indices == index]
        own_counts = np.bincount(given, minlength=class_count)[columns].tolist()
        counts.append(own_counts)
        others.append(len(given) - sum(own_counts))
    return ConfusionMatrix(
        labels=[answers.labels[index] for index in columns + unknown],
        classes=[answers.classes[index] for index in columns],
        counts=counts,
        others=others,
        total_labels=len(used),
    )


def _most_confused(answers: Answers) -> list[int]:
    """Returns the labels of the commonest confusions, in an order that keeps a pair together."""
    chosen: list[int] = []
    for label, predicted, _ in confused_pairs(answers):
        new = [index for index in (label, predicted) if index not in chosen]
        if len(chosen) + len(new) > MOST_CONFUSED_LABELS:
            break
        chosen += new
    return chosen
