"""Someone else's model knows a table's columns by name, in whatever form it takes a row."""

import numpy as np
import pandas
import polars
import pytest
import torch
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests.support import zoo
from tests.support.processes import highway, serving
from tests.support.samples import as_csv

HEADER = ["user", "shop", "visits"]
ROWS = [[10**15 + 7 * row, min(row, 4), row] for row in range(12)]
PAST_FLOAT64 = 2**60 + 1


class Shopper(nn.Module):
    """It hashes a user's id, embeds a shop's, and counts visits."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.users = nn.Embedding(97, 3)
        self.shops = nn.Embedding(5, 3)
        self.rest = nn.Sequential(nn.Linear(7, zoo.WIDTH), zoo.Layer(), nn.Linear(zoo.WIDTH, 2))

    def forward(self, x):
        features = [self.users(x[:, 0] % 97), self.shops(x[:, 1]), x[:, 2:] / 10]
        return self.rest(torch.cat(features, 1))


def check(probabilities, rows):
    expected = Shopper()(torch.tensor(rows)).softmax(1).detach()
    np.testing.assert_allclose(probabilities, expected, atol=1e-6)


def record(row):
    """The columns are in the reverse of the export's order."""
    return dict(zip(HEADER[::-1], row[::-1], strict=True))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("shoppers") / "rows.csv"
    path.write_text(as_csv(ROWS, HEADER))
    return path


@pytest.fixture(scope="module")
def bundle(table):
    return export(Shopper(), out=table.parent / "m", data=table, examples=2, impute=True).path


def test_a_files_columns_are_matched_by_name(bundle, tmp_path):
    (tmp_path / "turned.csv").write_text(as_csv([row[::-1] for row in ROWS], HEADER[::-1]))
    written = highway("predict", bundle, tmp_path / "turned.csv").stdout.splitlines()[1:]
    check(np.loadtxt(written, delimiter=",")[:, 1:-1], ROWS)


@pytest.mark.parametrize("make", [list, pandas.DataFrame, polars.DataFrame])
def test_records_and_frames_are_matched_by_name_with_every_digit(bundle, make):
    rows = [[PAST_FLOAT64, 1, 3], [PAST_FLOAT64 + 1, 2, 0]]
    check(load(bundle).predict(make(list(map(record, rows)))).probabilities, rows)


@pytest.mark.parametrize("make", [list, np.array, torch.tensor, lambda rows: {"x": rows}])
def test_arrays_are_taken_in_the_exports_order(bundle, make):
    rows = [[PAST_FLOAT64, 1, 3], ROWS[0]]
    check(load(bundle).predict(make(rows)).probabilities, rows)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"visits": 1.5}, '"visits" is 1.5, which is not a whole number'),
        ({"user": 2.0**60}, r'"user" is .*above 2\^53'),
        ({"user": 2**63}, '"user" is 9223372036854775808, which is not an int64'),
        ({"shop": 5}, '"shop" is 5; it takes whole ids from 0 to 4'),
    ],
)
def test_a_cell_that_the_model_cannot_take_is_named(bundle, cells, message):
    with pytest.raises(InputError, match=rf"instances\[1\]: {message}"):
        load(bundle).predict([record(ROWS[0]), record(ROWS[0]) | cells])


@pytest.mark.parametrize(("dtype", "bits"), [(np.float16, 11), (np.float32, 24), (np.float64, 53)])
def test_a_float_is_an_id_only_where_it_cannot_have_been_rounded(bundle, dtype, bits):
    exact = [[2**bits - 1, 1, 3]]
    check(load(bundle).predict(np.array(exact, dtype)).probabilities, exact)
    with pytest.raises(InputError, match=rf"above 2\^{bits} only as an integer"):
        load(bundle).predict(np.array([[2**bits + 1, 1, 3]], dtype))


def test_an_empty_cell_is_imputed_with_an_integer(bundle):
    served = load(bundle).predict([{"user": PAST_FLOAT64, "shop": None, "visits": None}])
    check(served.probabilities, [[PAST_FLOAT64, 4, 5]])


@pytest.mark.slow
def test_a_server_takes_every_form_of_row(bundle, table):
    row = [PAST_FLOAT64, 1, 3]
    forms = [record(row), row, {"x": row}, record(list(map(str, row)))]
    with serving(bundle) as server:
        predictions = server.predict(forms).json()["predictions"]
        check([each["probabilities"] for each in predictions], [row] * len(forms))

        columns = {name: [cell] for name, cell in record(row).items()}
        outputs = server.post("/predict", json={"inputs": columns}).json()["outputs"]
        check(outputs["probabilities"], [row])

        examples = [
            each["instance"] for each in server.get("/v1/models/m/examples").json()["examples"]
        ]
        assert all([example[name] for name in HEADER] in ROWS for example in examples)
        assert server.predict(examples).status_code == 200

        for flags in ([], ["--data", table], ["--data", table, "--protocol", "v2-binary"]):
            run = highway(
                "load", server.url, "--duration", 0.2, "--warmup", 0, "--check", bundle, *flags
            )
            assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.slow
def test_the_bundle_verifies_against_its_source(bundle, table):
    assert verify(bundle, source=Shopper(), data=table).faults() == []


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.bool])
@pytest.mark.slow
def test_a_file_of_any_other_integer_type_knows_its_columns(dtype, tmp_path):
    layers = [
        zoo.Apply(lambda x: x.float()),
        nn.Linear(2, zoo.WIDTH),
        zoo.Layer(),
        nn.Linear(zoo.WIDTH, 2),
    ]
    module = nn.Sequential(*layers)
    file = zoo.save_with_old_exporter(module, (2,), tmp_path / "m.onnx", dtype=dtype)
    (tmp_path / "rows.csv").write_text(as_csv([[0, 1], [1, 0], [1, 1]], ["a", "b"]))
    path = export(file, out=tmp_path / "m", data=tmp_path / "rows.csv").path
    row = torch.tensor([0, 1], dtype=dtype)
    with serving(path) as server:
        predictions = server.predict([{"b": 1, "a": 0}, row.tolist()]).json()["predictions"]
    expected = module(row.expand(2, -1)).softmax(1).detach()
    np.testing.assert_allclose([each["probabilities"] for each in predictions], expected, atol=1e-6)


class Grid(nn.Module):
    """It takes a row of four cells as 2x2, and embeds the third."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 2)
        self.rest = nn.Sequential(nn.Linear(5, zoo.WIDTH), zoo.Layer(), nn.Linear(zoo.WIDTH, 2))

    def forward(self, x):
        return self.rest(
            torch.cat([x[:, 0] / 2, self.embed(x[:, 1, 0].long()), x[:, 1, 1:] / 2], 1)
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.slow
def test_a_file_that_takes_a_row_with_more_axes_knows_its_columns(dtype, tmp_path):
    module = zoo.seeded(Grid)
    file = zoo.save_with_old_exporter(module, (2, 2), tmp_path / "m.onnx", dtype=dtype)
    table = tmp_path / "rows.csv"
    table.write_text(
        as_csv([[row, 9 - row, min(row, 4), row % 3] for row in range(9)], list("abcd"))
    )
    path = export(file, out=tmp_path / "m", data=table, examples=1, impute=True).path
    forms = [
        {"d": 2, "c": 4, "b": 7, "a": 1},
        {"d": 2, "c": None, "b": 7, "a": 1},
        [1, 7, 4, 2],
        [[1, 7], [4, 2]],
    ]
    with serving(path) as server:
        predictions = server.predict(forms).json()["predictions"]
        refusal = server.predict([forms[0], forms[0] | {"c": 5}]).json()["error"]
        for flags in ([], ["--data", table, "--protocol", "v2"]):
            run = highway(
                "load", server.url, "--duration", 0.2, "--warmup", 0, "--check", path, *flags
            )
            assert run.returncode == 0, run.stdout + run.stderr
    expected = module(torch.tensor([forms[-1]] * len(forms), dtype=dtype)).softmax(1).detach()
    np.testing.assert_allclose([each["probabilities"] for each in predictions], expected, atol=1e-6)
    assert refusal == 'instances[1]: "c" is 5; it takes whole ids from 0 to 4'


def test_a_module_that_takes_a_row_as_one_channel_knows_its_columns(table, tmp_path):
    layers = [zoo.Apply(lambda x: x / 1e15), nn.Conv1d(1, zoo.WIDTH, 3), nn.Flatten(), zoo.Layer()]
    module = nn.Sequential(*layers, nn.Linear(zoo.WIDTH, 2))
    model = load(export(module, out=tmp_path / "m", data=table).path)
    expected = module(torch.tensor(ROWS, dtype=torch.float32)[:, None]).detach()
    np.testing.assert_allclose(
        model.predict(pandas.DataFrame(map(record, ROWS))).logits, expected, atol=1e-5
    )
