"""The temperature that `train` fits, and folds into the head."""

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from highwaynet.cli.app import app
from highwaynet.model import load_checkpoint, train, training
from highwaynet.model.calibration import fit_temperature
from tests.support import texts

SMALL_TEXT = {"text": "body", "label": "team", "width": 12, "learning_rate": 0.03}


def calibrated_rows(count, classes):
    """Returns logits, and classes that are drawn from their softmax."""
    logits = 4 * torch.randn(count, classes)
    return logits, torch.multinomial(logits.softmax(1), 1)[:, 0]


def mean_confidence(logits):
    return float(logits.softmax(1).max(1).values.mean())


def noisy_rows(count, seed):
    """Returns 4x4 images and their classes. The best rule gets 84% of them right."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, count)
    x = random.normal(0, 1, (count, 4, 4)) + y[:, None, None] / 2
    return x.astype(np.float32), y


@pytest.mark.parametrize("classes", [2, 20])
@pytest.mark.parametrize("temperature", [0.3, 1, 5])
def test_many_rows_give_the_true_temperature(temperature, classes):
    logits, y = calibrated_rows(5000, classes)
    assert fit_temperature(logits * temperature, y) == pytest.approx(temperature, rel=0.07)


@pytest.mark.parametrize("rows", [3, 10, 30, 100])
def test_few_rows_do_not_make_a_calibrated_model_overconfident(rows):
    logits, y = calibrated_rows(100 * rows, 6)
    draws = zip(logits.split(rows), y.split(rows), strict=True)
    sharpest = min(fit_temperature(*draw) for draw in draws)
    assert mean_confidence(logits / sharpest) < mean_confidence(logits) + 0.05


@pytest.mark.parametrize("classes", [2, 77])
@pytest.mark.parametrize("rows", [1, 10, 30, 1000])
@pytest.mark.parametrize("confidence", [0.7, 0.95, 0.9999])
def test_with_none_wrong_confidence_rises_no_higher_than_laplaces_rule(confidence, rows, classes):
    probabilities = torch.full((rows, classes), (1 - confidence) / (classes - 1))
    probabilities[:, 0] = confidence
    logits = probabilities.log()
    temperature = fit_temperature(logits, torch.zeros(rows, dtype=torch.long))
    ceiling = (rows + 1) / (rows + 2)
    if confidence > ceiling:
        assert temperature == 1
    else:
        assert temperature <= 1
        assert mean_confidence(logits / temperature) < ceiling


@pytest.mark.parametrize("arch", ["dense", "conv"])
def test_the_checkpoint_has_the_trained_logits_over_the_temperature(arch, tmp_path, monkeypatch):
    x, y = noisy_rows(1000, seed=0)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    # So short a training leaves it unsure.
    options = {"arch": arch, "depth": 2, "width": 8, "epochs": 2, "batch_size": 100}
    result = train(tmp_path / "d.npz", out=tmp_path / "a.safetensors", **options)
    monkeypatch.setattr(training, "fit_temperature", lambda logits, classes: 1.0)
    plain = train(tmp_path / "d.npz", out=tmp_path / "b.safetensors", **options)

    new_rows = torch.from_numpy(noisy_rows(1000, seed=1)[0])
    with torch.no_grad():
        after = load_checkpoint(result.path).network(new_rows)
        before = load_checkpoint(plain.path).network(new_rows)
    assert result.temperature != 1
    torch.testing.assert_close(after, before / result.temperature)
    assert torch.equal(after.argmax(1), before.argmax(1))


@pytest.mark.parametrize("encoder", [None, pytest.param("tiny", marks=pytest.mark.slow)])
def test_a_text_model_is_as_sure_as_it_is_right_despite_label_smoothing(encoder, tmp_path):
    data = texts.write_tickets(tmp_path / "t.csv", texts.tickets(1000))
    if encoder:
        encoder = texts.save_tiny_encoder(tmp_path / encoder)
    out = tmp_path / "m.safetensors"
    result = train(data, out=out, encoder=encoder, epochs=3, batch_size=32, **SMALL_TEXT)

    checkpoint = load_checkpoint(out)
    bodies, teams = zip(*texts.tickets(200, seed=1), strict=True)
    rows = checkpoint.encoding.encode_instances(list(bodies)).rows
    with torch.no_grad():
        logits = torch.cat([checkpoint.network(torch.tensor(ids)[None]) for ids in rows])
    accuracy = np.mean(np.array(checkpoint.labels)[logits.argmax(1)] == teams)
    uncalibrated = mean_confidence(logits * result.temperature)
    assert uncalibrated < accuracy - 0.05
    assert accuracy - 0.03 < mean_confidence(logits) < accuracy + 0.01


@pytest.mark.parametrize(
    ("temperature", "ending"),
    [
        (0.5, "0.50, which raises its confidence"),
        (1.0, "1.00, which leaves its confidence as it was"),
        (3.0, "3.00, which lowers its confidence"),
    ],
)
def test_the_command_says_what_calibration_did(temperature, ending, tmp_path, monkeypatch):
    x, y = noisy_rows(20, seed=0)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    monkeypatch.setattr(training, "fit_temperature", lambda logits, classes: temperature)
    out = tmp_path / "m.safetensors"
    words = ["train", str(tmp_path / "d.npz"), "--epochs", "1", "--out", str(out)]
    lines = CliRunner().invoke(app, words, catch_exceptions=False).stdout.splitlines()
    assert f"Calibrated on the validation rows: temperature {ending}" in lines
