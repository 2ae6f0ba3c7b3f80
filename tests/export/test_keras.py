"""Real Keras 3 models, on the route that the manual and the messages give."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support.manual import highway_arguments, python_example
from tests.support.processes import highway, serving
from tests.support.tools import EXAMPLES

# Keras and the exporter that it calls warn of much that is theirs.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

WORDS = 30
WIDTH = 6
LENGTH = 6
FEATURES = np.random.default_rng(0).normal(size=(24, 5)).astype(np.float32)


def padded_ids(length):
    random = np.random.default_rng(length)
    is_real = np.arange(length) < random.integers(3, length + 1, (24, 1))
    return random.integers(1, WORDS, (24, length)) * is_real


class User:
    """One who has `keras` and `Highway`."""

    def __init__(self):
        self.names = {}
        self.run("import keras; from keras_reviews import Highway")
        self.keras = self.names["keras"]
        self.layers = self.keras.layers
        self.Highway = self.names["Highway"]

    def run(self, code):
        exec(code, self.names)

    def model(self, *layers):
        """Every weight is moved, so that no bias is 0 and no BatchNormalization does nothing."""
        model = self.keras.Sequential(layers)
        random = np.random.default_rng(0)
        weights = model.get_weights()
        model.set_weights([each + random.uniform(-0.5, 0.5, each.shape) for each in weights])
        return model

    def dense_model(self):
        layers = self.layers
        return self.model(
            self.keras.Input(FEATURES.shape[1:]),
            layers.Dense(WIDTH),
            layers.BatchNormalization(),
            self.Highway(),
            layers.Dropout(0.5),
            self.Highway(),
            layers.Dense(1, activation="sigmoid"),
        )

    def text_model(self, body, length=None, mask_zero=False):
        return self.model(
            self.keras.Input((length,), dtype="int32", name="ids"),
            self.layers.Embedding(WORDS, WIDTH, mask_zero=mask_zero),
            *body(self.layers, self.Highway),
            self.layers.Dense(2, activation="softmax"),
        )

    def gates(self, model, rows):
        """Keras's own T for each highway layer, as [rows, units] or [rows, positions, units]."""
        gates = []
        for layer in model.layers:
            inner = getattr(layer, "layer", layer)
            if isinstance(inner, self.Highway):
                gate = self.keras.Model(model.inputs[0], inner.gate(layer.input))
                gates.append(gate.predict(rows, verbose=0))
        return gates

    def check(self, bundle, model, rows):
        """Compares a bundle's probabilities and gates with Keras's."""
        answer = load(bundle).predict(rows, gates="full")
        own = model.predict(rows, verbose=0)
        np.testing.assert_allclose(answer.probabilities[:, -own.shape[1] :], own, atol=1e-5)
        for served, gate in zip(answer.gates, self.gates(model, rows), strict=True):
            if gate.ndim == 3:
                gate = gate.mean(1, where=(rows != 0)[..., None])
            np.testing.assert_allclose(served, gate, atol=1e-5)


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    user = User()
    user.keras.utils.set_random_seed(0)
    return user


def averaged(layers, Highway):
    return [Highway(), layers.Dropout(0.5), layers.GlobalAveragePooling1D(), Highway()]


@pytest.mark.parametrize("file", ["reviews.keras", "reviews.h5"])
def test_the_pages_lines_serve_keras_own_probabilities_and_gates(file, user):
    model = user.text_model(averaged, mask_zero=True)
    model.save(file)
    np.savez("rows.npz", ids=padded_ids(LENGTH))
    user.run(python_example("your-model.md", "load_model").replace("reviews.keras", file))
    exported = highway(*highway_arguments("your-model.md", "reviews.onnx"))
    assert exported.returncode == 0, exported.stderr
    user.run(python_example("your-model.md", "assert_allclose"))

    texts = [[7], [4, 9, 2, 0, 0], list(range(1, 24))]
    with serving("models/keras") as server:
        predictions = server.predict(texts, gates="positions").json()["predictions"]
        assert server.predict([[WORDS]]).status_code == 400
    for text, prediction in zip(texts, predictions, strict=True):
        rows = np.array([text])
        [own] = model.predict(rows, verbose=0)
        on_words, on_text = user.gates(model, rows)
        by_word = on_words[rows != 0].mean(1)
        assert prediction["probabilities"] == pytest.approx(own, abs=1e-5)
        assert prediction["gate_positions"][0] == pytest.approx(by_word, abs=1e-5)
        assert prediction["gate_means"] == pytest.approx([by_word.mean(), on_text.mean()], abs=1e-5)


SAVED_AND_GIVEN = [
    ("m.keras", "m.keras"),
    ("m.keras", "it's.KERAS"),
    ("m.h5", "m.h5"),
    ("m.hdf5", "m.HDF5"),
    ("m.h5", "old.keras"),
    ("m.weights.h5", "m.weights.h5"),
    ("m.weights.h5", "m.Weights.H5"),
    ("unzipped", "unzipped"),
]


@pytest.mark.parametrize(("saved", "given"), SAVED_AND_GIVEN)
def test_a_messages_lines_convert_the_file(saved, given, user):
    model = user.dense_model()
    model.set_weights([2 * weight for weight in model.get_weights()])
    if saved.endswith(".weights.h5"):
        model.save_weights(saved)
    else:
        model.save(saved, zipped=saved != "unzipped")
    Path(saved).rename(given)
    with pytest.raises(InputError) as refusal:
        export(given, out="m", data=FEATURES)

    message = str(refusal.value)
    for name in re.findall(r"rename it to (\S+)\. ", message):
        Path(given).rename(name)
    user.names |= {"make_model": user.dense_model, "rows": FEATURES}
    user.run(textwrap.dedent("\n".join(re.findall(r"^  .*", message, re.M))))
    [converted] = re.findall(r"highway export (\S+)", message)
    user.check(export(converted, out="m", data=FEATURES).path, model, FEATURES)


def convolution(**options):
    def body(layers, Highway):
        return [layers.Conv1D(WIDTH, 3, **options), layers.GlobalMaxPooling1D(), Highway()]

    return body


def convolutions(layers, Highway):
    return [
        layers.Conv1D(WIDTH, 3, padding="same"),
        layers.BatchNormalization(),
        layers.Conv1D(WIDTH, 3, padding="causal"),
        Highway(),
        layers.Conv1D(WIDTH, 4, padding="same", strides=2),
        layers.GlobalMaxPooling1D(),
    ]


def lstm(layers, Highway):
    return [Highway(), layers.Bidirectional(layers.LSTM(3)), Highway()]


def gru(layers, Highway):
    return [layers.GRU(WIDTH, return_sequences=True), Highway(), layers.GRU(3, reset_after=False)]


def on_each_word(layers, Highway):
    return [layers.TimeDistributed(Highway()), layers.GlobalMaxPooling1D()]


def on_all_words(layers, Highway):
    return [Highway(), layers.GlobalMaxPooling1D()]


def normalised(layers, Highway):
    return [layers.LayerNormalization(), *on_all_words(layers, Highway)]


STRIDED = convolution(padding="same", strides=2)


def converted(model):
    model(padded_ids(LENGTH))
    model.export("m.onnx", format="onnx", verbose=False)
    return "m.onnx"


def shipped(model, **options):
    return export(converted(model), out="m", data=padded_ids(LENGTH), pad_id=0, **options).path


@pytest.mark.parametrize("body", [averaged, convolutions])
def test_a_model_of_any_length_ships(body, user):
    model = user.text_model(body)
    bundle = shipped(model, variable="ids:1", max_length=40)
    for length in (3, 8, 33):
        user.check(bundle, model, padded_ids(length))


@pytest.mark.parametrize("mask_zero", [False, True])
@pytest.mark.parametrize("body", [lstm, gru])
def test_an_rnn_ships_without_its_own_gates(body, mask_zero, user):
    model = user.text_model(body, LENGTH, mask_zero)
    user.check(shipped(model), model, padded_ids(LENGTH))


def test_a_layer_on_each_word_is_a_layer_for_each(user):
    model = user.text_model(on_each_word, LENGTH)
    rows = padded_ids(LENGTH)
    [gate] = user.gates(model, rows)
    np.testing.assert_allclose(load(shipped(model)).predict(rows).gate_means, gate.mean(2), 1e-5)


@pytest.mark.parametrize("options", [{}, {"variable": "ids:1"}], ids=["fixed", "variable"])
@pytest.mark.parametrize(
    ("body", "advice", "changed_body", "length"),
    [
        (STRIDED, "Give keras.Input one length", STRIDED, LENGTH),
        (on_each_word, "without TimeDistributed", on_all_words, None),
    ],
    ids=["a stride", "TimeDistributed"],
)
def test_what_keras_writes_wrongly_is_refused_with_a_way_round(
    body, advice, changed_body, length, options, user
):
    model = user.text_model(body)
    with pytest.raises(InputError, match=f"traced by Keras at a length of 1.*{advice}"):
        shipped(model, **options)
    rebuilt = user.text_model(changed_body, length)
    rebuilt.set_weights(model.get_weights())
    user.check(shipped(rebuilt), model, padded_ids(LENGTH))


def test_a_convolution_with_no_padding_needs_one_length(user):
    with pytest.raises(RuntimeError, match="Kernel size"):
        converted(user.text_model(convolution()))
    model = user.text_model(convolution(), LENGTH)
    user.check(shipped(model), model, padded_ids(LENGTH))


@pytest.mark.parametrize(
    ("body", "length", "message"),
    [
        (lstm, None, "dynamic time dimension"),
        (normalised, LENGTH, "Failed to export"),
        (normalised, None, "Failed to export"),
    ],
)
def test_keras_still_cannot_export_what_the_page_says(body, length, message, user):
    with pytest.raises((ValueError, RuntimeError), match=message):
        converted(user.text_model(body, length))
