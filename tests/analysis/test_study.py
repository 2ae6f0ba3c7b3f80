import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from highwaynet.analysis.baselines import KINDS, build_network, matched_width
from highwaynet.analysis.study import run_study
from highwaynet.bundle.runtime.devices import Device
from highwaynet.inputs import InputError
from highwaynet.inputs.readers import read_dataset
from highwaynet.model.options import StudyOptions
from highwaynet.model.splits import split_dataset
from tests.support.processes import highway


@pytest.mark.parametrize("depth", [10, 100])
def test_the_kinds_have_matched_parameter_counts(depth):
    networks = [
        build_network(kind, 784, 10, depth, matched_width(kind, 784, 10, depth, 50))
        for kind in KINDS
    ]
    counts = [sum(parameter.numel() for parameter in network.parameters()) for network in networks]
    assert max(counts) / min(counts) < 1.02
    assert {len(network) for network in networks} == {depth + 1}


def test_an_interrupted_study_resumes_and_ends_as_a_whole_one_does(tmp_path):
    digits = load_digits()
    np.savez(tmp_path / "d.npz", x=digits.data[:200], y=digits.target[:200])
    splits = split_dataset(read_dataset(tmp_path / "d.npz"), 0)
    started = {}

    def study(folder, stop_at=None, epochs=1):
        def note(run, _):
            if run == stop_at:
                raise KeyboardInterrupt
            started[run] = None

        started.clear()
        options = StudyOptions(depth=[3], learning_rate=[0.1, 1e38], width=8, epochs=epochs)
        return run_study(splits, tmp_path / folder, options, device=Device(None), on_progress=note)

    whole, plan = study("whole"), list(started)
    assert [(run.kind, run.learning_rate) for run in whole.best] == [(kind, 0.1) for kind in KINDS]
    assert [run.training_loss is None for run in whole.runs] == [False, True] * 3
    with pytest.raises(KeyboardInterrupt):
        study("resumed", stop_at=plan[3])
    assert (study("resumed"), list(started)) == (whole, plan[3:])
    with pytest.raises(InputError, match="a study with another epochs"):
        study("resumed", epochs=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": [10, 1]}, "depth is 1"),
        ({"learning_rate": [0.1, 0]}, "learning rate is 0"),
        ({"width": 0}, "width is 0"),
        ({"epochs": 0}, "epochs is 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        StudyOptions(**options)


@pytest.mark.slow
def test_the_command_gives_a_table_json_and_a_plot(tmp_path):
    flags = "--depth 30 --learning-rate 0.05 --epochs 8 --width 12"
    result = highway("study", "digits", *flags.split(), cwd=tmp_path)
    saved = json.loads((tmp_path / "study/study.json").read_text())
    best = {run["kind"]: run for run in saved["best"]}
    assert best["highway"]["training_loss"] < best["plain"]["training_loss"] / 2
    assert f"{best['residual']['training_loss']:.2e}" in result.stdout
    with Image.open(tmp_path / "study/study.png") as plot:
        assert plot.width > plot.height
