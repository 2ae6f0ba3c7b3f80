"""`highway inspect` and `highway study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import InputError, counted
from ..inputs.read_options import ReadOptions
from ..model.options import StudyOptions
from .flags import DATA_HELP, Bundle, Data, Device, Json, with_flags
from .terminal import announce_device, print_status, show_progress

if TYPE_CHECKING:
    from ..analysis.findings import Inspection
    from ..analysis.study import Study

SMALL_CHANGE = 0.01  # As a share of the predictions.
RANKED_LAYERS = 3


@with_flags
def inspect(
    reading: ReadOptions,
    bundle: Bundle,
    data: Annotated[str, Option(help=f"Its test split is used, if it has one. {DATA_HELP}")],
    out: Annotated[
        Path | None, Option(help="The .html report.", show_default="NAME-gates.html, unless --json")
    ] = None,
    rows: Annotated[
        int | None, Option(min=1, help="Use this many, picked at random.", show_default="all")
    ] = None,
    sample: Annotated[int, Option(help="The row whose own gates and outputs are shown.")] = 0,
    show_rows: Annotated[
        bool,
        Option(
            "--show-rows",
            help="Include each listed wrong row's content, and rare words if the texts are few.",
        ),
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Report on a model's gates: the paper's heatmaps, routing by class, idle units and lesions.

    With labels, it also draws the confusions, the calibration and the thresholds of confidence.
    """
    from ..analysis import gate_report, inspection
    from ..bundle.data import read_examples
    from ..bundle.format.staging import check_output, is_stream, replace_file
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device

    stored = read_bundle(bundle)
    if stored.manifest.is_tagger:
        raise InputError(
            f"{stored.name} is a tagger, and inspect needs one label a row; `highway evaluate` "
            "measures a tagger, and `highway predict --gates positions` gives its gates"
        )
    if not (out or as_json):
        out = Path(f"{stored.name}-gates.html")
    if out:
        has_format = out.suffix.lower() in (".html", ".htm") or is_stream(out)
        if not has_format or out.is_dir():
            raise InputError(f"{out} cannot be the report; name a file that ends in .html")
        check_output(out)
    examples = read_examples(data, stored.manifest, reading, name=stored.name)
    announce_device(device)
    with show_progress() as show:
        result = inspection.inspect(
            stored,
            examples,
            max_rows=rows or len(examples),
            sample=sample,
            device=choose_device(device),
            on_progress=show,
            show_rows=show_rows,
        )
    for warning in result.warnings:
        print_status(f"Warning: {warning}")
    if out:
        replace_file(out, gate_report.render(result).encode())
    if as_json:
        print(result.model_dump_json())
    elif out and not is_stream(out):
        _print_accuracy(result)
        _print_layers(result)
        print(f"Wrote {out}")


def _print_accuracy(result: "Inspection") -> None:
    rows = counted(result.total_rows, "row")
    if result.rows < result.total_rows:
        rows = f"{result.rows:,} of {rows}"
    measures = result.evaluation
    if not measures:
        print(f"{rows}: no labels")
        return
    if measures.rows < result.rows:
        rows += f", {measures.rows:,} with a label"
    low, high = measures.accuracy_interval
    interval = f"95% interval {low:.2%} to {high:.2%}"
    print(f"{rows}: accuracy {measures.accuracy:.2%} ({interval}), loss {measures.log_loss:.4f}")


def _print_layers(result: "Inspection") -> None:
    layers = result.layers
    units = sum(len(layer.mean_gate) for layer in layers)
    shut = sum(len(layer.shut_units) for layer in layers)
    saturated = sum(len(layer.saturated_units) for layer in layers)
    print(f"Of {units:,} units, {shut:,} are shut and {saturated:,} saturated")

    changes = [layer.lesion.changed for layer in layers]
    unimportant = [change for change in changes if change < SMALL_CHANGE]
    print(
        f"Of {len(layers)} layers, {len(unimportant)} change under {SMALL_CHANGE:.0%} "
        "of the predictions when lesioned"
    )
    ranked = [f"{index} ({changes[index]:.2%})" for index in result.ranking[:RANKED_LAYERS]]
    print(f"The layers that change the most: {', '.join(ranked)}")


@with_flags
def study(
    data: Data,
    *,
    out: Annotated[
        Path, Option(help="A folder for study.json and study.png. A study in it is resumed.")
    ] = Path("study"),
    options: StudyOptions,
    device: Device = "auto",
    as_json: Json = False,
    reading: ReadOptions,
) -> None:
    """Train plain, residual and highway networks at several depths, and compare them."""
    from ..analysis.study import RESULTS, run_study
    from ..analysis.study_plot import plot_study
    from ..bundle.format.staging import check_writable
    from ..inputs.readers import read_dataset
    from ..model.hardware import training_device
    from ..model.splits import split_dataset

    check_writable(out)
    target_device = training_device(device)
    splits = split_dataset(read_dataset(data, reading), options.seed)
    print_status("\n".join(splits.notes))
    print_status(f"Training on {target_device}: {target_device.reason}")
    with show_progress() as show:
        result = run_study(splits, out, options, device=target_device, on_progress=show)
    plot = out / "study.png"
    plot_study(result, plot)
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    _print_study(result)
    print(f"Wrote {out / RESULTS} and {plot}")


def _print_study(result: "Study") -> None:
    print("depth  kind      width  parameters  best rate  training loss  validation     test")
    for run in result.best:
        loss = "diverged" if run.training_loss is None else f"{run.training_loss:.2e}"
        test = "" if run.test_accuracy is None else f"{run.test_accuracy:.2%}"
        print(
            f"{run.depth:5}  {run.kind:8}  {run.width:5}  {run.parameters:10,}  "
            f"{run.learning_rate:9g}  {loss:>13}  {run.validation_accuracy:10.2%}  {test:>7}"
        )
