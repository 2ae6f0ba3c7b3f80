"""What a table's encoding learns, and what it does with cells that it has not seen."""

import math

import pytest

from highwaynet.core.encoding import Instances
from highwaynet.core.signature import Signature
from highwaynet.inputs import InputError
from highwaynet.inputs.encodings.category_column import CategoryColumn
from highwaynet.inputs.encodings.number_column import NumberColumn
from highwaynet.inputs.encodings.table import TableEncoding

SIZE = NumberColumn(name="size", median=5, range=(1, 9), marks_missing=False)
COST = NumberColumn(name="cost", median=4, range=(1, 9), marks_missing=True)
ZIP = CategoryColumn(name="zip", categories=("10", "20"), marks_missing=False)
YEAR = CategoryColumn(name="year", categories=("2009",), marks_missing=False)


def test_what_is_learnt_of_each_column(read):
    content = "size,zip,colour,id,y\n1,10,red,a,0\n2,20,Red,b,1\n,10,blue,c,0.0\n9,10,red,d,1\n"
    encoding, rows, labels, _ = read(content, label="Y", categorical=("zip",), drop=("id",))
    assert rows == [[1, 0, 1, 0, 0, 1], [2, 0, 0, 1, 0, 1], [2, 1, 1, 0, 1, 0], [9, 0, 1, 0, 0, 1]]
    assert (labels, encoding.unused) == (["0", "1", "0", "1"], {"id": "as asked"})

    _, rows, labels, warnings = read("colour,zip,more,size\n,20.0,x,3\ngreen,10,x,3000\n", encoding)
    assert (rows, labels) == ([[3, 0, 0, 1, 0, 1], [3000, 0, 1, 0, 0, 0]], None)
    assert 'line 3: "size" is 3000, far from the 1 to 9' in warnings
    assert 'line 3: "colour" is "green", a category that the model has not learnt' in warnings
    with pytest.raises(InputError, match='no column "colour"; is "color" a misspelling'):
        read("color,zip,size\nred,10,1\n", encoding)


def test_columns_that_are_encoded_already_are_told_to_come_as_arrays():
    encoding = TableEncoding(columns=(SIZE, ZIP), label=None, unused={})
    with pytest.raises(InputError, match=r'no column "zip".*frame\.to_numpy\(\)'):
        encoding.match_columns(["size", "zip_10", "zip_20"], "the data")


def test_categories_keep_their_places_however_common_each_is(read):
    for commonest in ("red", "blue"):
        encoding, rows, _, _ = read(f"colour,y\nred,0\nblue,1\n{commonest},0\n", label="y")
        assert rows[:2] == [[0, 1], [1, 0]]
        assert encoding.columns[0].usual_cell == commonest


def encode(columns, *instances):
    encoding = TableEncoding(columns=columns, label=None, unused={})
    return Signature.single((sum(column.width for column in columns),), encoding).encode(
        Instances(list(instances))
    )


@pytest.mark.parametrize(
    ("columns", "instance", "row"),
    [
        ((SIZE, ZIP), [3, 20], [3, 0, 1]),
        ((SIZE, ZIP), ["3", 20.0], [3, 0, 1]),
        ((SIZE, ZIP), [math.nan, math.nan], [5, 1, 0]),
        ((SIZE, ZIP), [3, 0, 1], [3, 0, 1]),
        ((SIZE, ZIP), [[3, 0, 1]], [3, 0, 1]),
        ((SIZE, COST), [3, None], [3, 4, 1]),
        ((SIZE, COST), [3, 2], [3, 2, 0]),
        ((SIZE, YEAR), [3, 1], [3, 1]),
        ((SIZE, YEAR), [3, "2009"], [3, 1]),
        ((SIZE, YEAR), [math.nan, 2009], [5, 1]),
    ],
)
def test_an_array_is_cells_unless_it_is_numbers_as_wide_as_an_encoded_row(columns, instance, row):
    batch = encode(columns, instance)
    assert (batch.array.tolist(), batch.warnings) == ([row], [])


@pytest.mark.parametrize(
    ("columns", "instance", "found"),
    [
        ((SIZE, ZIP), [7001, 3, 20], "3 at index 1"),
        ((SIZE, COST), [7001, 3, 2], "2 at index 2"),
        ((SIZE, YEAR), [3, 2009], "2009 at index 1"),
        ((SIZE, ZIP), [7001, 1, 1], '"zip" several categories'),
        ((SIZE, COST), [7001, 3, 1], '"cost" as empty without its median, 4'),
    ],
)
def test_cells_that_have_an_encoded_rows_width_by_chance_are_refused(columns, instance, found):
    with pytest.raises(InputError, match=rf"instances\[1\] has {len(instance)} numbers.*{found}"):
        encode(columns, [None, None], instance)


@pytest.mark.parametrize(
    ("instance", "message"),
    [
        (
            [3],
            'has 1 values; the model takes 2 cells, in the order "size", "zip", or 3 numbers that',
        ),
        (["a7", 3, 20], "has 3 values; the model takes 2 cells"),
        ([3, math.nan, 1], r"instances\[0\]\[1\] is NaN"),
        ([math.inf, 20], '"size" is inf, which is not a finite float32'),
        ([True, 20], '"size" is true, which is not a number'),
    ],
)
def test_an_array_that_is_neither_is_refused(instance, message):
    with pytest.raises(InputError, match=message):
        encode((SIZE, ZIP), instance)
