"""Every command reads the files that people bring, and reads them alike."""

import gzip
import json
import os
import pty
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from safetensors.numpy import load_file
from typer.testing import CliRunner

from highwaynet.bundle import load
from highwaynet.cli.app import app
from highwaynet.core.options import flag_name
from highwaynet.export import export, verify
from highwaynet.inputs.read_options import ReadOptions
from highwaynet.model import train
from tests.support import samples
from tests.support.dialects import DIALECTS, delimited, save, workbook
from tests.support.processes import HIGHWAY, WITHOUT_TRAIN_EXTRA, environment, highway

ROWS = [
    [float(weight), colour, float(price) if price else None, kind.lstrip("=")]
    for weight, colour, price, _, kind in samples.table(60)
]
TABLE = [["weight", "<b>colour</b>", "price", "kind"], *ROWS]
TINY = {"depth": 2, "width": 8, "epochs": 2}


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def results(bundle, data, *flags, label=("--label", "kind")):
    """Returns the weights that `train` learns, what `predict` writes and what `evaluate` finds."""
    out = data.with_name("m.safetensors")
    sizes = [f"--{name}={value}" for name, value in TINY.items()]
    run("train", data, *label, *flags, "--out", out, *sizes)
    weights = {name: array.tolist() for name, array in load_file(out).items()}
    measured = json.loads(run("evaluate", bundle, data, *flags, "--json"))
    return weights, run("predict", bundle, data, *flags), measured["rows"], measured["log_loss"]


@pytest.fixture(scope="module")
def clean(kinds, tmp_path_factory):
    return results(kinds, save(tmp_path_factory.mktemp("clean"), "t.csv", delimited(TABLE)))


# One of each format. The reader's own tests have every dialect.
@pytest.mark.parametrize("name", ["semicolons.csv", "inset.xlsx", "columns.parquet"])
def test_a_dialect_gives_the_same_model_predictions_and_accuracy(name, kinds, clean, tmp_path):
    assert results(kinds, save(tmp_path, name, DIALECTS[name](TABLE))) == clean


def test_so_does_a_table_with_no_header_and_a_total(kinds, clean, tmp_path):
    weights, _, prices, _ = zip(*ROWS, strict=True)
    rows = [*ROWS, [round(sum(weights), 2), None, round(sum(filter(None, prices)), 2), "Total"]]
    data = save(tmp_path, "t.csv", delimited(rows, delimiter="|"))
    assert results(kinds, data, "--no-header", "--delimiter=bar", label=()) == clean


def test_every_command_that_reads_data_has_the_same_reading_flags():
    shared = {flag_name(option.name) for option in ReadOptions.options()}
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for each in command.params for flag in each.opts}
        if flags & {"data", "--data"} or name == "predict":
            assert flags >= shared, name


def test_export_and_verify_apply_each_flag_to_the_file_that_it_suits(tmp_path):
    table = save(tmp_path, "t.csv", delimited(TABLE))
    checkpoint = train(table, label="kind", out=tmp_path / "m.safetensors", **TINY).path
    data = save(tmp_path, "d.csv", DIALECTS["semicolons.csv"](TABLE).decode().encode("cp1252"))
    test = save(tmp_path, "t.xlsx", workbook(Notes=[["none"]], Test=TABLE[:31]))
    flags = {"data": data, "encoding": "cp1252", "decimal": "comma"}
    exported = export(checkpoint, out=tmp_path / "m", test=test, sheet="Test", **flags)
    assert exported.accuracy.rows == 30
    assert verify(exported.path, source=checkpoint, **flags).passed


def test_a_model_of_a_table_of_pixels_takes_the_table_and_the_images(tmp_path):
    pictures = {
        (kind, seed): samples.picture(kind, seed) for kind in ("flat", "tall") for seed in range(10)
    }
    rows = [[kind, *np.ravel(picture)] for (kind, _), picture in pictures.items()]
    data = save(tmp_path, "t.csv", delimited([["kind", *range(96)], *rows]))
    trained = train(data, label="kind", shape="8x12", out=tmp_path / "m.safetensors", **TINY)
    bundle = export(trained.path, out=tmp_path / "m").path
    written = [line.split(",")[1:-1] for line in run("predict", bundle, data).splitlines()[1:]]
    expected = load(bundle).predict(list(pictures.values())).probabilities
    np.testing.assert_allclose(np.float32(written), expected, atol=1e-6)


def gzip_bomb(path):
    path.write_bytes(gzip.compress(b"1,a\n" * 2**22) * 64)  # 1 GiB.


def workbook_bomb(path):
    path.write_bytes(workbook(Sheet=TABLE))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"<si><t>a</t></si>" * 2**21)


def parquet_bomb(path):
    rows = pa.table({"weight": pa.nulls(2**22, pa.int8())})
    with pq.ParquetWriter(path, rows.schema) as writer:
        for _ in range(16):
            writer.write_table(rows)


def false_npz(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**10, 2, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(3000))


PREDICT_UNDER_A_MEMORY_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from highwaynet.cli import main
_, bundle, *files = sys.argv
for file in files:
    sys.argv = ["highway", "predict", bundle, file]
    try:
        main()
    except SystemExit as end:
        print(end.code)
"""


@pytest.mark.slow
def test_a_small_file_that_promises_much_is_refused_under_a_memory_cap(net, tmp_path):
    files = {
        "b.csv.gz": (gzip_bomb, "b.csv.gz unpacks to more than"),
        "b.xlsx": (workbook_bomb, "b.xlsx unpacks to more than 32 MiB"),
        "b.parquet": (parquet_bomb, "b.parquet unpacks to more than"),
        "b.npz": (false_npz, "b.npz: x is damaged"),
    }
    for name, (write, _) in files.items():
        write(tmp_path / name)
    command = [sys.executable, "-c", PREDICT_UNDER_A_MEMORY_CAP]
    result = highway(net.path, *files, cwd=tmp_path, command=command)
    assert result.stdout.split() == ["2"] * len(files), result.stderr
    for _, message in files.values():
        assert message in result.stderr


@pytest.mark.parametrize(("name", "extra"), [("book.xlsx", "xlsx"), ("columns.parquet", "parquet")])
def test_a_missing_library_is_named_by_its_extra(name, extra, kinds, tmp_path):
    data = save(tmp_path, name, DIALECTS[name](TABLE))
    result = highway("predict", kinds, data, command=WITHOUT_TRAIN_EXTRA)
    assert result.returncode == 2
    assert f'-m pip install "highwaynet[{extra}]"' in result.stderr


def test_control_characters_do_not_reach_a_terminal(tmp_path, capsys):
    code = "\x1b]0;x\x07"
    rows = [[n / 2, f"{n % 2}{code}"] for n in range(20)]
    data = save(tmp_path, "t.csv", delimited([[f"a{code}", "kind"], *rows]))
    trained = train(data, label="kind", out=tmp_path / "m.safetensors", progress=True, **TINY)
    bundle = export(trained.path, out=tmp_path / "m").path
    reader, terminal = pty.openpty()
    command = [*HIGHWAY, "predict", bundle, data]
    subprocess.run(command, stdout=terminal, stderr=terminal, env=environment(), check=True)
    for shown in (capsys.readouterr().err, os.read(reader, 2**16).decode()):
        assert "\x1b]" not in shown and "\\u001b]0;x\\u0007" in shown
    os.close(reader)
    os.close(terminal)
    assert f"p_0{code}" in run("predict", bundle, data)  # A pipe gets the labels as they are.
