"""`highway evaluate`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import InputError, quoted
from ..inputs.read_options import ReadOptions
from .flags import Bundle, Data, Device, Json, with_flags
from .terminal import ShowProgress, announce_device, print_status, show_progress

if TYPE_CHECKING:
    from ..analysis.evaluation import ClassScores, Comparison, Evaluation, ThresholdScores
    from ..bundle.format.store import Bundle as StoredBundle
    from ..bundle.scoring import Answers
    from ..core.types import Array
    from ..inputs.readers.dataset import Examples

MAX_CLASSES_SHOWN = 30
MAX_CHANGES_SHOWN = 10


@with_flags
def evaluate(
    reading: ReadOptions,
    bundle: Bundle,
    data: Data,
    against: Annotated[
        Path | None,
        Option(metavar="BUNDLE", help="Another to compare with, or the number of another version."),
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure accuracy, precision, recall, log loss and calibration on labelled data.

    It also says how many rows pass each threshold of confidence, and how accurate they are.
    The data's test split is used, if it has one.
    """
    from ..analysis import evaluation
    from ..bundle.format.store import read_bundle

    stored = read_bundle(bundle)
    if against and str(against).isdecimal() and not against.exists():
        against = stored.path.parent / against
    other = read_bundle(against) if against else None
    if other and other.path.samefile(stored.path):
        raise InputError(
            f"both bundles are {stored.path}; a model's folder stands for its default version"
        )
    announce_device(device)
    with show_progress() as show:
        answers = _answer(stored, data, reading, device, show)
        result = evaluation.evaluate(stored, answers, data)
        if other:
            # Each version reads the data for itself, since their encodings may differ.
            other_answers = _answer(other, data, reading, device, show)
            result = evaluation.with_comparison(result, answers, other, other_answers)
    for warning in result.warnings:
        print_status(f"Warning: {warning}")
    if as_json:
        for piece in evaluation.as_json(result):
            print(piece, end="")
        print()
    else:
        _print_evaluation(result)


def _answer(
    bundle: "StoredBundle", data: str, reading: ReadOptions, device: str, show: ShowProgress
) -> "Answers":
    """Runs a bundle on the data's labelled rows, a chunk at a time."""
    from ..bundle.data import chunk_rows, open_examples
    from ..bundle.runtime.devices import choose_device
    from ..bundle.scoring import answer, labelled_rows

    manifest = bundle.manifest
    source = open_examples(data, manifest, reading, lambda share: show("Reading", share))

    def chunks() -> Iterator[tuple["Examples", "Array"]]:
        for examples in source.chunks(chunk_rows(source, manifest)):
            show(f"Evaluating version {bundle.version}", examples.start / len(source))
            yield examples, labelled_rows(examples, manifest.labels)

    answers = answer(bundle, choose_device(device), chunks(), source.name)
    left_out = len(source) - len(answers.rows)
    if left_out:
        answers.warnings.append(
            f"left out {left_out:,} of {len(source):,} rows, which have no label or no text"
        )
    return answers


def _print_evaluation(result: "Evaluation") -> None:
    print(f"{result.model} version {result.version}, on {result.rows:,} rows of {result.data}")
    low, high = result.accuracy_interval
    interval = f"95% interval {low:.2%} to {high:.2%}"
    print(f"Accuracy {result.accuracy:.2%} ({interval}), log loss {result.log_loss:.4f}")
    if result.unusual_rows is not None:
        print(f"Unusual rows: {result.unusual_rows:,} ({result.unusual_rows / result.rows:.1%})")
    _print_classes(result.classes)

    if result.confusions:
        print("\nThe commonest confusions")
    for each in result.confusions:
        print(f"{each.rows:9,}  {_name(each.label)} taken for {_name(each.predicted)}")

    _print_calibration(result)
    _print_thresholds(result.thresholds)
    if result.against:
        _print_comparison(result.against)


def _print_classes(classes: list["ClassScores"]) -> None:
    if len(classes) > MAX_CLASSES_SHOWN:
        shown = f"{MAX_CLASSES_SHOWN} of {len(classes):,} classes"
        print(f"\nThe {shown} with the lowest F1; --json has them all")
        worst_first = sorted(classes, key=lambda each: 1 if each.f1 is None else each.f1)
        classes = worst_first[:MAX_CLASSES_SHOWN]
    width = max(len("class"), *(len(_name(each.label)) for each in classes))
    print(f"\n{'class':{width}}  {'rows':>9}  {'precision':>9}  {'recall':>7}")
    for each in classes:
        scores = f"{_percent(each.precision):>9}  {_percent(each.recall):>7}"
        print(f"{_name(each.label):{width}}  {each.rows:9,}  {scores}")


def _print_calibration(result: "Evaluation") -> None:
    from ..analysis.evaluation import CALIBRATION_BINS

    points = 100 * result.calibration_error
    method = f"over {CALIBRATION_BINS} equal-width bins of confidence"
    print(f"\nExpected calibration error: {points:.2f} points, {method}")
    print("bin                rows  confidence  accuracy")
    for band in result.calibration:
        span = f"{band.low:.2f} to {band.high:.2f}"
        print(f"{span}  {band.rows:9,}  {band.confidence:10.2%}  {band.accuracy:8.2%}")


def _print_thresholds(thresholds: list["ThresholdScores"]) -> None:
    print("\nThe rows that pass a threshold of confidence")
    print("at least       rows    share  accuracy  95% interval")
    for each in thresholds:
        scores = "no row passes"
        if each.accuracy_interval:
            low, high = each.accuracy_interval
            scores = f"{each.accuracy:8.2%}  {low:.2%} to {high:.2%}"
        print(f"{each.threshold:8.2f}  {each.rows:9,}  {each.share:7.2%}  {scores}")


def _print_comparison(other: "Comparison") -> None:
    scores = f"accuracy {other.accuracy:.2%}, log loss {other.log_loss:.4f}"
    print(f"\n{other.model} version {other.version} has {scores}")
    low, high = other.difference_interval
    interval = f"95% interval {100 * low:+.2f} to {100 * high:+.2f}"
    print(f"Accuracy changes by {100 * other.difference:+.2f} points ({interval})")
    changed = other.changed
    print(f"{len(changed):,} predictions differ: {other.fixed:,} fixed, {other.broken:,} broken")
    for each in islice(changed, MAX_CHANGES_SHOWN):
        change = f"was {_name(each.before)}, is {_name(each.after)}"
        print(f"  row {each.row}, labelled {_name(each.label)}: {change}")
    if len(changed) > MAX_CHANGES_SHOWN:
        print(f"  and {len(changed) - MAX_CHANGES_SHOWN:,} more, which --json lists")


def _name(label: str) -> str:
    """Returns a label without control characters, which a terminal would act on."""
    return quoted(label)[1:-1]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
