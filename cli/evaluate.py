"""`highway evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import InputError, quoted
from ..inputs.read_options import ReadOptions
from .flags import with_flags
from .options import Bundle, Data, Device, Json, announce_device, print_status
from .progress import show_progress

if TYPE_CHECKING:
    from ..analysis.evaluation import Comparison, Evaluation
    from ..bundle.format.store import Bundle as StoredBundle
    from ..bundle.scoring import Answers
    from ..core.types import Array
    from ..inputs.readers.dataset import Examples

MAX_CLASSES_SHOWN, MAX_CHANGES_SHOWN = 30, 10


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
    """Measure accuracy, precision, recall, log loss and calibration on labelled data (its test split, if any)."""
    from ..analysis import evaluation
    from ..bundle.data import chunk_rows, open_examples
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device
    from ..bundle.scoring import answer, labelled_rows

    stored = read_bundle(bundle)
    if against and str(against).isdecimal() and not against.exists():
        against = stored.path.parent / against
    other = read_bundle(against) if against else None
    if other and other.path.samefile(stored.path):
        raise InputError(
            f"both bundles are {stored.path}; a model's folder stands for its default version"
        )
    announce_device(device)

    def answers_of(model: "StoredBundle") -> "Answers":
        """Each version reads the data for itself, since its encoding may be another."""
        source = open_examples(
            data, model.manifest.inputs, reading, lambda share: show("Reading", share)
        )

        def chunks() -> Iterator[tuple["Examples", "Array"]]:
            for examples in source.chunks(chunk_rows(source, model.manifest)):
                show(f"Evaluating version {model.version}", examples.start / len(source))
                yield examples, labelled_rows(examples, model.manifest.labels)

        answers = answer(model, choose_device(device), chunks(), source.name)
        if left_out := len(source) - len(answers.rows):
            answers.warnings.append(
                f"left out {left_out:,} of {len(source):,} rows, which have no label or no text"
            )
        return answers

    with show_progress() as show:
        answers = answers_of(stored)
        result = evaluation.evaluate(stored, answers, data)
        if other:
            result = evaluation.with_comparison(result, answers, other, answers_of(other))
    for warning in result.warnings:
        print_status(f"Warning: {warning}")
    print(result.model_dump_json(indent=2) if as_json else "\n".join(_describe(result)))


def _describe(result: "Evaluation") -> Iterator[str]:
    low, high = result.accuracy_interval
    yield f"{result.model} version {result.version}, on {result.rows:,} rows of {result.data}"
    yield f"Accuracy {result.accuracy:.2%} (95% interval {low:.2%} to {high:.2%}), log loss {result.log_loss:.4f}"
    if result.unusual_rows is not None:
        yield f"Unusual rows: {result.unusual_rows:,} ({result.unusual_rows / result.rows:.1%})"

    classes = result.classes
    if len(classes) > MAX_CLASSES_SHOWN:
        yield f"\nThe {MAX_CLASSES_SHOWN} of {len(classes):,} classes with the lowest F1; --json has them all"
        classes = sorted(classes, key=lambda each: 1 if each.f1 is None else each.f1)[
            :MAX_CLASSES_SHOWN
        ]
    width = max(len("class"), *(len(_name(each.label)) for each in classes))
    yield f"\n{'class':{width}}  {'rows':>9}  {'precision':>9}  {'recall':>7}"
    for each in classes:
        yield f"{_name(each.label):{width}}  {each.rows:9,}  {_percent(each.precision):>9}  {_percent(each.recall):>7}"

    if result.confusions:
        yield "\nThe commonest confusions"
    for confusion in result.confusions:
        yield f"{confusion.rows:9,}  {_name(confusion.label)} taken for {_name(confusion.predicted)}"

    yield f"\nCalibration: confidence and accuracy differ by {100 * result.calibration_error:.2f} points on average"
    yield "top probability       rows  confidence  accuracy"
    for band in result.calibration:
        yield f"{band.low:8.1f} to {band.high:.1f}  {band.rows:9,}  {band.confidence:10.2%}  {band.accuracy:8.2%}"
    if result.against:
        yield from _describe_comparison(result.against)


def _describe_comparison(other: "Comparison") -> Iterator[str]:
    low, high = (100 * end for end in other.difference_interval)
    yield f"\n{other.model} version {other.version} has accuracy {other.accuracy:.2%}, log loss {other.log_loss:.4f}"
    yield f"Accuracy changes by {100 * other.difference:+.2f} points (95% interval {low:+.2f} to {high:+.2f})"
    yield f"{len(other.changed):,} predictions differ: {other.fixed:,} fixed, {other.broken:,} broken"
    for each in other.changed[:MAX_CHANGES_SHOWN]:
        yield f"  row {each.row}, labelled {_name(each.label)}: was {_name(each.before)}, is {_name(each.after)}"
    if len(other.changed) > MAX_CHANGES_SHOWN:
        yield f"  and {len(other.changed) - MAX_CHANGES_SHOWN:,} more, which --json lists"


def _name(label: str) -> str:
    """Returns a label without control characters, which a terminal would act on."""
    return quoted(label)[1:-1]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
