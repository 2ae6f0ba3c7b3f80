"""`highway predict`."""

import csv
import io
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from highwaynet.bundle import load
from highwaynet.cli.app import app
from highwaynet.inputs import InputError
from tests.conftest import FIXTURES, LABELS
from tests.support import samples, zoo
from tests.support.processes import HIGHWAY, WITHOUT_TRAIN_EXTRA, environment, eventually, highway

IDS = [
    "007",
    "1e5",
    " padded ",
    "-12",
    "+44 20 7946",
    "",
    'a "b",\r\nc',
    "a\rb",
    "é😀",
    "12345678901234567890",
]


def predict(*arguments):
    """Runs the command in this process, so that an InputError is raised as it is."""
    return CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)


def write_table(path, count):
    rows = [
        [*row[:3], IDS[index % len(IDS)], row[4]]
        for index, row in enumerate(samples.table(count, seed=1))
    ]
    path.write_text(samples.as_csv(rows, quoting=csv.QUOTE_ALL), newline="")
    return [dict(zip(samples.HEADER, row, strict=True)) for row in rows]


def test_csv_has_every_number_and_labels_stay_text(net, tmp_path):
    rows = zoo.rows_for((2, 3), 1500) * 10
    np.savez(tmp_path / "d.npz", x=rows)
    result = highway(
        "predict", net.path, tmp_path / "d.npz", "--gates", "full", command=WITHOUT_TRAIN_EXTRA
    )
    header, *records = csv.reader(io.StringIO(result.stdout))
    probabilities, gates = net.expected(rows)
    assert header[:5] == ["label", "p_=cat", "p_-1", "p_<b>é</b>", "gate_mean_0"]
    assert [record[0] for record in records] == [
        ["'=cat", "-1", "<b>é</b>"][n] for n in probabilities.argmax(1)
    ]
    assert "'=cat" in {record[0] for record in records}
    confidence = probabilities.max(1, keepdims=True)
    expected = np.hstack([probabilities, gates.mean(2), gates.reshape(len(rows), -1), confidence])
    np.testing.assert_allclose(
        np.array([record[1:] for record in records], float), expected, atol=2e-5
    )


def test_kept_columns_are_unchanged_in_both_formats(kinds, tmp_path):
    records = write_table(tmp_path / "t.csv", 2500)
    expected = load(kinds).predict(records)
    options = ["--keep", "note", "--keep", "kind", "--unusual"]
    runs = {
        suffix: predict(kinds, tmp_path / "t.csv", "--out", tmp_path / f"out.{suffix}", *options)
        for suffix in ("csv", "parquet")
    }
    assert all(run.stdout == "" and "Wrote 2,500 rows" in run.stderr for run in runs.values())

    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    for name in ("note", "kind"):
        assert table[name] == [record[name] for record in records]
    assert (table["label"], table["unusual"]) == (expected.labels, expected.unusual.tolist())
    np.testing.assert_allclose(table["p_007"], expected.probabilities[:, 0], atol=1e-6)

    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        written = list(csv.DictReader(file))
    assert list(written[0]) == list(table) and [row["note"] for row in written] == table["note"]
    assert [row["kind"] for row in written] == [
        kind.replace("=heavy", "'=heavy") for kind in table["kind"]
    ]
    assert "could run as a formula" in runs["csv"].stderr


@pytest.mark.parametrize(("top_k", "ranks"), [(2, 2), (9, 3)])
def test_top_k_replaces_the_probabilities(top_k, ranks, net, tmp_path):
    rows = zoo.rows_for((2, 3), 50) * 10
    np.savez(tmp_path / "d.npz", x=rows)
    predict(net.path, tmp_path / "d.npz", "--top-k", top_k, "--out", tmp_path / "o.parquet")
    table = pq.read_table(tmp_path / "o.parquet").to_pydict()
    written = predict(net.path, tmp_path / "d.npz", "--top-k", top_k).stdout
    records = list(csv.DictReader(io.StringIO(written)))
    probabilities, _ = net.expected(rows)
    names = ["label"]
    for rank in range(ranks):
        label = f"top_{rank + 1}_label"
        probability = f"top_{rank + 1}_probability"
        names += [label, probability]
        labels = [LABELS[index] for index in np.argsort(-probabilities)[:, rank]]
        assert table[label] == labels
        assert [record[label] for record in records] == [
            each.replace("=cat", "'=cat") for each in labels
        ]
        expected = -np.sort(-probabilities)[:, rank]
        np.testing.assert_allclose(table[probability], expected, atol=2e-5)
        assert [np.float32(record[probability]) for record in records] == table[probability]
    assert list(table) == list(records[0]) == [*names, "confidence"]
    assert table["confidence"] == table["top_1_probability"]


def test_confidence_and_error_follow_the_columns_of_earlier_releases(kinds, tmp_path):
    header = [name.replace("note", "Confidence") for name in samples.HEADER]
    (tmp_path / "t.csv").write_text(samples.as_csv(samples.table(3), header))
    options = ["--keep", "Confidence", "--gates", "mean", "--unusual", "--on-error", "keep"]
    names = predict(kinds, tmp_path / "t.csv", *options).stdout.splitlines()[0].split(",")
    assert names[:3] == ["input_Confidence", "label", "p_007"]
    assert names[-4:] == ["gate_mean_0", "unusual", "confidence", "error"]


def test_each_formula_is_escaped_and_no_number_is(net, tmp_path):
    formulas = ["=1", "+A1", "-2+3", "-A1", "-E1", "@name", " =1", "\t1", "\n=1", "\uff1d1"]
    plain = ["-12", "+1.5", "-1,5", "-1e-05", "-.5", "-5%", "-", "a=b", "2-1"]
    cells = formulas + plain
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), len(cells)), **{"+B2": cells})
    result = predict(net.path, tmp_path / "d.npz", "--keep", "+B2", "--out", tmp_path / "o.csv")
    with (tmp_path / "o.csv").open(newline="", encoding="utf-8") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'" + cell for cell in ["+B2", *formulas]] + plain
    assert "11 kept cells" in result.stderr


def test_an_arrays_ids_keep_their_type_and_a_clashing_name_is_prefixed(net, tmp_path):
    rows, ids = zoo.rows_for((2, 3), 1100), 2**62 + np.arange(1100)
    np.savez_compressed(tmp_path / "d.npz", x=rows, id=ids, label=ids % 2 == 0)
    kept = ["--keep", "id", "--keep", "label"]
    predict(net.path, tmp_path / "d.npz", *kept, "--out", tmp_path / "o.parquet")
    table = pq.read_table(tmp_path / "o.parquet").to_pydict()
    assert (table["id"], table["input_label"]) == (ids.tolist(), (ids % 2 == 0).tolist())
    assert table["label"] == [LABELS[index] for index in net.expected(rows)[0].argmax(1)]


def test_an_image_or_a_folder_is_named_in_a_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.write_pictures(tmp_path / "d", count=2)
    for data, count in (("d", 4), ("d/tall", 2), ("d/flat/01.png", 1)):
        result = predict(FIXTURES / "format-1-conv/bundle", data)
        records = list(csv.DictReader(io.StringIO(result.stdout)))
        assert len(records) == count
        assert all(record["file"].split("/")[1] == record["label"] for record in records)


def test_warnings_are_about_the_whole_file(kinds, tmp_path):
    rows = samples.table(2500, seed=1)
    for row in rows[1200:]:
        row[:2] = str(float(row[0]) * 1000), "green"
    (tmp_path / "t.csv").write_text(samples.as_csv(rows))
    lines = predict(kinds, tmp_path / "t.csv").stderr.splitlines()
    warnings = [line for line in lines if "Warning" in line]
    [unseen] = [line for line in warnings if "green" in line]
    assert "line 1202" in unseen and "1,299" in unseen.replace("1299", "1,299")
    assert "are unusual for this model" in warnings[-1]


def test_a_private_file_stays_private(net, tmp_path):
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), 3))
    (out := tmp_path / "out.csv").touch(0o600)
    predict(net.path, tmp_path / "d.npz", "--out", out)
    assert (len(out.read_text().splitlines()), out.stat().st_mode & 0o777) == (4, 0o600)


@pytest.mark.parametrize("target_exists", [True, False])
def test_a_link_is_written_through(target_exists, net, tmp_path):
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), 3))
    target = tmp_path / "elsewhere/target.csv"
    if target_exists:
        target.parent.mkdir()
        target.touch(0o600)
    link = tmp_path / "link.csv"
    link.symlink_to("elsewhere/target.csv")
    predict(net.path, tmp_path / "d.npz", "--out", link)
    assert link.is_symlink()
    assert len(target.read_text().splitlines()) == 4
    assert not target_exists or target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_gets_every_row_or_none(net, tmp_path):
    rows = zoo.rows_for((6,), 3000)
    np.savez(tmp_path / "good.npz", x=rows)
    rows[2900] = zoo.OVERFLOWING
    np.savez(tmp_path / "bad.npz", x=rows)
    pipe = tmp_path / "pipe.parquet"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        predict(net.path, tmp_path / "good.npz", "--out", pipe)
        assert len(pq.read_table(io.BytesIO(received.result()))) == 3000
        received = pool.submit(pipe.read_bytes)
        with pytest.raises(InputError, match="overflows"):
            predict(net.path, tmp_path / "bad.npz", "--out", pipe)
        assert received.result() == b""
    assert pipe.is_fifo()


def test_standard_output_by_its_name_is_appended_to(net, tmp_path):
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), 3))
    log = tmp_path / "log"
    log.write_text("earlier\n")
    command = [*HIGHWAY, "predict", net.path, tmp_path / "d.npz", "--out", "/dev/stdout"]
    with log.open("a") as file:
        subprocess.run(command, env=environment(), stdout=file, check=True)
    earlier, header, *rows = log.read_text().splitlines()
    assert (earlier, header[:6], len(rows)) == ("earlier", "label,", 3)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_late_error_leaves_the_old_file(suffix, net, tmp_path):
    rows = zoo.rows_for((6,), 3000)
    rows[2900] = zoo.OVERFLOWING
    np.savez(tmp_path / "d.npz", x=rows)
    (out := tmp_path / f"out.{suffix}").write_text("old")
    with pytest.raises(InputError, match=r"d.npz: x\[2900\] overflows"):
        predict(net.path, tmp_path / "d.npz", "--out", out)
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


@pytest.mark.parametrize(
    "stop", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM]
)
def test_a_signal_leaves_nothing(stop, net, tmp_path):
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros((2_000_000, 6), np.float32))
    (out := tmp_path / "out").mkdir()
    command = [*HIGHWAY, "predict", net.path, tmp_path / "d.npz", "--out", out / "o.csv"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as process:
        eventually(lambda: any(path.is_file() and path.stat().st_size for path in out.rglob("*")))
        process.send_signal(stop)
    assert process.returncode != 0 and list(out.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "t.csv"], "would replace the data"),
        (["--out", "o.xlsx"], ".csv or .parquet"),
        (["--keep", "notes"], 'did you mean "note"'),
    ],
)
def test_a_mistake_is_refused_before_any_work(options, message, kinds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "t.csv", 3)
    with pytest.raises(InputError, match=message):
        predict(kinds, "t.csv", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_parquet_without_its_extra_is_refused_before_any_work(kinds, tmp_path):
    write_table(tmp_path / "t.csv", 3)
    arguments = ["predict", kinds, "t.csv", "--out", "o.parquet"]
    result = highway(*arguments, cwd=tmp_path, command=WITHOUT_TRAIN_EXTRA)
    assert (result.returncode, result.stdout) == (2, "")
    assert "the `parquet` extra" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
