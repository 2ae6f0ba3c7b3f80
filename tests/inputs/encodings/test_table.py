"""What a table's encoding learns, and what it does with cells that it has not seen."""

import pytest

from highwaynet.inputs import InputError


def test_what_is_learnt_of_each_column(read):
    content = "size,zip,colour,id,y\n1,10,red,a,0\n2,20,Red,b,1\n,10,blue,c,0.0\n9,10,red,d,1\n"
    encoding, rows, labels, _ = read(content, label="Y", categorical=("zip",), drop=("id",))
    assert rows == [[1, 0, 1, 0, 1, 0], [2, 0, 0, 1, 1, 0], [2, 1, 1, 0, 0, 1], [9, 0, 1, 0, 1, 0]]
    assert (labels, encoding.unused) == (["0", "1", "0", "1"], {"id": "as asked"})

    _, rows, labels, warnings = read("colour,zip,more,size\n,20.0,x,3\ngreen,10,x,3000\n", encoding)
    assert (rows, labels) == ([[3, 0, 0, 1, 1, 0], [3000, 0, 1, 0, 0, 0]], None)
    assert 'line 3: "size" is 3000, far from the 1 to 9' in warnings
    assert 'line 3: "colour" is "green", a category that the model has not seen' in warnings
    with pytest.raises(InputError, match='no column "colour"; is "color" a misspelling'):
        read("color,zip,size\nred,10,1\n", encoding)
