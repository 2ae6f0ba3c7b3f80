"""`highway inspect` and `highway study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import InputError
from ..inputs.read_options import ReadOptions
from . import options
from .flags import with_flags
from .options import (
    DATA_HELP,
    Bundle,
    Data,
    Device,
    Json,
    announce_device,
    print_status,
)
from .progress import show_progress

if TYPE_CHECKING:
    from ..analysis.inspection import Inspection
    from ..analysis.study import Study

DEPTHS, LEARNING_RATES = (10, 20, 50, 100), (0.01, 0.05, 0.25)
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
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Report on a model's gates: the paper's heatmaps, routing by class, idle units, and lesioning."""
    from ..analysis import gate_report, inspection
    from ..bundle.data import read_examples
    from ..bundle.format.staging import check_writable, replace_file
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device

    stored = read_bundle(bundle)
    if out := out or (None if as_json else Path(f"{stored.name}-gates.html")):
        if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
            raise InputError(f"{out} cannot be the report; name a file that ends in .html")
        check_writable(out.parent)
    examples = read_examples(data, stored.manifest.inputs, reading)
    announce_device(device)
    with show_progress() as show:
        result = inspection.inspect(
            stored,
            examples,
            max_rows=rows or len(examples),
            sample=sample,
            device=choose_device(device),
            on_progress=lambda share: show("Lesioning", share),
        )
    for warning in result.warnings:
        print_status(f"Warning: {warning}")
    if out:
        replace_file(out, gate_report.render(result).encode())
    print(result.model_dump_json() if as_json else f"{_summarise_inspection(result)}\nWrote {out}")


def _summarise_inspection(result: "Inspection") -> str:
    layers, intact = result.layers, result.intact
    scores = (
        "no labels"
        if intact.accuracy is None
        else f"accuracy {intact.accuracy:.2%}, loss {intact.loss:.4f}"
    )
    shut, saturated = (
        sum(len(n.shut_units) for n in layers),
        sum(len(n.saturated_units) for n in layers),
    )
    unimportant = sum(layer.lesion.changed < SMALL_CHANGE for layer in layers)
    of_total = f" of {result.total_rows:,}" if result.rows < result.total_rows else ""
    ranked = ", ".join(
        f"{n} ({layers[n].lesion.changed:.2%})" for n in result.ranking[:RANKED_LAYERS]
    )
    return (
        f"{result.rows:,}{of_total} row{'s' * (result.total_rows > 1)}: {scores}\n"
        f"Of {sum(len(layer.mean_gate) for layer in layers):,} units, {shut:,} are shut and {saturated:,} saturated\n"
        f"Of {len(layers)} layers, {unimportant} change under {SMALL_CHANGE:.0%} of the predictions when lesioned\n"
        f"The layers that change the most: {ranked}"
    )


@with_flags
def study(
    reading: ReadOptions,
    data: Data,
    out: Annotated[
        Path, Option(help="A folder for study.json and study.png. A study in it is resumed.")
    ] = Path("study"),
    depth: Annotated[
        list[int] | None, Option(min=2, help="Repeat it for more.", show_default="10 20 50 100")
    ] = None,
    learning_rate: Annotated[
        list[float] | None, Option(help="Rates to try.", show_default="0.01 0.05 0.25")
    ] = None,
    width: Annotated[
        int, Option(min=1, help="The highway networks' width. The others match their size.")
    ] = 50,
    epochs: Annotated[int, Option(min=1, help="Epochs in each run.")] = 8,
    seed: options.Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train plain, residual and highway networks at several depths, as the paper does, and compare them."""
    from ..analysis.study import RESULTS, run_study
    from ..analysis.study_plot import plot_study
    from ..bundle.format.staging import check_writable
    from ..inputs.readers import read_dataset
    from ..model.hardware import training_device
    from ..model.splits import split_dataset
    from ..model.training import check_hyperparameters

    for rate in (rates := learning_rate or LEARNING_RATES):
        check_hyperparameters(seed, learning_rate=rate)
    check_writable(out)
    target_device = training_device(device)
    splits = split_dataset(read_dataset(data, reading), seed)
    print_status("\n".join([*splits.notes, f"Training on {target_device}: {target_device.reason}"]))
    with show_progress() as show:
        result = run_study(
            splits,
            out,
            depths=depth or DEPTHS,
            learning_rates=rates,
            width=width,
            epochs=epochs,
            seed=seed,
            device=target_device,
            on_progress=show,
        )
    plot_study(result, plot := out / "study.png")
    print(
        result.model_dump_json(indent=2)
        if as_json
        else f"{_study_table(result)}\nWrote {out / RESULTS} and {plot}"
    )


def _study_table(result: "Study") -> str:
    lines = ["depth  kind      width  parameters  best rate  training loss  validation     test"]
    for run in result.best:
        loss = "diverged" if run.training_loss is None else f"{run.training_loss:.2e}"
        test = "" if run.test_accuracy is None else f"{run.test_accuracy:.2%}"
        lines.append(
            f"{run.depth:5}  {run.kind:8}  {run.width:5}  {run.parameters:10,}  {run.learning_rate:9g}  "
            f"{loss:>13}  {run.validation_accuracy:10.2%}  {test:>7}"
        )
    return "\n".join(lines)
