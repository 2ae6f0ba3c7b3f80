"""A table as people save it gives the clean file's rows, or a message that names the fix."""

import numpy as np
import pytest

from highwaynet.inputs import InputError
from highwaynet.inputs.encodings.tensor import TensorEncoding
from highwaynet.inputs.readers.labels import class_indices
from tests.support.samples import HEADER, as_csv, table

ROWS = table(60)
CLEAN = as_csv(ROWS)


def changed(change, *columns):
    return [[change(cell) if n in columns else cell for n, cell in enumerate(row)] for row in ROWS]


def with_commas(cell):
    return cell.replace(".", ",")


def grouped(cell):
    return cell and f"{float(cell):,}"


WAYS = {
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": as_csv(ROWS, delimiter=";"),
    "semicolons with decimal commas": as_csv(changed(with_commas, 0, 2), delimiter=";"),
    "quoted decimal commas": as_csv(changed(with_commas, 0, 2)),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "a declared delimiter": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "all quoted": as_csv(ROWS, quoting=1),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n") + ",,,,\n",
    "spaces": CLEAN.replace(",", " ,  "),
    "a title": "Stock, by kind\nExported on Monday\n\n" + CLEAN,
    "a padded title that names a column": "Kind,,,,\n,,,,\n" + CLEAN,
    "a note below": CLEAN + "\nSource: the warehouse\n",
    "two files joined": as_csv(ROWS[:30]) + "\ufeff" + as_csv(ROWS[30:]),
    "empty columns at the end": CLEAN.replace("\n", ",,\n"),
    "a delimiter after each row, and none after the header": CLEAN.replace("\n", ",\n").replace(
        ",\n", "\n", 1
    ),
    "an index column": as_csv([[n, *row] for n, row in enumerate(ROWS)], ["", *HEADER]),
    "an upper-case header": as_csv(ROWS, [name.upper() for name in HEADER]),
    "mixed case": as_csv(
        [[cell.upper() for cell in row] if n % 7 == 3 else row for n, row in enumerate(ROWS)]
    ),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "thousands": as_csv(changed(grouped, 2)),
    "a currency": as_csv(changed(lambda cell: cell and f"${grouped(cell)}", 2)),
    "a full stop, and full-width letters": CLEAN.replace(",red,", ",red.,", 1).replace(
        ",blue,", ",\uff42lue,", 1
    ),
    "words for missing": as_csv(
        [[*r[:2], r[2] or ["NA", "?", "n/a", "-"][n % 4], *r[3:]] for n, r in enumerate(ROWS)]
    ),
    "a line break in a cell": as_csv(changed(lambda cell: cell.replace(" ", "\n"), 1, 3)),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_saving_gives_the_clean_files_rows(way, read):
    encoding, rows, labels, _ = read(CLEAN, label="kind")
    assert (rows[1][0], labels) == (np.float32(ROWS[1][0]), [row[-1] for row in ROWS])
    classes, truth = np.unique(labels, return_inverse=True)
    for known, flags in ((None, {"label": "kind"}), (encoding, {})):
        _, actual, actual_labels, warnings = read(WAYS[way], known, **flags)
        assert actual == rows
        assert (class_indices(np.array(actual_labels), classes) == truth).all()
        assert all("was skipped" in line for line in warnings.splitlines())


@pytest.mark.parametrize(
    ("content", "message", "flags", "first"),
    [
        ('x,y\n"1,234",a\n7,b\n', r'line 2: "x" is "1,234".*--decimal', {"decimal": "point"}, 1234),
        ("x;y\n1.234;a\n7;b\n", r'line 2: "x" is "1.234".*--decimal', {"decimal": "comma"}, 1234),
        ("x;y\n1,234;a\n7;b\n", "--decimal", {"decimal": "comma"}, 1.234),
        ("x,y\n2,café\n7,b\n".encode("cp1252"), "not UTF-8.*--encoding", {"encoding": "cp1252"}, 2),
        ("x,y\n2,a\n7,b\n".encode("utf-16"), "not UTF-8.*--encoding", {"encoding": "utf-16"}, 2),
        (
            "x,y\n" + "2,a\n" * 20 + "2 kg,b\n",
            r'line 22: "x" is "2 kg".*--categorical',
            {"categorical": ("x",)},
            1,
        ),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(content, message, flags, first, read):
    with pytest.raises(InputError, match=message):
        read(content, label="y")
    assert read(content, label="y", **flags).rows[0][0] == np.float32(first)


def test_another_column_can_settle_the_decimal_mark(read):
    assert read("x;z;y\n1.234;0,5;a\n", label="y")[1] == [[1234, 0.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,label\n", "a header and no rows"),
        ("x,lable\n1,a\n", 'no column "label" for --label; did you mean "lable"'),
        ("x,X,label\n1,2,a\n", 'two columns named "x"'),
        ("label,x,z\na,1,2\nb,1,5,\na,3,\n", "line 3 has 4 cells, where 3 are expected"),
        ("label,x,z\na,1,2,\nb,1,5,,\na,3,,\n", "line 3 has 5 cells, where 4 are expected"),
        ("label,x,z,\na,1,2,\nb,1,5,,\na,3,,\n", "line 3 has 5 cells, where 4 are expected"),
        ("x,z,label\n1,2,a\n1,a\n1,2,a\n", "line 3 has 2 cells, and the header has 3"),
        ("x,label\n1,a\n1,5,a\n1,a\n", "line 3 has 3 cells"),
        ('x,label\n1,"a\n2,b\n3,a\n', "line 2.*never closed"),
        ("x,label\n1e39,a\n", "line 2.*not a finite float32"),
        ("x,label\n1,a\n2,b\x1a", "line 3 has a stray NUL or Ctrl-Z"),
        ("x,label\n,a\n", "no column to learn from"),
    ],
)
def test_a_bad_table_is_explained(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content, label="label")


@pytest.mark.parametrize("header", ["", "0,1\n", "a,b\n"])
def test_a_table_of_numbers_suits_any_model_and_loses_no_row(header, read):
    assert read(header + "1.5,2\n3,4\n", TensorEncoding())[1] == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(("cell", "problem"), [("-1e39", "finite float32"), ("x", "every cell")])
def test_a_bad_number_for_such_a_model_has_its_place(cell, problem, read):
    with pytest.raises(InputError, match=f'line 4: "b" is "{cell}".*{problem}') as raised:
        read(f"a,b\n1,2\n\n3,{cell}\n", TensorEncoding())
    assert (raised.value.place.row, raised.value.place.column) == (1, "b")
