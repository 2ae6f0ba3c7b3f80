"""Measures an export's accuracy."""

from dataclasses import replace
from pathlib import Path

from ...bundle.format.manifest import Accuracy
from ...bundle.format.store import Bundle
from ...bundle.runtime.devices import Device
from ...bundle.scoring import Answers, answer
from ...core.errors import InputError
from .labelled_rows import LabelledRows


def measure(bundle: Bundle, rows: LabelledRows | None) -> tuple[Bundle, Answers | None, list[str]]:
    """Returns the bundle with its accuracy, its answers if it has one, and notes."""
    unmeasured = "No accuracy was measured"
    if rows is None:
        return bundle, None, [f"{unmeasured}, since no rows have labels; --test DATA gives it some"]
    name = rows.examples.name
    try:
        answers = answer(bundle, Device(None), [(rows.examples, rows.indices)], name)
    except InputError as error:
        if rows.is_required:
            raise
        return bundle, None, [f"{unmeasured}: {error}"]
    # Unknown labels may be numbered from 1, or be another task's.
    if not rows.is_required and (answers.truth < 0).any():
        note = f"{unmeasured}: {answers.warnings[0]}; --test would count them as wrong"
        return bundle, None, [note]

    accuracy = Accuracy(
        value=answers.accuracy,
        rows=answers.places.row_count,
        positions=answers.places.position_count,
        source=Path(name).name,
    )
    manifest = bundle.manifest.model_copy(update={"accuracy": accuracy})
    notes = [f"Accuracy {accuracy}", *(f"  {warning}" for warning in answers.warnings)]
    return replace(bundle, manifest=manifest), answers, notes
