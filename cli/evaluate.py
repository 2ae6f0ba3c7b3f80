"""`highway evaluate`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import InputError
from ..inputs.read_options import ReadOptions
from .flags import Bundle, DataOrLog, Device, Json, with_flags
from .terminal import ShowProgress, announce_device, print_status, show_progress

if TYPE_CHECKING:
    from ..analysis.agreement import Agreement
    from ..analysis.evaluation import Evaluation
    from ..bundle.format.store import Bundle as StoredBundle
    from ..bundle.runtime.devices import Device as ChosenDevice
    from ..bundle.scoring import Answers
    from ..core.types import Array
    from ..inputs.readers.dataset import ExampleReader, Examples

NO_TRUE_LABELS = "a prediction log needs a field of true ones added (--label FIELD)"

Run = tuple["StoredBundle", "ExampleReader"]
"""A version, and the data as it reads it."""


@with_flags
def evaluate(
    reading: ReadOptions,
    bundle: Bundle,
    data: DataOrLog,
    against: Annotated[
        Path | None,
        Option(metavar="BUNDLE", help="Another to compare with, or the number of another version."),
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure accuracy, precision, recall, log loss and calibration on labelled data.

    It also says how many rows pass each threshold of confidence, and how accurate they are.
    The data's test split is used, if it has one. A tagger is measured at each real position.

    On data with no labels, such as a server's prediction log, --against tells how the two differ.
    """
    from ..analysis import agreement, evaluation
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device
    from ..bundle.scoring import no_labels
    from .evaluation_report import print_agreement, print_evaluation

    stored = read_bundle(bundle)
    other = _read_other(against, stored) if against else None
    if other and other.manifest.is_tagger != stored.manifest.is_tagger:
        raise InputError("only one of the two versions is a tagger, so they cannot be compared")
    announce_device(device)
    target = choose_device(device)
    result: Agreement | Evaluation
    with show_progress() as show:
        source = _open(stored, data, reading, show)
        other_run = None
        if other and source.is_log:  # A log may grow, and both must get the same rows.
            other_run = other, source
        elif other:  # Their encodings may differ.
            other_run = other, _open(other, data, reading, show)

        first = next(source.chunks(1))
        is_tagger = stored.manifest.is_tagger
        if (first.tags if is_tagger else first.labels) is not None:
            result = _measure((stored, source), other_run, data, target, show)
        elif other_run:
            result = _compare_answers((stored, source), other_run, data, target, show)
        else:
            problem = str(no_labels(source.name, is_tagger=is_tagger))
            if source.is_log and not is_tagger:
                problem = f"{source.name} has no labels: {NO_TRUE_LABELS}"
            raise InputError(
                f"{problem}. With none, --against tells how two versions' answers differ"
            )

    for warning in result.warnings:
        print_status(f"Warning: {warning}")
    if isinstance(result, agreement.Agreement) and as_json:
        _print_pieces(agreement.as_json(result))
    elif isinstance(result, agreement.Agreement):
        print_agreement(result)
    elif as_json:
        _print_pieces(evaluation.as_json(result))
    else:
        print_evaluation(result)


def _read_other(against: Path, stored: "StoredBundle") -> "StoredBundle":
    from ..bundle.format.store import read_bundle

    if str(against).isdecimal() and not against.exists():
        against = stored.path.parent / against
    other = read_bundle(against)
    if other.path.samefile(stored.path):
        raise InputError(
            f"both bundles are {stored.path}; a model's folder stands for its default version"
        )
    return other


def _open(
    bundle: "StoredBundle", data: str, reading: ReadOptions, show: ShowProgress
) -> "ExampleReader":
    from ..bundle.data import open_examples

    def on_progress(share: float) -> None:
        show("Reading", share)

    return open_examples(data, bundle.manifest, reading, on_progress, name=bundle.name)


def _measure(
    run: Run, other_run: Run | None, data: str, device: "ChosenDevice", show: ShowProgress
) -> "Evaluation":
    from ..analysis import evaluation

    answers = _answer(run, device, show)
    result = evaluation.evaluate(run[0], answers, data)
    if not other_run:
        return result
    other_answers = _answer(other_run, device, show)
    return evaluation.with_comparison(result, answers, other_run[0], other_answers)


def _answer(run: Run, device: "ChosenDevice", show: ShowProgress) -> "Answers":
    """Runs a bundle on the data's labelled rows."""
    from ..bundle.scoring import answer, labelled_rows

    bundle, source = run
    manifest = bundle.manifest
    labelled = partial(labelled_rows, classes=manifest.labels, is_tagger=manifest.is_tagger)
    answers = answer(bundle, device, _chunks(run, labelled, show), source.name)
    answers.warnings.extend(_left_out(source, answers.places.row_count, "no label or no text"))
    return answers


def _compare_answers(
    run: Run, other_run: Run, data: str, device: "ChosenDevice", show: ShowProgress
) -> "Agreement":
    import numpy as np

    from ..analysis.agreement import choose, compare

    def with_text(examples: "Examples") -> "Array":
        return np.setdiff1d(np.arange(len(examples)), examples.blank)

    source = run[1]
    after = choose(run[0], device, _chunks(run, with_text, show), source.name)
    before = choose(other_run[0], device, _chunks(other_run, with_text, show), source.name)
    after.warnings.extend(_left_out(source, after.places.row_count, "no text"))
    return compare(before, after, data)


def _chunks(
    run: Run, choose_rows: Callable[["Examples"], "Array"], show: ShowProgress
) -> Iterator[tuple["Examples", "Array"]]:
    from ..bundle.data import chunk_rows

    bundle, source = run
    for examples in source.chunks(chunk_rows(source, bundle.manifest)):
        show(f"Evaluating version {bundle.version}", examples.start / len(source))
        yield examples, choose_rows(examples)


def _left_out(source: "ExampleReader", answered: int, lack: str) -> list[str]:
    count = len(source) - answered
    return [f"left out {count:,} of {len(source):,} rows, which have {lack}"] if count else []


def _print_pieces(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(piece, end="")
    print()
