"""Whatever follows a model's last Linear, its own numbers are served, or it is refused."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from highwaynet.bundle import load
from highwaynet.export import VerificationError, export, verify
from highwaynet.export.gates.head import Head
from highwaynet.export.verification import reference
from highwaynet.inputs import InputError
from tests.support import zoo
from tests.support.marks import slow_unless
from tests.support.processes import highway, serving

ROWS = zoo.rows_for((zoo.FEATURES,))
UNSEEN = (
    zoo.rows_for((zoo.FEATURES,), seed=1) * np.geomspace(0.1, 100, 40, dtype=np.float32)[:, None]
)
GROUPS = torch.tensor([[1.0, 0], [0, 1], [1, 0], [0, 1]])
slow = pytest.mark.slow


def ending_in(ending):
    return zoo.seeded(
        lambda: zoo.dense(zoo.Layer(), classes=4, end=[zoo.Apply(lambda z: ending(3 * z))])
    )


def as_source(module, kind, folder):
    if kind == "module":
        return module
    return zoo.save_with_old_exporter(module, ROWS.shape[1:], folder / "m.onnx")


def own_scores(module):
    return zoo.truth(module, UNSEEN)[0].reshape(len(UNSEEN), -1)


def by_class(probabilities):
    if probabilities.shape[1] > 1:
        return probabilities
    return np.hstack([1 - probabilities, probabilities])


def written_in_place(z):
    both = z.new_zeros(z.size(0), 2)
    both[:, 1] = z[:, 0].sigmoid()
    both[:, 0] = 1 - both[:, 1]
    return both


PROBABILITIES = {
    "an indexed sigmoid": lambda z: z.sigmoid()[:, 2],
    "one class of a softmax": lambda z: z.softmax(1)[:, 1:2],
    "a slice that keeps every score": lambda z: z[:, :1].sigmoid()[:, :1],
    "one minus a sigmoid": lambda z: 1 - z[:, 0].sigmoid(),
    "joined with its complement": lambda z: torch.cat(
        [1 - z[:, :1].sigmoid(), z[:, :1].sigmoid()], 1
    ),
    "a sigmoid by hand": lambda z: 1 / (1 + (-z[:, 0].clamp(-50, 50)).exp()),
    "a softmax by hand": lambda z: (
        (z - z.amax(1, True)).exp() / (z - z.amax(1, True)).exp().sum(1, True)
    ),
    "a shifted tanh": lambda z: (z[:, 0].tanh() + 1) / 2,
    "a hard sigmoid": F.hardsigmoid,
    "an ensemble": lambda z: 0.3 * z[:, :2].softmax(1) + 0.7 * z[:, 2:].softmax(1),
    "a mixture of experts": lambda z: (z[:, :2].softmax(1) * z[:, 2:].sigmoid()).sum(1),
    "classes that are merged": lambda z: z.softmax(1) @ GROUPS.to(z.dtype),
    "an average by a product": lambda z: z.sigmoid() @ z.new_full((4, 1), 0.25),
    "reordered sigmoids": lambda z: z.view(-1, 2, 2).sigmoid().transpose(1, 2).flatten(1),
    "two softmaxes side by side": lambda z: z.view(-1, 2, 2).softmax(2).flatten(1),
    "in float64": lambda z: z.double().softmax(1)[:, :3],
    "smoothed": lambda z: 0.9 * z.softmax(1) + 0.025,
    "written in place": written_in_place,
}
LOG_PROBABILITIES = {
    "a log-sigmoid": lambda z: F.logsigmoid(z[:, 0].clamp(-50, 50)),
    "several log-sigmoids": lambda z: F.logsigmoid(z.clamp(-50, 50))[:, :3],
    "one class of a log-softmax": lambda z: z.log_softmax(1)[:, 1],
    "the log of a clamped mean": lambda z: (
        z.view(-1, 2, 2).softmax(2).mean(1).clamp(min=1e-4).log()
    ),
}
LOGITS = {
    "capped": lambda z: 5 * (z / 5).tanh(),
    "bounded by a sigmoid": lambda z: 10 * z.sigmoid() - 5,
    "rectified": torch.relu,
    "a SiLU": lambda z: z * z.sigmoid(),
    "pooled by attention": lambda z: (z[:, :2, None].softmax(1) * z.view(-1, 2, 2)).sum(1),
    "a mean of log-softmaxes": lambda z: z.view(-1, 2, 2).log_softmax(2).mean(1),
    "negative distances": lambda z: -z.square() / 100,
    "one that stays near a half": lambda z: 0.5 + z[:, 0] / 1000,
}
QUICK = {
    "an indexed sigmoid": "module",
    "classes that are merged": "file",
    "one class of a log-softmax": "file",
    "capped": "module",
}
KINDS = ("module", "file")


def cases(endings):
    """The property test covers the kind quickly, so most of these are left to the slow tests."""
    return [slow_unless(QUICK.get(name) == kind, name, kind) for name in endings for kind in KINDS]


@pytest.mark.parametrize(("name", "kind"), cases(PROBABILITIES | LOG_PROBABILITIES))
def test_a_models_own_probabilities_are_served(name, kind, tmp_path):
    module = ending_in((PROBABILITIES | LOG_PROBABILITIES)[name])
    result = export(as_source(module, kind, tmp_path), out=tmp_path / "m", data=ROWS)
    own = own_scores(module)
    expected = by_class(own if name in PROBABILITIES else np.exp(own))
    answer = load(result.path).predict(UNSEEN)
    np.testing.assert_allclose(answer.probabilities, expected, atol=1e-4)
    assert np.isfinite(answer.logits).all()
    assert "probabilities" in result.report.answers.quantity


@pytest.mark.parametrize(("name", "kind"), cases(LOGITS))
def test_a_models_own_logits_are_served(name, kind, tmp_path):
    module = ending_in(LOGITS[name])
    result = export(as_source(module, kind, tmp_path), out=tmp_path / "m", data=ROWS)
    answer = load(result.path).predict(UNSEEN)
    own = own_scores(module)
    np.testing.assert_allclose(answer.logits[:, -own.shape[1] :], own, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(
        answer.probabilities, torch.tensor(answer.logits).softmax(1), atol=1e-6
    )


@pytest.mark.parametrize("kind", ["module", "file"])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda z: 100 * z.softmax(1), "made of probabilities, and run from 0 to 100"),
        (lambda z: z[:, :2].softmax(1) + z[:, 2:].softmax(1), "made of probabilities"),
        (lambda z: z[:, 0].sigmoid() - 0.5, "made of probabilities"),
        (lambda z: z.sigmoid().exp(), "made of probabilities"),
        (
            lambda z: torch.cat([z[:, :1], z[:, 1:2].sigmoid()], 1),
            "score 1 of the model is a probability",
        ),
        (lambda z: F.softplus(z[:, 0]), "every row the same class"),
        (lambda z: z[:, :1].softmax(1), "every row the same scores"),
    ],
)
def test_scores_that_are_neither_are_refused(ending, message, kind, tmp_path):
    with pytest.raises(InputError, match=message):
        export(as_source(ending_in(ending), kind, tmp_path), out=tmp_path / "m", data=ROWS)


@pytest.mark.slow
def test_logits_that_are_returned_beside_their_sigmoids_get_no_softmax(tmp_path):
    module = ending_in(lambda z: {"logits": z, "scores": z.sigmoid()})
    path = export(module, out=tmp_path / "m", data=ROWS).path
    own = module(torch.tensor(ROWS))
    np.testing.assert_allclose(
        load(path).predict(ROWS).probabilities, own["scores"].detach(), atol=1e-5
    )
    np.testing.assert_allclose(load(path).predict(ROWS).logits, own["logits"].detach(), atol=1e-5)
    assert verify(path, data=ROWS).faults() == []


@pytest.mark.parametrize(
    "own",
    [
        lambda z: (z / 3).softmax(1),
        pytest.param(lambda z: z.sigmoid().clamp(0.01, 0.99), marks=slow),
    ],
)
def test_logits_beside_other_probabilities_need_a_choice(own, tmp_path):
    module = ending_in(lambda z: {"logits": z, "probs": own(z)})
    with pytest.raises(InputError, match="pass --output"):
        export(module, out=tmp_path / "m", data=ROWS)
    answer = load(export(module, out=tmp_path / "m", data=ROWS, output="probs").path).predict(ROWS)
    np.testing.assert_allclose(
        answer.probabilities, module(torch.tensor(ROWS))["probs"].detach(), atol=1e-5
    )


def test_a_file_of_the_newest_opset_is_checked_and_verifies_against_its_module(tmp_path):
    module = ending_in(F.logsigmoid)
    file = as_source(module, "file", tmp_path)
    newest = onnx.defs.onnx_opset_version()
    onnx.save(onnx.version_converter.convert_version(onnx.load(file), newest), file)
    assert export(file, out=tmp_path / "m", data=ROWS).report.answers.passed
    assert verify(tmp_path / "m", source=module, data=ROWS).faults() == []


# Each step says what it makes of logits, probabilities and their logarithms. None is neither.
KEEPS = {"logits": "logits", "probabilities": "probabilities", "logs": "logs"}
TO_PROBABILITIES = dict.fromkeys([*KEEPS, None], "probabilities")
STEPS = {
    "softmax": (lambda y: y.softmax(1), TO_PROBABILITIES),
    "sigmoid": (torch.sigmoid, TO_PROBABILITIES),
    "clamp": (lambda y: y.clamp(1e-3, 1 - 1e-3), TO_PROBABILITIES),
    "log-softmax": (lambda y: y.log_softmax(1), dict.fromkeys([*KEEPS, None], "logs")),
    "log": (lambda y: (y.abs() + 1e-4).log(), {"probabilities": "logs"}),
    "first": (lambda y: y[:, :1], KEEPS),
    "last two": (lambda y: y[:, -2:], KEEPS),
    "flip": (lambda y: y.flip(1), KEEPS),
    "twice": (lambda y: torch.cat([y, y], 1), KEEPS),
    "mean": (lambda y: y.mean(1, True), {"logits": "logits", "probabilities": "probabilities"}),
    "mix": (
        lambda y: (y + y.roll(1, 1)) / 2,
        {"logits": "logits", "probabilities": "probabilities"},
    ),
    "complement": (lambda y: 1 - y, {"logits": "logits", "probabilities": "probabilities"}),
    "scale": (lambda y: 3 * y, {"logits": "logits"}),
    "tanh": (torch.tanh, {"logits": "logits", "probabilities": "probabilities"}),
}


def check_random_ending(steps, kind, folder):
    def ending(y):
        for step in steps:
            y = STEPS[step][0](y)
        return y

    meaning = "logits"
    for step in steps:
        meaning = STEPS[step][1].get(meaning)
    module = ending_in(ending)
    own = own_scores(module)
    try:
        path = export(as_source(module, kind, folder), out=folder / "m", data=ROWS).path
    except InputError:
        assert meaning is None or np.ptp(own, 0).max() < 1e-6, (
            "only an unclear or constant ending is refused"
        )
        return
    answer = load(path).predict(UNSEEN)
    readings = {
        "probabilities": np.allclose(answer.probabilities, by_class(own), atol=1e-4),
        "logs": np.allclose(answer.probabilities, by_class(np.exp(own.clip(max=1))), atol=1e-4),
        "logits": np.allclose(answer.logits[:, -own.shape[1] :], own, rtol=1e-4, atol=1e-4),
    }
    assert readings[meaning] if meaning else any(readings.values())


RANDOM_STEPS = st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4)


@pytest.mark.slow
@settings(max_examples=8)
@given(steps=RANDOM_STEPS)
def test_a_random_ending_of_a_file_is_served_as_it_is_or_refused(tmp_path_factory, steps):
    check_random_ending(steps, "file", tmp_path_factory.mktemp("ending"))


@slow
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(steps=RANDOM_STEPS)
def test_so_are_many_more_of_a_file_or_a_module(tmp_path_factory, kind, steps):
    check_random_ending(steps, kind, tmp_path_factory.mktemp("ending"))


MISREADINGS = [
    (lambda z: z.sigmoid()[:, 0], Head("logits", 1)),
    (lambda z: z.sigmoid().clamp(1e-6, 1 - 1e-6), Head("logits", 4)),
    (lambda z: z.view(-1, 2, 2).softmax(2).mean(1), Head("logits", 2)),
    (torch.sigmoid, Head("softmax", 4)),
]


@pytest.mark.parametrize(
    ("ending", "misreading", "kind"),
    [
        slow_unless(kind == "file" or index == 0, *case, kind)
        for index, case in enumerate(MISREADINGS)
        for kind in KINDS
    ],
)
def test_a_planted_misreading_of_the_head_is_caught_by_the_last_check_alone(
    ending, misreading, kind, tmp_path, monkeypatch
):
    monkeypatch.setattr(reference, "find_head", lambda *_: misreading)
    with pytest.raises(VerificationError) as raised:
        export(as_source(ending_in(ending), kind, tmp_path), out=tmp_path / "m", data=ROWS)
    report = raised.value.report
    assert report.faults()[-1].startswith("as served: the match with the source's own")
    assert all(each.passed for each in (*report.layers, *report.wiring, *report.outputs))
    assert len(report.problems) == (misreading.ending == "logits")
    assert all("plainly probabilities" in problem for problem in report.problems)
    assert not (tmp_path / "m").exists()


@slow
def test_the_last_check_is_a_line_of_the_report_and_a_server_gives_the_same(tmp_path):
    module = ending_in(PROBABILITIES["an indexed sigmoid"])
    np.savez(tmp_path / "rows.npz", x=ROWS)
    file = as_source(module, "file", tmp_path)
    run = highway("export", file, "--data", tmp_path / "rows.npz", "--out", tmp_path / "m")
    lines = run.stdout.splitlines()
    assert any("the source's own probabilities" in line and "as served" in line for line in lines)
    assert verify(tmp_path / "m", source=module, data=ROWS).answers.passed
    with serving(tmp_path / "m") as server:
        predictions = server.predict(UNSEEN).json()["predictions"]
    own = own_scores(module)
    np.testing.assert_allclose(
        [each["probabilities"] for each in predictions], by_class(own), atol=1e-4
    )
    assert [each["index"] for each in predictions] == (own[:, 0] > 0.5).tolist()
    assert {each["index"] for each in predictions} == {0, 1}
