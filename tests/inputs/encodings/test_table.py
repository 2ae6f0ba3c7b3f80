"""What a table's encoding learns, and what it does with cells that it has not seen."""

import pytest

from highwaynet.inputs import InputError
from tests.inputs.readers.test_tables import read


def test_what_is_learnt_of_each_column(tmp_path):
    content = "size,zip,colour,id,y\n1,10,red,a,0\n2,20,Red,b,1\n,10,blue,c,0.0\n9,10,red,d,1\n"
    encoding, rows, labels, _ = read(tmp_path, content, label="Y", categorical=("zip",), drop=("id",))
    assert rows.tolist() == [[1, 0, 1, 0, 1, 0], [2, 0, 0, 1, 1, 0], [2, 1, 1, 0, 0, 1], [9, 0, 1, 0, 1, 0]]
    assert (labels, encoding.unused) == (["0", "1", "0", "1"], {"id": "as asked"})

    _, rows, labels, warnings = read(tmp_path, "colour,zip,more,size\n,20.0,x,3\ngreen,10,x,3000\n", encoding)
    assert (rows.tolist(), labels) == ([[3, 0, 0, 1, 1, 0], [3000, 0, 1, 0, 0, 0]], None)
    assert 'line 3: "size" is 3000, far from the 1 to 9' in warnings[0]
    assert 'line 3: "colour" is "green", a category that the model has not seen' in warnings[1]
    with pytest.raises(InputError, match='no column "colour"; is "color" a misspelling'):
        read(tmp_path, "color,zip,size\nred,10,1\n", encoding)
