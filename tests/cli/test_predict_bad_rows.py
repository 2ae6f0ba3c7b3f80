"""`highway predict --on-error`."""

import csv
import io
import json
import pathlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from highwaynet.bundle import data as bundle_data
from highwaynet.inputs import InputError
from highwaynet.inputs.readers.dataset import Examples
from tests.cli.test_predict import predict
from tests.conftest import FIXTURES
from tests.support import samples, zoo
from tests.support.processes import highway

NUMBERS = FIXTURES / "format-3/bundle"
"""It takes the columns a and b."""
TEXTS = FIXTURES / "text-format-2/bundle"
"""It takes the column body."""
IMAGES = FIXTURES / "format-1-conv/bundle"
SEQUENCES = FIXTURES / "sequences-format-2/bundle"
KEEP = ("--on-error", "keep")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    """Files have short names, and a few rows make several chunks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bundle_data, "MAX_CHUNK_ROWS", 4)


def write(name, lines):
    with pathlib.Path(name).open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def kept_table(bundle, data, *options):
    predict(bundle, data, *KEEP, *options, "--out", "out.parquet")
    return pq.read_table("out.parquet")


def check(table, clean, causes, kept=("id",)):
    """Compares the output for some data with that for the same data without its faults."""
    assert table.schema == clean.schema
    assert table.column_names[-1] == "error"
    results = [name for name in table.column_names[:-1] if name not in kept]
    for index, (row, expected) in enumerate(zip(table.to_pylist(), clean.to_pylist(), strict=True)):
        assert expected["error"] is None
        assert [row[name] for name in kept] == [expected[name] for name in kept]
        if index in causes:
            assert re.match(causes[index], row["error"])
            assert [row[name] for name in results] == [None] * len(results)
        else:
            assert row == pytest.approx(expected, abs=1e-6)


def number_lines(count=14):
    return ["id,a,b", *(f"r{index},{index / 10},-0.{index * 7}" for index in range(count))]


def test_each_bad_line_of_a_table_stays_in_its_place():
    lines = ["A title", "", *number_lines()]
    write("t.csv", lines)
    clean = kept_table(NUMBERS, "t.csv", "--keep", "id", "--gates", "full")
    # The first row of all, each row of the second chunk, and the last row.
    faults = {
        0: ("r0,1,two", 't.csv, line 4: "b" is "two", which is not a number'),
        4: ("r4,1e39,x", 't.csv, line 8: "a" is "1e39", which is not a finite float32'),
        5: ("r5,1", "t.csv, line 9 has 2 cells, and the header has 3"),
        6: ("r6,1,2,3", "t.csv, line 10 has 4 cells, and the header has 3"),
        7: ("r7,3.4e38,-3.4e38", "t.csv, line 11 overflows"),
        9: ("r9,3.4e38,-3.4e38", "t.csv, line 13 overflows"),
        11: ("r11,1,5,", "t.csv, line 15 has 4 cells, where 3 are expected"),
        13: ("r13,0.5", "t.csv, line 17 has 2 cells"),
    }
    for index, (line, _) in faults.items():
        lines[3 + index] = line
    write("t.csv", lines)
    table = kept_table(NUMBERS, "t.csv", "--keep", "id", "--gates", "full")
    check(table, clean, {index: cause for index, (_, cause) in faults.items()})


def test_a_line_of_the_wrong_length_keeps_no_cell_of_a_neighbour():
    write("t.csv", ["name,a,id,b", "n0,1,10,2", "n1,1,5,11,2", "n2,12,2", "n3,1,13,2", "n4,1,14,2"])
    table = kept_table(NUMBERS, "t.csv", "--keep", "name", "--keep", "id")
    assert table["name"].to_pylist() == ["n0", "n1", "n2", "n3", "n4"]
    assert table["id"].to_pylist() == ["10", "", "", "13", "14"]


def test_csv_has_empty_cells_and_a_cause_that_is_no_formula():
    write("=t.csv", ["error,a,b", "e1,x,1", "e2,1,1", "e3,1,2"])
    result = predict(NUMBERS, "=t.csv", *KEEP, "--keep", "error", "--gates", "positions")
    header, bad, good, _ = csv.reader(io.StringIO(result.stdout))
    assert (header[0], header[-1]) == ("input_error", "error")
    cause = """'=t.csv, line 2: "a" is "x", which is not a number"""
    assert bad == ["e1", *[""] * (len(header) - 2), cause]
    assert all(good[:-1]) and good[-1] == ""
    assert "Wrote 3 rows to standard output; 1 could not be predicted" in result.stderr
    assert result.exit_code == 0


def test_a_line_of_json_that_is_no_row():
    lines = [json.dumps({"id": index, "body": f"refund {index}"}) for index in range(9)]
    lines[3] = lines[8] = json.dumps({"body": "my parcel"})
    lines[0] = lines[3]
    write("t.jsonl", lines)
    options = ["--keep", "id", "--top-k", "2"]
    clean = kept_table(TEXTS, "t.jsonl", *options)
    lines[0] = "[1, 2]"
    lines[1] = '{"id": 1}'
    lines[3] = "oops"
    lines[5] = '{"id": 5, "body": "half \\ud83d"}'
    lines[6] = '{"id": 6, "body": "a", "body": "b"}'
    lines[8] = '{"body": "cut o'
    write("t.jsonl", lines)
    causes = {index: f"t.jsonl, line {index + 1} cannot be read" for index in (0, 3, 5, 6, 8)}
    causes[1] = 't.jsonl, line 2: "body" is empty'
    check(kept_table(TEXTS, "t.jsonl", *options), clean, causes)


def test_gates_by_position_have_one_schema_when_a_whole_chunk_fails():
    texts = ["where is my parcel", "log in", "refund", "my bill is wrong", "hello there", "bye"]
    pq.write_table(pa.table({"body": texts}), "t.parquet")
    clean = kept_table(TEXTS, "t.parquet", "--gates", "positions")
    pq.write_table(pa.table({"body": ["", " ", None, "", *texts[4:]]}), "t.parquet")
    table = kept_table(TEXTS, "t.parquet", "--gates", "positions")
    assert table.schema == clean.schema
    assert table["tokens"].to_pylist() == [None] * 4 + [["hello", "there"], ["bye"]]
    assert table["gate_positions_0"].is_null().to_pylist() == [True] * 4 + [False] * 2
    assert table["error"][1].as_py().startswith('t.parquet, row 2: "body" has only spaces')


def test_bad_values_in_an_array_count_in_no_warning(net):
    rows = zoo.rows_for((6,), 10)
    np.savez("d.npz", x=rows, id=np.arange(10))
    clean = kept_table(net.path, "d.npz", "--keep", "id")
    rows[1, 4] = np.nan
    rows[6] = zoo.OVERFLOWING
    rows[7, 0] = -np.inf
    # A row needs no label to be predicted.
    np.savez("d.npz", x=rows, id=np.arange(10), y=np.full(10, np.nan))
    result = predict(net.path, "d.npz", *KEEP, "--keep", "id", "--out", "out.parquet")
    causes = {1: r"d.npz: x\[1\]\[4\] is nan", 6: r"d.npz: x\[6\] overflows", 7: r".*\[7\]\[0\]"}
    check(pq.read_table("out.parquet"), clean, causes)
    assert "Warning" not in result.stderr


def test_a_bad_id_or_an_empty_sequence_is_named_by_its_array():
    ids = np.random.default_rng(0).integers(1, 30, (7, 5))
    mask = np.ones_like(ids)
    np.savez("d.npz", input_ids=ids, attention_mask=mask)
    clean = kept_table(SEQUENCES, "d.npz")
    ids[2, 3] = 30
    mask[5] = 0
    training = {"input_ids_train": ids, "attention_mask_train": mask}
    np.savez("d.npz", input_ids_test=ids, attention_mask_test=mask, **training)
    causes = {
        2: r"d.npz: input_ids_test\[2\]\[3\] is 30",
        5: r"d.npz: attention_mask_test\[5\] is all padding",
    }
    check(kept_table(SEQUENCES, "d.npz"), clean, causes, kept=())


def test_a_bad_image_keeps_its_file(tmp_path):
    folder = samples.write_pictures(tmp_path / "d", count=4)
    samples.picture("tall").save(folder / "tall/04.png")
    clean = kept_table(IMAGES, "d")
    (folder / "flat/00.png").write_bytes(b"no image")
    (folder / "tall/01.png").write_bytes(samples.saved(samples.picture("tall"))[:80])
    Image.new("1", (9000, 9000)).save(folder / "tall/02.png")
    (folder / "tall/04.png").unlink()
    (folder / "tall/04.png").symlink_to("gone.png")
    causes = {
        0: "d/flat/00.png is not a PNG",
        5: "d/tall/01.png is a damaged image",
        6: "d/tall/02.png is 9000x9000, over the limit",
        8: "d/tall/04.png cannot be opened",
    }
    check(kept_table(IMAGES, "d"), clean, causes, kept=["file"])

    (folder / "tall/05.heic").write_bytes(b"")
    assert kept_table(IMAGES, "d")["error"][9].as_py().startswith("d/tall/05.heic is not a PNG")
    with pytest.raises(InputError, match=r"05.heic is not a PNG.*--on-error keep"):
        predict(IMAGES, "d")


@pytest.mark.parametrize("bad", ["r3\toops\t1", "r3\t0.25\t0.25\t0.25"])
def test_a_bad_row_does_not_change_how_the_others_numbers_are_read(bad, net):
    """Only the first column shows that the point in 1.234 is no decimal mark."""
    lines = ["id\ta\tb", "r0\t0,5\t1.234", "r1\t1,5\t2", "r2\t1\t1", "r3\t1\t1"]
    lines = [line + "\t1" * 4 for line in lines]
    lines[0] = "id\ta\tb\tc\td\te\tf"
    write("t.tsv", lines)
    clean = kept_table(net.path, "t.tsv", "--keep", "id")
    write("t.tsv", [*lines[:-1], bad + "\t1" * 4])
    check(kept_table(net.path, "t.tsv", "--keep", "id"), clean, {3: "t.tsv, line 5"})


@pytest.mark.parametrize("options", [KEEP, ()], ids=["keep", "stop"])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id,a\nr,1\nr,x\n", 'has no column "b"'),
        ("t.csv", 'id,a,b\nr,1,2\n"r,1,2\nr,1,2\n', "never closed"),
        ("t.csv", "id,a,b\nr,1,2\nr,\0,2\n", "is not UTF-8 text"),
        ("t.csv", 'id,a,b\nr,1,2\nr,3,4\n"r,1,2\nr,1",2\n', "line 4.*between stray quotes"),
        ("t.csv", "id,a,b\nr,5,1,2\nr,6,1,\nr,7,1,\n", "line 2 has 4 cells.*usual length"),
        ("t.csv", "a;b\nx;1;2\ny;3;4\n5;6\nz;7;8\n", "line 4 has 2 cells.*row's name"),
        ("t.txt", "id a b\n" + "r 1 2\n" * 20 + "r 10\nr 1 2\n", "split wrongly"),
        ("t.json", '[\n{"a": 1, "b": 2},\n{"a": 1, "b": 2}\n]\n', "line 1 cannot be read"),
        ("t.jsonl", "a,b\n1,2\n", "line 1 cannot be read"),
    ],
    ids=range(9),
)
def test_a_fault_of_the_whole_file_stops_it(name, content, message, options, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message) as raised:
        predict(NUMBERS, name, *options, "--out", "out.csv")
    assert "--on-error" not in str(raised.value)
    assert not (tmp_path / "out.csv").exists()


def test_stop_names_the_first_bad_row_and_the_flag():
    write("t.csv", ["id,a,b", "r,1,2", "r,1,x", "r,y,2"])
    with pytest.raises(InputError, match=r'line 3: "b" is "x".*; --on-error keep'):
        predict(NUMBERS, "t.csv")


def test_stop_finds_a_short_line_before_it_writes_any_row():
    write("t.csv", [*number_lines(), "r,1", "r,1,2"])
    result = highway("predict", NUMBERS, "t.csv")
    assert (result.returncode, result.stdout) == (2, "")
    assert re.search("line 16 has 2 cells.*; --on-error keep", result.stderr)


def test_a_job_with_no_prediction_fails_and_still_has_each_cause():
    np.savez("d.npz", input_ids=np.ones((5, 41), int), attention_mask=np.ones((5, 41), int))
    with pytest.raises(InputError, match=r"no row could be predicted: .*\[0\] is too long"):
        kept_table(SEQUENCES, "d.npz")
    table = pq.read_table("out.parquet")
    assert table["label"].to_pylist() == [None] * 5
    assert table["error"][4].as_py().startswith("d.npz: input_ids[4] is too long")
    with pytest.raises(InputError, match="is too long") as raised:
        predict(SEQUENCES, "d.npz")
    assert "--on-error" not in str(raised.value)


@pytest.mark.parametrize(("step", "most"), [(None, 1), (100, 6), (2, 11), (1, 11)])
def test_many_bad_rows_take_no_more_than_log_n_passes(step, most, monkeypatch):
    monkeypatch.setattr(bundle_data, "MAX_CHUNK_ROWS", 1024)
    lines = number_lines(1024)
    bad_rows = range(1, 1024, step) if step else []
    for index in bad_rows:
        lines[1 + index] = f"r{index},1,x"
    write("t.csv", lines)
    encoded = []
    encode = Examples.batch

    def counting(examples, signature, indices):
        encoded.append(len(indices))
        return encode(examples, signature, indices)

    monkeypatch.setattr(Examples, "batch", counting)
    assert kept_table(NUMBERS, "t.csv")["label"].null_count == len(bad_rows)
    assert 1024 <= sum(encoded) <= most * 1024
