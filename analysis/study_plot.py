"""Plots the depth study."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from ..bundle.format.staging import replace_file
from .study import Study

STYLES = {"plain": ("#d55e00", "s"), "residual": ("#009e73", "^"), "highway": ("#0072b2", "o")}


def plot_study(study: Study, path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    tested = study.best[0].test_accuracy is not None
    for kind, (colour, marker) in STYLES.items():
        runs = [run for run in study.best if run.kind == kind and run.training_loss is not None]
        depths = [run.depth for run in runs]
        left.plot(
            depths,
            [max(run.training_loss or 0, 1e-9) for run in runs],
            color=colour,
            marker=marker,
            label=kind,
        )
        accuracies = [
            run.validation_accuracy if run.test_accuracy is None else run.test_accuracy
            for run in runs
        ]
        right.plot(depths, [100 * accuracy for accuracy in accuracies], color=colour, marker=marker)
    left.set(ylabel="training cross-entropy", yscale="log")
    right.set(ylabel=f"{'test' if tested else 'validation'} accuracy (%)")
    for axes in (left, right):
        axes.set(xlabel="depth", xticks=sorted({run.depth for run in study.best}))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    left.legend(frameon=False)
    figure.savefig(picture := io.BytesIO(), dpi=110)
    replace_file(path, picture.getvalue())
