"""Reads a data set for a model that has been exported."""

from collections.abc import Sequence

from ..core.types import StrPath
from ..inputs.readers import read_dataset
from ..inputs.readers.dataset import Examples, Parameters, ReadOptions
from .format.manifest import Input


def read_examples(data: StrPath, inputs: Sequence[Input], read_options: ReadOptions | None = None) -> Examples:
    """Returns the examples for a model with these inputs: the data's test split, if it has one."""
    parameters = Parameters(tuple(each.parameter for each in inputs))
    return read_dataset(data, read_options, inputs[0].encoding, parameters).test_or_all
