"""What `highway evaluate` prints."""

from itertools import islice

from ..analysis.agreement import Agreement, ClassRows
from ..analysis.evaluation import (
    CALIBRATION_BINS,
    ClassScores,
    Comparison,
    Evaluation,
    ThresholdScores,
)
from ..bundle.format.manifest import rows_counted
from ..core.errors import quoted

MAX_CLASSES_SHOWN = 30
MAX_CHANGES_SHOWN = 10


def _print_heading(result: Evaluation | Agreement) -> str:
    """Returns what the figures count."""
    measured = rows_counted(result.rows, result.positions)
    print(f"{result.model} version {result.version}, on {measured} of {result.data}")
    return "rows" if result.positions is None else "positions"


def print_evaluation(result: Evaluation) -> None:
    noun = _print_heading(result)
    low, high = result.accuracy_interval
    interval = f"95% interval {low:.2%} to {high:.2%}"
    print(f"Accuracy {result.accuracy:.2%} ({interval}), log loss {result.log_loss:.4f}")
    if result.unusual_rows is not None:
        print(f"Unusual rows: {result.unusual_rows:,} ({result.unusual_rows / result.rows:.1%})")
    _print_classes(result.classes, noun)

    if result.confusions:
        print("\nThe commonest confusions")
    for each in result.confusions:
        print(f"{each.rows:9,}  {_name(each.label)} taken for {_name(each.predicted)}")

    _print_calibration(result, noun)
    _print_thresholds(result.thresholds, noun)
    if result.against:
        _print_comparison(result.against)


def _print_classes(classes: list[ClassScores], noun: str) -> None:
    if len(classes) > MAX_CLASSES_SHOWN:
        shown = f"{MAX_CLASSES_SHOWN} of {len(classes):,} classes"
        print(f"\nThe {shown} with the lowest F1; --json has them all")
        worst_first = sorted(classes, key=lambda each: 1 if each.f1 is None else each.f1)
        classes = worst_first[:MAX_CLASSES_SHOWN]
    width = max(len("class"), *(len(_name(each.label)) for each in classes))
    print(f"\n{'class':{width}}  {noun:>9}  {'precision':>9}  {'recall':>7}")
    for each in classes:
        scores = f"{_percent(each.precision):>9}  {_percent(each.recall):>7}"
        print(f"{_name(each.label):{width}}  {each.rows:9,}  {scores}")


def _print_calibration(result: Evaluation, noun: str) -> None:
    points = 100 * result.calibration_error
    method = f"over {CALIBRATION_BINS} equal-width bins of confidence"
    print(f"\nExpected calibration error: {points:.2f} points, {method}")
    print(f"bin           {noun:>9}  confidence  accuracy")
    for band in result.calibration:
        span = f"{band.low:.2f} to {band.high:.2f}"
        print(f"{span}  {band.rows:9,}  {band.confidence:10.2%}  {band.accuracy:8.2%}")


def _print_thresholds(thresholds: list[ThresholdScores], noun: str) -> None:
    print(f"\nThe {noun} that pass a threshold of confidence")
    print(f"at least  {noun:>9}    share  accuracy  95% interval")
    for each in thresholds:
        scores = f"no {noun.removesuffix('s')} passes"
        if each.accuracy_interval:
            low, high = each.accuracy_interval
            scores = f"{each.accuracy:8.2%}  {low:.2%} to {high:.2%}"
        print(f"{each.threshold:8.2f}  {each.rows:9,}  {each.share:7.2%}  {scores}")


def _print_comparison(other: Comparison) -> None:
    scores = f"accuracy {other.accuracy:.2%}, log loss {other.log_loss:.4f}"
    print(f"\n{other.model} version {other.version} has {scores}")
    low, high = other.difference_interval
    interval = f"95% interval {100 * low:+.2f} to {100 * high:+.2f}"
    print(f"Accuracy changes by {100 * other.difference:+.2f} points ({interval})")
    changed = other.changed
    print(f"{len(changed):,} predictions differ: {other.fixed:,} fixed, {other.broken:,} broken")
    for each in islice(changed, MAX_CHANGES_SHOWN):
        change = f"was {_name(each.before)}, is {_name(each.after)}"
        position = "" if each.position is None else f", position {each.position}"
        print(f"  row {each.row}{position}, labelled {_name(each.label)}: {change}")
    if len(changed) > MAX_CHANGES_SHOWN:
        print(f"  and {len(changed) - MAX_CHANGES_SHOWN:,} more, which --json lists")


def print_agreement(result: Agreement) -> None:
    old = result.against
    noun = _print_heading(result)
    print("The rows have no true labels, so this tells how the answers differ, and no accuracy")
    low, high = result.agreement_interval
    interval = f"95% interval {low:.2%} to {high:.2%}"
    print(
        f"It agrees with {old.model} version {old.version} on {result.agreement:.2%} ({interval})"
    )
    print(f"Mean confidence was {old.mean_confidence:.2%}, and is {result.mean_confidence:.2%}")
    if old.unusual_rows is not None and result.unusual_rows is not None:
        print(f"Unusual rows were {old.unusual_rows:,}, and are {result.unusual_rows:,}")
    _print_class_rows(result.classes, noun)

    print(f"\n{len(result.changed):,} predictions differ")
    for change in result.changes:
        print(f"{change.rows:9,}  were {_name(change.before)}, and are {_name(change.after)}")
    if result.changes:
        print(f"--json lists the {noun}")


def _print_class_rows(classes: list[ClassRows], noun: str) -> None:
    if len(classes) > MAX_CLASSES_SHOWN:
        shown = f"{MAX_CLASSES_SHOWN} of {len(classes):,} classes"
        print(f"\nThe {shown} whose {noun} changed most; --json has them all")
        most_first = sorted(classes, key=lambda each: -abs(each.after - each.before))
        classes = most_first[:MAX_CLASSES_SHOWN]
    width = max(len("class"), *(len(_name(each.label)) for each in classes))
    print(f"\n{'class':{width}}  {'before':>9}  {'after':>9}")
    for each in classes:
        print(f"{_name(each.label):{width}}  {each.before:9,}  {each.after:9,}")


def _name(label: str) -> str:
    """Returns a label without control characters, which a terminal would act on."""
    return quoted(label)[1:-1]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
