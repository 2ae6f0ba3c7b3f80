import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

from highwaynet.analysis.inspection import inspect
from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.label_matching import true_classes
from highwaynet.bundle.runtime.devices import Device
from highwaynet.core.locations import Locator
from highwaynet.export import export
from highwaynet.inputs import InputError
from highwaynet.inputs.readers.dataset import Examples, named_records
from tests.conftest import FIXTURES
from tests.support import samples, sequence_zoo, texts, zoo
from tests.support.processes import highway


def inspected(bundle, rows, labels=None, **options):
    """`rows` is an array, or a dict of them by parameter."""
    records = named_records(rows if isinstance(rows, dict) else {"x": rows}, Locator)
    return inspect_examples(
        bundle,
        Examples("the rows", records, labels if labels is None else np.array(labels, str)),
        **options,
    )


def inspect_examples(bundle, examples, max_rows=10**6, sample=0):
    options = {
        "max_rows": max_rows,
        "sample": sample,
        "device": Device(None),
        "on_progress": lambda *_: None,
    }
    return inspect(read_bundle(bundle), examples, **options)


def inspected_file(bundle, path, **options):
    return inspect_examples(bundle, read_examples(path, read_bundle(bundle).manifest), **options)


def inspected_table(folder, rows, **options):
    (folder / "d.csv").write_text(samples.as_csv(rows))
    return inspected_file(FIXTURES / "format-1-table/bundle", folder / "d.csv", **options)


def spread_gates(module, kind):
    """Moves some gates far past the limits for shut and saturated, and others just past them."""
    for layer in (part for part in module.modules() if isinstance(part, kind)):
        for bias in (weight for name, weight in layer.named_parameters() if name.endswith("bias")):
            bias.data += torch.tensor([-3.6, 3.6, -4.0, 4.0, -9.0, 9.0]).repeat(2)[: len(bias)]
    return module


def idle_units(gates):
    """The shut and the saturated units of each layer, from its T as [cases, units]."""
    return [
        (np.flatnonzero(t.max(0) < 0.05).tolist(), np.flatnonzero(t.min(0) > 0.95).tolist())
        for t in gates
    ]


def reported_idle_units(found):
    return [(layer.shut_units, layer.saturated_units) for layer in found.layers]


def logits_without(module, skipped, rows):
    exact = copy.deepcopy(module).double()
    layers = [part for part in exact.modules() if isinstance(part, zoo.Layer)]
    if skipped is not None:
        layers[skipped].forward = lambda x: x
    with torch.no_grad():
        return exact(torch.tensor(rows).double())


@pytest.mark.parametrize("name", ["every polarity", "mixed widths", "conv2d", "sequence"])
def test_a_lesion_is_the_one_made_in_pytorch(name, tmp_path):
    build, shape = zoo.ZOO[name]
    module, rows, y = zoo.seeded(build), zoo.rows_for(shape, 300, seed=1), torch.arange(300) % 3
    file = zoo.save_with_old_exporter(module, shape, tmp_path / "m.onnx")
    found = inspected(export(file, out=tmp_path / "m", data=rows[:8]).path, rows, y.numpy())
    usual = logits_without(module, None, rows).argmax(1)
    for skipped, actual in [
        (None, found.intact),
        *enumerate(layer.lesion for layer in found.layers),
    ]:
        logits = logits_without(module, skipped, rows)
        assert actual.loss == pytest.approx(float(nn.functional.cross_entropy(logits, y)), abs=1e-6)
        assert actual.accuracy == pytest.approx(float((logits.argmax(1) == y).double().mean()))
        assert actual.changed == pytest.approx(float((logits.argmax(1) != usual).double().mean()))
    effects = [(found.layers[n].lesion.changed, found.layers[n].lesion.loss) for n in found.ranking]
    assert sorted(found.ranking) == list(range(len(found.layers)))
    assert effects == sorted(effects, reverse=True)
    losses = [found.intact.loss, *(layer.lesion.loss for layer in found.layers)]
    assert len(set(losses)) == len(losses)
    for layer, gates in zip(found.layers, zoo.truth(module, rows)[1], strict=True):
        np.testing.assert_allclose(layer.mean_gate, gates.mean(0), atol=2e-6)
        assert len(layer.sample_outputs) == len(layer.gate_bias) == gates.shape[1]


class FlippedConv(zoo.Conv1d):
    def forward(self, x):
        h, z = self.a(x).split(zoo.WIDTH, dim=1)
        carry = z.sigmoid()
        return carry * x + self.seen(1 - carry, (2,)) * h.tanh()


POSITIONAL = {name: zoo.ZOO[name] for name in ("conv1d", "conv2d", "sequence")}
POSITIONAL["flipped"] = (
    lambda: zoo.pooled(nn.Conv1d(2, zoo.WIDTH, 1), FlippedConv(), zoo.Conv1d()),
    (2, 30),
)


@pytest.mark.parametrize(
    "name", ["flipped", *(pytest.param(n, marks=pytest.mark.slow) for n in list(POSITIONAL)[:3])]
)
def test_a_unit_is_idle_only_if_it_is_at_every_position(name, tmp_path, monkeypatch):
    build, shape = POSITIONAL[name]
    module, rows = spread_gates(zoo.seeded(build), zoo.Layer), zoo.rows_for(shape, 300, seed=1)
    file = zoo.save_with_old_exporter(module, shape, tmp_path / "m.onnx")
    found = inspected(export(file, out=tmp_path / "m", data=rows[:8]).path, rows)
    by_mean, gates = idle_units(zoo.truth(module, rows)[1]), []

    def seen(self, t, positions=()):
        units_last = t.movedim(1, -1) if 2 in positions else t
        gates.append(units_last.reshape(-1, zoo.WIDTH).numpy())
        return t

    monkeypatch.setattr(zoo.Layer, "seen", seen)
    zoo.truth(module, rows)
    assert reported_idle_units(found) == idle_units(gates) != by_mean
    assert all(map(any, zip(*idle_units(gates), strict=True))), "some are shut, and some saturated"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bag", "characters", "two-texts"])
def test_a_unit_is_idle_only_if_it_is_at_every_real_position(name, tmp_path):
    case = sequence_zoo.ZOO[name]
    module, rows = (
        spread_gates(case.module(), sequence_zoo.Highway),
        case.rows([3, 9, 5, 7], seed=1),
    )
    if name == "bag":  # Padding would open or shut every gate.
        module.embed.weight.data[1] = torch.tensor([30.0, -30.0]).repeat(3)
    bundle = export(module, out=tmp_path / "m", data=case.data(), **case.options).path
    if name == "characters":
        # Padding changes its answers, so only words are padded, and PyTorch gets the same rows.
        rows = [
            dict(zip(rows[0], row, strict=True))
            for row in zip(*case.padded(rows).values(), strict=True)
        ]
    by_row = [sequence_zoo.truth(module, row)[1] for row in rows]
    if name == "characters":
        by_row = [
            [t[row["characters"].any(1)] for t in gates]
            for row, gates in zip(rows, by_row, strict=True)
        ]
    expected = idle_units(map(np.concatenate, zip(*by_row, strict=True)))
    by_mean = idle_units(
        np.stack([t.mean(0) for t in gates]) for gates in zip(*by_row, strict=True)
    )
    assert reported_idle_units(inspected(bundle, case.padded(rows))) == expected != by_mean


@pytest.mark.slow
def test_each_figure_is_what_pytorch_gives(tmp_path):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer(), zoo.CarryPolarity(), zoo.Layer()))
    first, flipped, unbiased = module[2:5]
    first.b.bias.data[:2], unbiased.b.bias = torch.tensor([-20.0, 20.0]), None
    rows, y = zoo.rows_for((zoo.FEATURES,), 600), np.arange(600) % 2
    bundle = export(module, out=tmp_path / "m", data=rows, labels=["a", "b", "c"]).path
    found, gates = inspected(bundle, rows, y, sample=5), np.stack(zoo.truth(module, rows)[1], 1)

    np.testing.assert_allclose(found.layers[0].gate_bias, first.b.bias.data, atol=2e-6)
    np.testing.assert_allclose(
        found.layers[1].gate_bias, -flipped.a.bias.data[zoo.WIDTH :], atol=2e-6
    )
    assert found.layers[2].gate_bias is None
    assert reported_idle_units(found) == [([0], [1]), ([], []), ([], [])]
    np.testing.assert_allclose([layer.sample_gates for layer in found.layers], gates[5], atol=2e-6)
    np.testing.assert_allclose(
        found.layers[1].sample_outputs, module[:4](torch.tensor(rows[5])).data, atol=2e-6
    )
    assert [(one.label, one.rows) for one in found.classes] == [("a", 300), ("b", 300)]
    np.testing.assert_allclose(
        found.classes[1].routing, gates[y == 1].mean(0) - gates.mean(0), atol=2e-6
    )

    unlabelled = inspected(bundle, rows)
    assert not unlabelled.labelled
    assert unlabelled.intact.loss is None
    assert sum(one.rows for one in unlabelled.classes) == 600
    assert "1 row had a label" in inspected(bundle, rows[:2], ["a", "z"]).warnings[0]
    with pytest.raises(InputError, match="no label in the rows is one of the model's"):
        inspected(bundle, rows[:2], ["y", "z"])


def test_numbers_for_named_classes_get_their_mapping_stated(tmp_path):
    rows = [
        [*row[:-1], label] for row, label in zip(samples.table(4), [2, 0, 1, "NA"], strict=True)
    ]
    found = inspected_table(tmp_path, rows)
    assert found.warnings[0].endswith(
        f'by position: 0 is "007", 1 is "{samples.MARKUP}", 2 is "=heavy"'
    )
    assert (found.sample.label, [one.rows for one in found.classes]) == ("=heavy", [1, 1, 1])


def test_the_mapping_of_many_classes_is_shortened():
    [warning] = true_classes(np.array(["0", "76"]), [f"c{n}" for n in range(77)], "the rows")[1]
    assert warning.endswith(
        '18 is "c18", and so on through the labels in manifest.json, 76 is "c76"'
    )


def test_a_category_warning_counts_the_rows_of_every_batch(tmp_path):
    rows = samples.table(600)
    rows[3][0], rows[300][1], rows[599][1] = "9000", "mauve", "teal"
    weight, colour = inspected_table(tmp_path, rows).warnings
    assert "9000" in weight
    assert "line 302" in colour
    assert "as in 1 more row)" in colour


def test_a_scale_warning_covers_the_rows_of_every_batch(net):
    rows = zoo.rows_for((2, 3), 600)
    rows[3, 0, 0], rows[599, 0, 0] = -500, 900
    assert "runs from -500 to 900" in inspected(net.path, rows).warnings[0]
    assert "to 900" in inspected(net.path, rows[4:]).warnings[0]


def test_later_rows_on_too_small_a_scale_are_counted_in_a_warning(net):
    rows = zoo.rows_for((2, 3), 600)
    rows[599] /= 1000
    assert inspected(net.path, rows).warnings == []
    rows[500:599] /= 1000
    [warning] = inspected(net.path, rows).warnings
    assert (
        f"runs from {rows[500:].min():.3g} to {rows[500:].max():.3g} in 100 of 600 rows" in warning
    )


def test_rows_without_text_are_left_out_and_not_sampled(tmp_path):
    data = texts.write_tickets(tmp_path / "t.csv", [(" \u200b", "login"), *texts.tickets(5)])
    found = inspected_file(FIXTURES / "text-format-2/bundle", data)
    assert (found.data, found.data_name) == (str(data), "t.csv")
    assert (found.rows, found.total_rows, found.sampled, found.sample.row) == (5, 6, False, 1)


@pytest.mark.slow
def test_the_command_states_the_sample_the_mapping_and_the_ranking(net, tmp_path):
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), 1200), y=np.arange(1200) % 3)
    result = highway("inspect", net.path, "--data", "d.npz", "--rows", 20, cwd=tmp_path)
    assert result.stdout.startswith("20 of 1,200 rows: accuracy")
    assert "The layers that change the most: " in result.stdout
    assert '0 is "=cat", 1 is "-1", 2 is "<b>é</b>"' in result.stderr


@pytest.mark.slow
def test_the_command_finds_a_tables_label_column(tmp_path):
    (tmp_path / "d.csv").write_text(samples.as_csv(samples.table(50, seed=2)))
    result = highway(
        "inspect", FIXTURES / "format-1-table/bundle", "--data", "d.csv", "--json", cwd=tmp_path
    )
    found = json.loads(result.stdout)
    assert (found["rows"], len(found["layers"]), len(found["classes"])) == (50, 3, 3)
    assert found["intact"]["accuracy"] > 0.9
    assert [path.name for path in tmp_path.iterdir()] == ["d.csv"]


def test_numbered_labels_that_the_answers_show_to_be_in_another_order_are_refused(kinds, tmp_path):
    classes = read_bundle(kinds).manifest.labels

    def inspected_in(order):
        rows = [[*row[:4], order.index(row[4])] for row in samples.table(90, seed=2)]
        (tmp_path / "d.csv").write_text(samples.as_csv(rows))
        return inspected_file(kinds, tmp_path / "d.csv")

    assert inspected_in(classes).rows == 90
    with pytest.raises(InputError, match="do not count its classes in order"):
        inspected_in(classes[::-1])
