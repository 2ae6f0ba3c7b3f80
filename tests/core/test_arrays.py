"""What is said of values that are no rows of numbers."""

from types import SimpleNamespace

import pytest

from highwaynet.core.arrays import as_number_rows
from highwaynet.inputs import InputError


def test_a_table_of_an_unknown_library_is_told_to_convert():
    with pytest.raises(InputError, match=r"convert it with to_pandas\(\)"):
        as_number_rows(SimpleNamespace(to_pandas=list), "the input")
