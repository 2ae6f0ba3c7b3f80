"""Taggers ship however they are written, faults in them are located, and spans are refused."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import VerificationError, export, verify
from highwaynet.export.passes import conversion
from highwaynet.inputs import InputError
from tests.support.marks import slow_unless
from tests.support.sequence_zoo import (
    FEATURES,
    WIDTH,
    WORDS,
    Case,
    Highway,
    masked_mean,
    save_with_old_exporter,
)
from tests.support.taggers import WORD_TAGGER, ids, run_alone

VARIABLE = {"variable": "ids:1", "max_length": 16}
LENGTH = 9
"""Of the data's rows, with their padding."""


def case_of(forward, row=ids, classes=3, **parts):
    """Its module has `embed`, `highway`, `out` and the `parts`."""

    def build():
        module = type("Tagger", (nn.Module,), {"forward": forward})()
        module.embed = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        module.highway = Highway()
        module.out = nn.Linear(WIDTH, classes)
        for name, part in parts.items():
            setattr(module, name, part())
        return module

    return Case(build, row, {}, [])


def logits(self, ids):
    return self.out(self.highway(self.embed(ids)))


def lstm():
    return nn.LSTM(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)


def in_context(self, ids):
    return self.out(self.lstm(self.highway(self.embed(ids)))[0])


def folded(self, ids):
    return logits(self, ids).view(-1, 3).log_softmax(1)


def masks_padding(self, ids):
    return logits(self, ids).masked_fill((ids == 0)[..., None], -1e9)


def leaves_nan(self, ids):
    is_real = (ids != 0)[..., None].float()
    return logits(self, ids) * is_real / is_real


def channels_first(self, ids):
    scores = self.convolution(self.highway(self.embed(ids)).transpose(1, 2))
    return scores.softmax(1).transpose(1, 2)


def with_a_state(self, ids):
    outputs, (hidden, _) = self.lstm(self.highway(self.embed(ids)))
    return self.out(outputs), hidden


def as_a_dict(self, ids):
    hidden = self.highway(self.embed(ids))
    return {"hidden": hidden, "pooled": hidden.amax(1), "logits": self.out(hidden)}


def one_sigmoid(self, ids):
    return logits(self, ids).sigmoid()


def cuts_its_scores(self, ids):
    return logits(self, ids)[:, : (ids != 0).sum(1).max()]


def cuts_and_folds(self, ids):
    return logits(self, ids[:, : (ids != 0).sum(1).max().item()]).view(-1, 3)


def softmax(scores):
    return scores.softmax(-1)


def of_second_class(scores):
    return torch.cat([1 - scores, scores], -1)


WRITTEN = {
    "plain": (case_of(logits), softmax, "padded"),
    "unpacked-lstm": (case_of(in_context, lstm=lstm), softmax, "equal_lengths"),
    "packed-lstm": (WORD_TAGGER, softmax, "padded"),
    "folded": (case_of(folded), torch.exp, "padded"),
    "cuts-its-scores": (case_of(cuts_its_scores), softmax, "trimmed"),
    "cuts-and-folds": (case_of(cuts_and_folds), softmax, "trimmed"),
    "masks-padding": (case_of(masks_padding), softmax, "padded"),
    "leaves-nan": (case_of(leaves_nan), softmax, "padded"),
    "channels-first": (
        case_of(channels_first, convolution=lambda: nn.Conv1d(WIDTH, 3, 3, padding=1)),
        torch.clone,
        "equal_lengths",
    ),
    "with-a-state": (case_of(with_a_state, lstm=lstm), lambda o: softmax(o[0]), "equal_lengths"),
    "dict": (
        case_of(as_a_dict),
        lambda outputs: softmax(outputs["logits"]),
        "padded",
    ),
    "one-sigmoid": (case_of(one_sigmoid, classes=1), of_second_class, "padded"),
    "several-sigmoids": (case_of(one_sigmoid), torch.clone, "padded"),
    "as-many-classes-as-positions": (case_of(logits, classes=LENGTH), softmax, "padded"),
}


def assert_own_answers(model, module, rows, as_probabilities=softmax):
    served = model.predict([row["ids"].tolist() for row in rows], gates="positions")
    for index, row in enumerate(rows):
        own = run_alone(module, row)
        expected = as_probabilities(own.scores).numpy().reshape(len(row["ids"]), -1)
        np.testing.assert_allclose(served.probabilities[index], expected, atol=1e-5)
        assert served.labels[index] == [model.labels[best] for best in expected.argmax(1)]
        np.testing.assert_allclose(served.gate_positions[index], own.gates, atol=1e-5)


@pytest.mark.parametrize("name", [slow_unless(name == "folded", name) for name in WRITTEN])
def test_each_row_gets_the_modules_own_tags_and_gates(name, tmp_path):
    case, as_probabilities, batching = WRITTEN[name]
    module = case.module()
    result = export(module, out=tmp_path / "m", data=case.data(), **VARIABLE)
    assert {1, 2, LENGTH, 16} <= set(result.report.lengths["ids:1"])
    assert f'"batching": "{batching}"' in (result.path / "manifest.json").read_text()
    rows = case.rows([1, 16, 2, 5, 5, 3], seed=1)
    assert_own_answers(load(result.path), module, rows, as_probabilities)


@pytest.mark.slow
def test_an_onnx_file_ships_and_its_bundle_verifies_with_and_without_a_source(tmp_path):
    case = case_of(in_context, lstm=lstm)
    module = case.module()
    file = save_with_old_exporter(module, case.data(), tmp_path / "m.onnx", {"ids": [1]})
    path = export(file, out=tmp_path / "m", data=case.data(), pad_id=0, **VARIABLE).path
    assert_own_answers(load(path), module, case.rows([1, 12, 4], seed=1))
    assert verify(path).passed
    assert verify(path, data=case.data()).faults() == []
    assert verify(path, source=module, data=case.data()).faults() == []


@pytest.mark.slow
@pytest.mark.parametrize("is_at_start", [False, True])
def test_rows_of_one_length_get_no_tags_for_their_padding(is_at_start, tmp_path):
    case = case_of(in_context, lstm=lstm)
    module = case.module()
    padded = case.data()["ids"]
    if is_at_start:
        padded = padded[:, ::-1].copy()
    served = load(export(module, out=tmp_path / "m", data=padded).path).predict(padded)
    for row, probabilities in zip(padded, served.probabilities, strict=True):
        own = softmax(run_alone(module, {"ids": row}).scores[0]).numpy()
        np.testing.assert_allclose(probabilities, own[row != 0], atol=1e-5)


def frames_module(forward, length):
    """It has a weight for each position, so it runs at one length only."""
    return case_of(
        forward,
        classes=length,
        entry=lambda: nn.Linear(length, WIDTH),
        offsets=lambda: nn.Parameter(torch.randn(length, WIDTH)),
    ).module()


def frames(self, x):
    return self.out(self.highway(self.entry(x) + self.offsets))


@pytest.mark.slow
def test_equal_numbers_of_frames_features_and_classes_are_told_apart(tmp_path):
    rows = torch.randn(24, FEATURES, FEATURES)
    module = frames_module(frames, FEATURES)
    served = load(export(module, out=tmp_path / "m", data=rows).path).predict(rows.numpy())
    np.testing.assert_allclose(served.logits, module(rows).detach(), atol=1e-5)

    transposed = frames_module(lambda self, x: frames(self, x).transpose(1, 2), FEATURES)
    with pytest.raises(InputError, match=r"scores\.transpose\(1, 2\)"):
        export(transposed, out=tmp_path / "other", data=rows)


def with_offsets(self, ids):
    """Each of the stem, a gate and the head has a weight for each position."""
    length = ids.size(1)
    x = self.embed(ids) + self.at_stem[:length]
    t = (self.highway.t(x) + self.at_gate[:length]).sigmoid()
    y = t * self.highway.h(x).relu() + (1 - t) * x
    scores = self.out(y) + self.at_head[:length]
    return scores.masked_fill((ids == 0)[..., None], -1e9)


def offsets(width):
    return lambda: nn.Parameter(torch.randn(16, width))


OFFSETS = case_of(with_offsets, at_stem=offsets(WIDTH), at_gate=offsets(WIDTH), at_head=offsets(3))


@pytest.mark.parametrize(
    ("weight", "position", "cause"),
    [
        ("at_head", 13, "the head"),
        pytest.param("at_head", 0, "the head", marks=pytest.mark.slow),
        pytest.param("at_stem", 4, "the stem", marks=pytest.mark.slow),
        pytest.param(
            "at_gate", 15, "layer 0 (layer_0): gate pre-activation", marks=pytest.mark.slow
        ),
    ],
)
def test_a_fault_at_one_position_of_a_file_is_located(weight, position, cause, tmp_path):
    """No real row is longer than 9."""
    faulty = OFFSETS.module()
    faulty.get_parameter(weight).data[position, 1] += 0.01
    file = save_with_old_exporter(faulty, OFFSETS.data(), tmp_path / "m.onnx", {"ids": [1]})
    faults = verify(file, source=OFFSETS.module(), data=OFFSETS.data(), **VARIABLE).faults()
    assert faults[0].startswith(f"{cause} is off by 0.01 at position {position}, unit 1,")
    assert f"at position {position}," in faults[-1]
    assert faults[-1].startswith("end to end")


@pytest.mark.slow
def test_an_exporter_that_errs_at_one_position_writes_nothing(tmp_path, monkeypatch):
    normalise = conversion.normalise

    def with_a_fault(*arguments):
        graph = normalise(*arguments)
        [weight] = [each for each in graph.graph.initializer if each.name.endswith("at_head")]
        values = numpy_helper.to_array(weight).copy()
        values[11, 2] += 0.001
        weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
        return graph

    monkeypatch.setattr(conversion, "normalise", with_a_fault)
    with pytest.raises(VerificationError, match=r"the head is off by 0.001 at position 11, unit 2"):
        export(OFFSETS.module(), out=tmp_path / "m", data=OFFSETS.data(), **VARIABLE)
    assert not (tmp_path / "m").exists()


@pytest.mark.slow
def test_the_last_check_sees_a_position_that_only_the_module_itself_changes(tmp_path):
    def differs_unless_it_is_watched(self, ids):
        scores = logits(self, ids)
        is_watched = torch._C._len_torch_dispatch_stack() or torch.compiler.is_exporting()
        if not is_watched and scores.size(1) > 2:
            scores[:, 2, 1] += 0.1
        return scores

    case = case_of(differs_unless_it_is_watched)
    with pytest.raises(VerificationError, match=r"as served: .* at position 2, "):
        export(case.module(), out=tmp_path / "m", data=case.data(), **VARIABLE)


def two_heads(self, ids):
    hidden = self.highway(self.embed(ids))
    return self.out(hidden).squeeze(-1), self.end(hidden).squeeze(-1)


def masked_ends(self, ids):
    ends = [end.masked_fill(ids == 0, -1e9).log_softmax(1) for end in two_heads(self, ids)]
    return {"start": ends[0], "end": ends[1]}


def split_ends(self, ids):
    start, end = logits(self, ids).split(1, -1)
    return start.squeeze(-1), end.squeeze(-1)


def bilinear_ends(self, ids):
    hidden = self.highway(self.embed(ids))
    question = hidden.mean(1)
    return tuple(hidden.bmm(each(question)[..., None])[..., 0] for each in self.maps)


def convolved_ends(self, ids):
    hidden = self.highway(self.embed(ids)).transpose(1, 2)
    return tuple(each(hidden)[:, 0] for each in self.maps)


def with_no_answer(self, ids):
    return [torch.cat([end, end.mean(1, keepdim=True)], 1) for end in split_ends(self, ids)]


def every_pair(self, ids):
    start, end = split_ends(self, ids)
    return start[:, :, None] + end[:, None]


def one_score():
    return nn.Linear(WIDTH, 1)


def pair_of(kind, *sizes):
    return lambda: nn.ModuleList([kind(*sizes), kind(*sizes)])


SPANS = {
    "two-heads": case_of(two_heads, classes=1, end=one_score),
    "masked": case_of(masked_ends, classes=1, end=one_score),
    "split": case_of(split_ends, classes=2),
    "bilinear": case_of(bilinear_ends, maps=pair_of(nn.Linear, WIDTH, WIDTH)),
    "convolved": case_of(convolved_ends, maps=pair_of(nn.Conv1d, WIDTH, 1, 1)),
    "time-first": case_of(lambda self, ids: [end.t() for end in split_ends(self, ids)], classes=2),
    "with-no-answer": case_of(with_no_answer, classes=2),
    "joined": case_of(lambda self, ids: torch.cat(split_ends(self, ids), 1), classes=2),
    "every-pair": case_of(every_pair, classes=2),
    "stacked-first": case_of(lambda self, ids: torch.stack(split_ends(self, ids)), classes=2),
    "stacked-second": case_of(lambda self, ids: torch.stack(split_ends(self, ids), 1), classes=2),
    "stacked-last": case_of(logits, classes=2),
    "softmax-over-positions": case_of(lambda self, ids: logits(self, ids).softmax(1), classes=2),
    "one-pointer": case_of(lambda self, ids: logits(self, ids)[..., 0], classes=1),
}


@pytest.mark.parametrize("flags", [{}, VARIABLE, {"output": 0}, VARIABLE | {"output": 0}], ids=str)
@pytest.mark.parametrize("name", SPANS)
def test_a_span_model_is_refused_by_name_with_no_advice_that_leads_nowhere(name, flags, tmp_path):
    case = SPANS[name]
    if name == "time-first":  # One such end alone is like a classifier that takes time first.
        flags = {flag: value for flag, value in flags.items() if flag != "output"}
    with pytest.raises(InputError, match="Models that give spans are not supported") as refusal:
        export(case.module(), out=tmp_path / "m", data=case.data(), **flags)
    assert "pool" not in str(refusal.value)
    assert "--output" not in str(refusal.value)


def with_attention(self, ids):
    hidden = self.highway(self.embed(ids))
    weights = [each(hidden)[..., 0].softmax(1) for each in self.maps]
    return self.out(masked_mean(hidden, weights[0] + weights[1])), *weights


def two_tasks(self, ids):
    pooled = self.highway(self.embed(ids)).amax(1)
    return tuple(each(pooled) for each in self.maps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "flags"),
    [
        (case_of(with_attention, maps=pair_of(nn.Linear, WIDTH, 1)), {"output": 0}),
        (case_of(two_tasks, maps=pair_of(nn.Linear, WIDTH, LENGTH)), {"output": 1}),
        (SPANS["one-pointer"], {"labels": list("abcdefghi")}),
        (SPANS["two-heads"], {"labels": list("abcdefghi"), "output": 0}),
        (case_of(logits, classes=1), {"labels": list("abcdefghi")}),
    ],
)
def test_a_classifier_that_looks_like_a_span_model_ships(case, flags, tmp_path):
    model = load(export(case.module(), out=tmp_path / "m", data=case.data(), **flags).path)
    assert model.predict(case.data()).probabilities.shape == (24, len(model.labels))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "labels"), [(np.arange(24) % LENGTH, LENGTH), (np.ones((24, LENGTH), int), 2)]
)
def test_the_datas_labels_tell_choices_from_tags(y, labels, tmp_path):
    case = case_of(logits, classes=1)
    result = export(case.module(), out=tmp_path / "m", data=case.data() | {"y": y})
    assert len(load(result.path).labels) == labels
    assert result.accuracy.rows == 24


def intent_and_slots(self, ids):
    hidden = self.highway(self.embed(ids))
    return self.other(hidden.mean(1)), self.out(hidden)


def with_another(other, name="tags"):
    def forward(self, ids):
        hidden = self.highway(self.embed(ids))
        return {name: self.out(hidden), "other": other(self.other(hidden))}

    return case_of(forward, other=lambda: nn.Linear(WIDTH, 4))


@pytest.mark.parametrize(
    ("case", "has_tags"),
    [
        (with_another(lambda z: z.mean(1), name="logits"), False),
        (with_another(lambda z: z[..., 0].softmax(1)), False),
        (with_another(lambda z: z.mean(1)), False),
        (case_of(intent_and_slots, other=lambda: nn.Linear(WIDTH, 4)), True),
    ],
)
def test_tags_are_not_passed_over_for_another_output(case, has_tags, tmp_path):
    data = case.data()
    if has_tags:
        data["y"] = data["ids"] % 3
    with pytest.raises(InputError, match="pass --output"):
        export(case.module(), out=tmp_path / "m", data=data)


def test_a_tables_columns_are_no_sequence(tmp_path):
    def forgets_to_pool(self, x):
        return self.out(self.highway(self.entry(x[..., None])))

    module = case_of(forgets_to_pool, entry=lambda: nn.Linear(1, WIDTH)).module()
    np.savetxt(tmp_path / "t.csv", torch.randn(9, 4), delimiter=",", header="a,b,c,d", comments="")
    with pytest.raises(InputError, match="may lack a flatten or a pool"):
        export(module, out=tmp_path / "m", data=tmp_path / "t.csv")


@pytest.mark.slow
def test_a_strided_tagger_ships_at_its_one_length(tmp_path):
    def strided(self, ids):
        x = self.highway(self.embed(ids)).transpose(1, 2)
        return self.out(self.up(self.down(x)).transpose(1, 2))

    sizes = (WIDTH, WIDTH, 2, 2)
    case = case_of(strided, down=lambda: nn.Conv1d(*sizes), up=lambda: nn.ConvTranspose1d(*sizes))
    data = case.padded(case.rows([10, 4, 7] * 4))
    with pytest.raises(InputError, match="scores 8 positions where ids:1 has 9"):
        export(case.module(), out=tmp_path / "m", data=data, **VARIABLE)
    model = load(export(case.module(), out=tmp_path / "m", data=data).path)
    own = case.module()(torch.tensor(data["ids"])).detach()
    np.testing.assert_allclose(model.predict(data).logits[1], own[1, :4], atol=1e-5)


@pytest.mark.parametrize(
    ("row", "place"), [([0, 3, 4], "at the start"), ([3, 0, 4], "in the middle")]
)
def test_padding_that_would_leave_a_position_unscored_is_refused(row, place, tagger):
    with pytest.raises(InputError, match=rf"\[1\] has padding {place}"):
        load(tagger).predict([[5, 6, 7], row])
