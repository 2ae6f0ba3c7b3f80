"""Our training's defaults are not someone else's: the model, its data or a flag decides."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import VerificationError, export, verify
from highwaynet.inputs import InputError
from tests.support import zoo
from tests.support.processes import highway, serving
from tests.support.samples import as_csv


def random():
    """A new generator each time, so that no test depends on which ran before it."""
    return np.random.default_rng(0)


def save_images(folder, pixels):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [
        folder / f"{len(list(folder.iterdir())) + index:03}.png" for index in range(len(pixels))
    ]
    for path, image in zip(paths, pixels, strict=True):
        Image.fromarray(image.astype(np.uint8)).save(path)
    return paths


def noise(*shape):
    return random().integers(256, size=shape)


def any_size(channels=3, first=()):
    return zoo.seeded(
        lambda: nn.Sequential(
            *first,
            zoo.Apply(lambda x: x / 255),
            nn.Conv2d(channels, zoo.WIDTH, 3),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
            zoo.Layer(),
            nn.Linear(zoo.WIDTH, 2),
        )
    )


def flat(values, classes=2):
    return zoo.seeded(
        lambda: nn.Sequential(
            nn.Linear(values, zoo.WIDTH), zoo.Layer(), nn.Linear(zoo.WIDTH, classes)
        )
    )


def as_file(module, shape, folder):
    """A file exports more quickly than a module."""
    return zoo.save_with_old_exporter(module, shape, folder / "m.onnx")


def check_logits(path, instances, module, rows):
    expected = module(torch.tensor(rows, dtype=torch.float32)).detach()
    np.testing.assert_allclose(load(path).predict(instances).logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_images_of_one_size_keep_it(tmp_path):
    module, pixels = any_size(), noise(3, 70, 90, 3)
    paths = save_images(tmp_path / "photos", pixels)
    path = export(module, out=tmp_path / "m", data=tmp_path / "photos").path
    check_logits(path, paths, module, pixels.transpose(0, 3, 1, 2))


@pytest.mark.slow
def test_images_of_several_sizes_need_a_flag_which_the_bundle_remembers(tmp_path):
    module, options = any_size(), {"out": tmp_path / "m", "data": tmp_path / "photos"}
    save_images(tmp_path / "photos", [*noise(3, 20, 30, 3), *noise(1, 24, 24, 3)])
    with pytest.raises(InputError, match=r"30x20 and 24x24.*--image-size.*--shape"):
        export(module, **options)
    path = export(module, image_size=15, **options).path
    assert load(path).input_shapes == {"input": (3, 10, 15)}
    path = export(module, shape="3x16x16", promote=True, **options).path
    assert load(path).input_shapes == {"input": (3, 16, 16)}
    assert verify(tmp_path / "m", source=module, data=tmp_path / "photos").faults() == []


@pytest.mark.slow
def test_the_model_decides_on_channels(tmp_path):
    grey = noise(3, 8, 8)
    paths = save_images(tmp_path / "grey", grey)
    path = export(any_size(), out=tmp_path / "m", data=tmp_path / "grey").path
    check_logits(path, paths, any_size(), np.stack([grey] * 3, 1))

    colour = noise(3, 8, 9, 3)
    paths = save_images(tmp_path / "colour", colour)
    module = any_size(first=[zoo.Apply(lambda x: x.permute(0, 3, 1, 2))])
    file = as_file(module, (8, 9, 3), tmp_path)
    path = export(file, out=tmp_path / "last", data=tmp_path / "colour").path
    check_logits(path, paths, module, colour)


def test_a_file_that_takes_a_colour_image_as_one_vector_needs_its_order(tmp_path):
    module, pixels = flat(48), noise(3, 4, 4, 3)
    paths = save_images(tmp_path / "photos", pixels)
    file = as_file(module, (48,), tmp_path)
    with pytest.raises(InputError, match=r"--shape 3x4x4.*--shape 4x4x3"):
        export(file, out=tmp_path / "m", data=tmp_path / "photos")
    path = export(file, out=tmp_path / "m", data=tmp_path / "photos", shape="4x4x3").path
    check_logits(path, paths, module, pixels.reshape(3, -1))


def test_transparent_images_are_refused(tmp_path):
    save_images(tmp_path / "photos", noise(2, 8, 8, 4))
    with pytest.raises(InputError, match="partly transparent"):
        export(any_size(), out=tmp_path / "m", data=tmp_path / "photos")


def trained(module, rows, classes):
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        logits = module(torch.tensor(rows, dtype=torch.float32))
        nn.functional.cross_entropy(logits, torch.tensor(classes)).backward()
        optimiser.step()
    return module


def test_labelled_images_show_that_a_model_was_trained_on_other_pixels(tmp_path):
    classes = np.arange(60) % 2
    pixels = noise(60, 4, 4) // 4 + 150 * classes[:, None, None]
    for label, name in enumerate(["dark", "light"]):
        save_images(tmp_path / "photos" / name, pixels[classes == label])
    module = trained(flat(16), pixels.reshape(60, -1) / 255, classes)
    with pytest.raises(
        InputError, match=r"trained on pixels from 0 to 1.*scale them inside the model"
    ):
        export(module, out=tmp_path / "m", data=tmp_path / "photos")
    scaled = nn.Sequential(zoo.Apply(lambda x: x / 255), module)
    file = as_file(scaled, (16,), tmp_path)
    result = export(file, out=tmp_path / "m", data=tmp_path / "photos", labels=["dark", "light"])
    assert result.accuracy.value == 1


def test_labelled_images_show_that_a_models_channels_come_last(tmp_path):
    classes = np.arange(60) % 2
    pixels = noise(60, 4, 4, 3)
    pixels[:, 1, :2, 1:] = 255 * classes[:, None, None]
    for label in (0, 1):
        save_images(tmp_path / "photos" / str(label), pixels[classes == label])
    module = trained(
        nn.Sequential(zoo.Apply(lambda x: x.flatten(1) / 128 - 1), flat(48)), pixels, classes
    )
    with pytest.raises(InputError, match=r"channels last.*pass --shape 4x4x3"):
        export(module, out=tmp_path / "m", data=tmp_path / "photos")
    result = export(module, out=tmp_path / "m", data=tmp_path / "photos", shape="4x4x3")
    assert result.accuracy.value == 1


@pytest.mark.parametrize(
    ("folders", "classes", "is_clear"),
    [
        (["1", "2", "3"], 3, False),
        (["0", "1", "other"], 3, False),
        (["0", "2"], 11, False),
        (["0", "1", "2"], 3, True),
        ([f"{number:02}" for number in range(11)], 11, True),
        (["cat", "dog"], 2, True),
    ],
)
def test_numbered_class_folders_need_labels_unless_each_can_only_be_its_index(
    folders, classes, is_clear, tmp_path
):
    for name in folders:
        save_images(tmp_path / "photos" / name, noise(1, 4, 4))
    file = as_file(flat(16, classes), (16,), tmp_path)
    options = {"out": tmp_path / "m", "data": tmp_path / "photos"}
    if is_clear:
        assert load(export(file, **options).path).labels == tuple(map(str, range(classes)))
        return
    with pytest.raises(InputError, match="--labels"):
        export(file, **options)
    labels = [*folders, *"abcdefghi"][:classes]
    assert load(export(file, labels=labels, **options).path).labels == tuple(labels)


def labelled_file(path, rows, labels):
    if path.suffix == ".npz":
        np.savez(path, x=rows, y=labels)
        return {"data": path}
    cells = [[*row, label] for row, label in zip(rows.tolist(), labels, strict=True)]
    path.write_text(as_csv(cells, ["a", "b", "kind"]))
    return {"data": path, "label": "kind"}


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """A trained model of three classes as a file, its rows, and each one's class."""
    classes = np.arange(60) % 3
    rows = random().normal(0, 0.1, (60, 2)) + np.array([[0, 2], [2, 0], [-2, -2]])[classes]
    module = trained(flat(2, 3), rows, classes)
    return as_file(module, (2,), tmp_path_factory.mktemp("clusters")), rows, classes


@pytest.mark.parametrize("name", ["rows.npz", "rows.csv"])
@pytest.mark.parametrize(
    ("numbers", "present"),
    [([1, 2, 3], 3), ([1, 2, 3], 2), ([-1, 0, 1], 3), ([10, 20, 30], 3)],
    ids=["from 1", "from 1, without the last", "from -1", "codes"],
)
def test_numbered_labels_that_are_not_indices_need_labels(
    numbers, present, name, clusters, tmp_path
):
    file, rows, classes = clusters
    kept = classes < present
    labels = np.array(numbers)[classes[kept]]
    options = {"out": tmp_path / "m", **labelled_file(tmp_path / name, rows[kept], labels)}
    with pytest.raises(InputError, match=f'numbered "{numbers[0]}", "{numbers[1]}".*--labels'):
        export(file, **options)
    result = export(file, labels=list(map(str, numbers)), **options)
    assert result.accuracy.value == 1


def test_the_test_rows_are_held_to_the_same_order(clusters, tmp_path):
    file, rows, classes = clusters
    with pytest.raises(InputError, match="--labels"):
        export(file, out=tmp_path / "m", data=rows, test={"x": rows, "y": classes + 1})


def test_the_model_shows_that_labels_without_a_0_are_its_indices(clusters, tmp_path):
    file, rows, classes = clusters
    data = {"x": rows[classes > 0], "y": classes[classes > 0]}
    assert export(file, out=tmp_path / "m", data=data).accuracy.value == 1


@pytest.mark.slow
def test_an_empty_cell_is_refused_unless_the_export_was_asked_to_impute(tmp_path):
    module = flat(2)
    file = as_file(module, (2,), tmp_path)
    (tmp_path / "rows.csv").write_text(as_csv([[1, 5], [2, 6], [9, 7]], ["age", "pay"]))
    (tmp_path / "new.csv").write_text("age,pay\n3,4\nNA,4\n")
    options = {"out": tmp_path / "m", "data": tmp_path / "rows.csv"}
    export(file, **options)
    run = highway("predict", tmp_path / "m", tmp_path / "new.csv")
    assert 'line 3: "age" is empty' in run.stderr
    with serving(tmp_path / "m") as server:
        reply = server.predict([{"age": 3, "pay": 4}, {"age": 3, "pay": None}])
    assert reply.status_code == 400
    assert "--impute" in reply.text
    path = export(file, impute=True, **options).path
    check_logits(path, [{"age": None, "pay": 4}], module, [[2, 4]])


class Hashed(nn.Module):
    """Its first column is an id of any size."""

    def __init__(self, other_columns):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.rest = nn.Embedding(97, 3), flat(3 + other_columns)

    def forward(self, x):
        return self.rest(torch.cat([self.embed(x[:, 0].long() % 97), (x[:, 1:] % 5).float()], 1))


LONG_IDS = random().integers(10**9, 10**15, (12, 2))


@pytest.mark.parametrize("data", ["ids.csv", "floats.npz"])
@pytest.mark.slow
def test_long_ids_keep_their_digits_in_any_file(data, tmp_path):
    module = Hashed(1)
    (tmp_path / "ids.csv").write_text(as_csv(LONG_IDS.tolist(), ["user", "item"]))
    np.savez(tmp_path / "floats.npz", x=LONG_IDS.astype(np.float64))
    path = export(module, out=tmp_path / "m", data=tmp_path / data).path
    expected = module(torch.tensor(LONG_IDS)).softmax(1).detach()
    np.testing.assert_allclose(
        load(path).predict(LONG_IDS.tolist()).probabilities, expected, atol=1e-6
    )
    written = highway("predict", path, tmp_path / data).stdout.splitlines()[1:]
    np.testing.assert_allclose(np.loadtxt(written, delimiter=",")[:, 1:-1], expected, atol=1e-6)
    with pytest.raises(InputError, match=r"above 2\^53 only as an integer"):
        load(path).predict(np.array([[2.0**60, 1]]))


def test_long_ids_beside_fractions_are_refused_at_export_and_in_a_request(tmp_path):
    rows = np.c_[LONG_IDS[:, 0], random().random(12)]
    with pytest.raises(InputError, match="which float32 would round"):
        export(Hashed(1), out=tmp_path / "m", data=rows)
    rows[:, 0] %= 1000
    model = load(export(Hashed(1), out=tmp_path / "m", data=rows).path)
    with pytest.raises(InputError, match="to 16777215"):
        model.predict([[2**24 + 1, 0.5]])


def test_a_large_measurement_is_no_id(tmp_path):
    module = nn.Sequential(zoo.Apply(lambda x: x / 1e14), flat(2))
    (tmp_path / "rows.csv").write_text(as_csv(LONG_IDS.tolist(), ["revenue", "assets"]))
    path = export(module, out=tmp_path / "m", data=tmp_path / "rows.csv").path
    check_logits(path, [{"assets": 3e14 + 1, "revenue": 2e14 + 1}], module, [[2e14, 3e14]])


@pytest.mark.slow
def test_a_float64_model_ships_unless_float32_loses_its_whole_numbers(tmp_path):
    places = 51.5 + random().normal(0, 0.01, (12, 2))
    module = nn.Sequential(zoo.Apply(lambda x: (x - 51.5) * 100), flat(2)).double()
    assert export(module, out=tmp_path / "m", data=places).report.answers.passed

    times = 1.7e9 + random().integers(3600, size=(12, 2))
    module = nn.Sequential(zoo.Apply(lambda x: (x - 1.7e9) / 1000), flat(2))
    check_logits(export(module, out=tmp_path / "m", data=times).path, times, module, times)
    with pytest.raises(
        VerificationError, match="whole numbers that the bundle's float32 input rounds"
    ):
        export(module.double(), out=tmp_path / "m", data=times)


def test_a_convolutional_model_of_grey_images_ships(tmp_path):
    stem = [nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten()]
    module = zoo.seeded(lambda: nn.Sequential(zoo.Apply(lambda x: x / 255), *stem, flat(50)))
    pixels = noise(5, 12, 12)
    paths = save_images(tmp_path / "photos", pixels)
    path = export(module, out=tmp_path / "m", data=tmp_path / "photos").path
    check_logits(path, paths, module, pixels[:, None])


def test_a_bundle_that_knows_its_background_verifies_on_transparent_images(digits, tmp_path):
    save_images(tmp_path / "photos", noise(2, 8, 8, 4))
    assert verify(digits.path, data=tmp_path / "photos").faults() == []
