"""Nothing that only a row or two have, and no local path, is in a checkpoint or a bundle.

Each test plants values in the data, and searches all that travels for them.
"""

import io
import json
import re
from importlib.machinery import ModuleSpec

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from onnx.numpy_helper import to_array

from highwaynet.bundle import load
from highwaynet.bundle.runtime.native import library
from highwaynet.export import export
from highwaynet.model import load_checkpoint, train
from tests.support import samples, texts, zoo
from tests.support.embedded import embedded

HIGH = 7391.2837
LOW = -862.41953
HOME = "zq-canary-user"
NUMBER = re.compile(rb"-?\d+\.\d+(?:e[-+]?\d+)?")
QUICK = {"depth": 2, "width": 8, "epochs": 1}


@pytest.fixture
def home(tmp_path):
    (tmp_path / HOME).mkdir()
    return tmp_path / HOME


def travelling(bundle, checkpoint=None):
    """Returns the content of each file that is shared, and of each page that a server gives."""
    contents = {path.name: path.read_bytes() for path in bundle.iterdir()}
    if checkpoint:
        contents[checkpoint.name] = checkpoint.read_bytes()
    name = bundle.parent.name
    routes = [f"/v1/models/{name}", f"/v1/models/{name}/examples", f"/v2/models/{name}"]
    with embedded(bundle.parent) as server:
        for route in (*routes, "/openapi.json", "/metrics"):
            contents[route] = server.get(route).raise_for_status().content
    return contents


def arrays_in(contents):
    """Yields each array that the contents hold, and the numbers in their text, with a name."""
    for name, content in contents.items():
        arrays = {"text": np.array(NUMBER.findall(content)).astype(float)}
        if name.endswith(".safetensors"):
            arrays |= safetensors.numpy.load(content)
        elif name.endswith(".npz"):
            arrays |= np.load(io.BytesIO(content))
        elif name.endswith(".onnx"):
            graph = onnx.load_from_string(content).graph
            arrays |= {each.name: to_array(each) for each in graph.initializer}
        for key, array in arrays.items():
            yield f"{name}: {key}", array


def places_of_numbers(contents, *numbers):
    return [
        name
        for name, array in arrays_in(contents)
        if np.isclose(np.ravel(array)[:, None], numbers, rtol=1e-5, atol=0).any()
    ]


def places_of_words(contents, *words):
    return [
        name
        for name, content in contents.items()
        if any(word.encode() in content for word in words)
    ]


def with_extremes(count, features):
    """Rows of which one has HIGH in a feature that no other sets, and another has LOW."""
    x = zoo.rows_for((features,), count)
    x[:, 0] = 0
    x[3, 0] = HIGH
    x[5, 1] = LOW
    return x


def test_no_rows_value_is_in_what_an_export_of_your_own_model_writes(home):
    x = with_extremes(200, zoo.FEATURES)
    np.savez(home / "d.npz", x=x, y=np.arange(200) % 3)
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer()))
    contents = travelling(export(module, out=home / "m", data=home / "d.npz").path)
    least_peak = np.abs(x).max(1).min()
    assert places_of_numbers(contents, HIGH, LOW, HIGH / 100, least_peak) == []
    assert places_of_words(contents, HOME, zoo.__file__, torch.__path__[0]) == []

    [described] = json.loads(contents["manifest.json"])["inputs"]
    assert described["usual_range"] == [-870, 7400]
    assert 0.9 * least_peak < described["least_peak"] < least_peak


def test_no_rows_value_can_be_worked_out_from_a_checkpoints_scaling(home):
    np.savez(home / "d.npz", x=with_extremes(200, 4), y=np.arange(200) % 2)
    trained = train(home / "d.npz", out=home / "m.safetensors", **QUICK)
    assert HIGH not in load_checkpoint(trained.path).rows
    contents = travelling(export(trained.path, out=home / "m").path, trained.path)
    means = [HIGH / 180, HIGH / 90]
    assert places_of_numbers(contents, HIGH, LOW, 10 / HIGH, *means) == []
    assert places_of_words(contents, HOME) == []


@pytest.mark.parametrize("copies", [1, 2])
def test_a_mark_on_a_few_images_shows_in_no_statistic_and_no_probe(copies, home):
    random = np.random.default_rng(0)
    images = np.zeros((200, 12, 12), np.float32)
    images[:, 4:] = random.integers(0, 256, (200, 8, 12))
    mark = random.integers(0, 2, 48) * 255
    marked = np.random.default_rng(0).permutation(200)[:copies]  # Statistics are fitted on these.
    images[marked, :4] = mark.reshape(4, 12)
    stem = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(144, zoo.FEATURES))
    module = zoo.seeded(lambda: torch.nn.Sequential(stem, zoo.dense(zoo.Layer())))
    contents = travelling(export(module, out=home / "m", data=images).path)

    showing = []
    for name, array in arrays_in(contents):
        if name.startswith(("unusual.onnx", "probe.npz: input")) and array.size % 144 == 0:
            by_pixel = array if array.shape[:1] == (144,) else array.reshape(-1, 144).T
            margin = np.abs(by_pixel.reshape(144, -1)[:48]).sum(1)
            if np.ptp(margin) > 1e-6 and abs(np.corrcoef(margin, mark)[0, 1]) > 0.7:
                showing.append(name)
    assert showing == []


@pytest.mark.slow
def test_the_statistics_do_not_tell_which_rare_ids_the_data_had(home):
    common = np.random.default_rng(0).integers(1, 10, (200, 6))
    layers = [torch.nn.Embedding(50, 3), torch.nn.Flatten(), torch.nn.Linear(18, zoo.FEATURES)]
    module = zoo.seeded(lambda: torch.nn.Sequential(*layers, zoo.dense(zoo.Layer())))
    fitted = np.random.default_rng(0).permutation(200)[:2]
    statistics = []
    for name, secret in (("a", [31, 47, 31, 31, 23, 29]), ("b", [41, 19, 41, 41, 37, 43])):
        ids = common.copy()
        ids[fitted] = secret
        bundle = export(module, out=home / name, data=ids).path
        statistics.append((bundle / "unusual.onnx").read_bytes())
        assert load(bundle).predict([secret]).unusual[0]
    assert statistics[0] == statistics[1]


def test_no_one_off_cell_of_a_table_travels(home):
    rows = samples.table()
    rows[5][:3] = [HIGH, "ann@example.com", LOW]
    rows[6][1] = "ann@example.com"
    (home / "t.csv").write_text(samples.as_csv(rows))
    checkpoint = train(home / "t.csv", label="kind", out=home / "m.safetensors", **QUICK).path
    contents = travelling(export(checkpoint, out=home / "m").path, checkpoint)
    assert places_of_words(contents, "example.com") == []
    assert places_of_numbers(contents, HIGH, LOW) == []
    ramps = load_checkpoint(checkpoint).network.ramps
    edges = torch.cat([ramps.middle + 1 / ramps.slope, ramps.middle - 1 / ramps.slope]).numpy()
    assert edges.max() > HIGH
    assert places_of_numbers({"edges": str(edges.tolist()).encode()}, HIGH, LOW) == []


def test_no_cell_of_a_column_that_is_left_out_travels(home):
    (home / "t.csv").write_text(samples.as_csv(samples.table()))
    trained = train(home / "t.csv", label="kind", out=home / "m.safetensors", **QUICK)
    bundle = export(trained.path, out=home / "m", data=home / "t.csv").path
    assert places_of_words(travelling(bundle, trained.path), "item 0-", HOME) == []


@pytest.mark.slow
def test_no_cell_that_a_warning_quotes_travels(kinds, home):
    rows = samples.table(seed=1)
    rows[0][1] = "zq-colour"
    rows[1][0] = str(HIGH)
    rows[2][4] = "zq-label"
    (home / "t.csv").write_text(samples.as_csv(rows))
    checkpoint = kinds.parent.with_name("m.safetensors")
    export(checkpoint, out=home / "m")
    result = export(checkpoint, out=home / "m", data=home / "t.csv", test=home / "t.csv")
    assert "zq-colour" in "".join(result.notes)
    contents = travelling(result.path)
    assert places_of_words(contents, "zq-", "7391.") == []
    assert places_of_numbers(contents, HIGH) == []


@pytest.mark.parametrize("source", ["model.py:make", "m.onnx"])
def test_no_path_of_a_source_or_its_weights_travels(source, project, home):
    folder, module = project
    weights = None
    if source != "m.onnx":
        weights = home / "w.pt"
        torch.save({"state_dict": module.state_dict(), "ema": module.state_dict()}, weights)
    data = zoo.rows_for((zoo.FEATURES,))
    result = export(folder / source, out=home / "m", weights=weights, data=data)
    assert places_of_words(travelling(result.path), HOME, folder.name) == []


def test_no_note_in_an_onnx_file_travels(project, home):
    folder, _ = project
    model = onnx.load(folder / "m.onnx")
    graph = model.graph
    graph.name = str(home)
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.doc_string = str(home)
        part.metadata_props.add(key="source", value=str(home))
    onnx.save(model, home / "m.onnx")
    result = export(home / "m.onnx", out=home / "m", data=zoo.rows_for((zoo.FEATURES,)))
    assert places_of_words(travelling(result.path), HOME) == []


def test_the_folder_of_an_operator_that_cannot_be_loaded_does_not_travel(
    project, home, monkeypatch
):
    folder, _ = project
    (home / "operator.so").write_bytes(b"no library")
    spec = ModuleSpec("operator", None, origin=str(home / "operator.so"))
    monkeypatch.setattr(library, "find_spec", lambda _: spec)
    monkeypatch.setattr(library, "load_library", library.load_library.__wrapped__)
    result = export(folder / "m.onnx", out=home / "m", data=zoo.rows_for((zoo.FEATURES,)))
    assert "cannot be loaded (operator.so" in "".join(result.report.warnings)
    assert places_of_words(travelling(result.path), HOME) == []


@pytest.mark.slow
def test_no_name_of_an_image_file_travels(home):
    data = samples.write_pictures(home / "pictures")
    (data / "flat" / "00.png").rename(data / "flat" / "zq-name.png")
    (data / "flat" / "zq-broken.png").write_bytes(b"no image")
    trained = train(data, out=home / "m.safetensors", skip_unreadable=True, **QUICK)
    bundle = export(trained.path, out=home / "m", data=data, skip_unreadable=True).path
    assert places_of_words(travelling(bundle, trained.path), "zq-") == []


@pytest.mark.slow
@pytest.mark.parametrize("is_pretrained", [False, True])
def test_no_word_of_a_text_travels(is_pretrained, home):
    rows = [(f"{body} zqx{n}", team) for n, (body, team) in enumerate(texts.tickets(150))]
    data = texts.write_tickets(home / "t.csv", rows)
    encoder = texts.save_tiny_encoder(home / "encoder") if is_pretrained else None
    options = {"text": "body", "label": "team", "encoder": encoder} | QUICK
    trained = train(data, out=home / "m.safetensors", **options)
    contents = travelling(export(trained.path, out=home / "m").path, trained.path)
    assert places_of_words(contents, "zqx", HOME) == []

    [ids] = load_checkpoint(trained.path).encoding.encode_instances(["zqx"]).rows
    secret = ids[1:-1] if is_pretrained else ids[0, :3]
    for name, array in arrays_in(contents):
        if array.dtype.kind == "i" and array.size >= len(secret):
            runs = np.lib.stride_tricks.sliding_window_view(array.ravel(), len(secret))
            assert not (runs == secret).all(1).any(), name
