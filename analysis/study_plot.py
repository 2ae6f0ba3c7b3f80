"""Plots the depth study."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from ..bundle.format.staging import replace_file
from .study import Study

MIN_LOSS = 1e-9  # A logarithmic axis has no 0.
STYLES = {"plain": ("#d55e00", "s"), "residual": ("#009e73", "^"), "highway": ("#0072b2", "o")}


def plot_study(study: Study, path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    split = "validation" if study.best[0].test_accuracy is None else "test"
    for kind, (colour, marker) in STYLES.items():
        runs = [run for run in study.best if run.kind == kind and run.training_loss is not None]
        depths = [run.depth for run in runs]
        losses = [max(run.training_loss or 0, MIN_LOSS) for run in runs]
        percentages = [100 * getattr(run, f"{split}_accuracy") for run in runs]
        left.plot(depths, losses, color=colour, marker=marker, label=kind)
        right.plot(depths, percentages, color=colour, marker=marker)
    left.set(ylabel="training cross-entropy", yscale="log")
    right.set(ylabel=f"{split} accuracy (%)")
    for axes in (left, right):
        axes.set(xlabel="depth", xticks=sorted({run.depth for run in study.best}))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    left.legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, dpi=110)
    replace_file(path, picture.getvalue())
