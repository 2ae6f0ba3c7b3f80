"""An option means the same in each of its Python forms, and on the command line."""

import pytest

from highwaynet.export.options import InputOptions


@pytest.mark.parametrize("given", [{"in:0": [1, 2]}, ["in:0:1", "in:0:2"]])
def test_axes_are_named_in_a_dict_or_as_flags_are(given):
    assert InputOptions(variable=given).variable_axes() == [("in:0", 1), ("in:0", 2)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [(0, [("", 0)]), ("none", [("", None)]), ({"a": 0, "b": "none"}, [("a", 0), ("b", None)])],
)
def test_a_pad_id_survives_the_way_from_the_command_to_the_function(given, expected):
    assert InputOptions(**InputOptions(pad_id=given).given()).pad_ids() == expected


def test_the_user_overrides_a_tokenizers_pad_id_and_length_and_adds_to_its_masks():
    implied = InputOptions(pad_id={"ids": 1}, max_length=512, mask="mask")
    options = InputOptions(pad_id=0, max_length=8, mask="other").with_defaults(implied)
    assert options == InputOptions(pad_id=0, max_length=8, mask=["other", "mask"])
