"""An option record is a function's keywords."""

import inspect
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from highwaynet.core.options import Flag, Options, with_options


@dataclass(frozen=True)
class Sizes(Options):
    depth: Annotated[int, Flag("How deep.")] = 3
    rows: Annotated[object, Flag("Any data.")] = None
    internal: bool = False


@with_options
def build(name: str, *, sizes: Sizes, seed: int = 0):
    return name, sizes, seed


def test_a_records_flags_become_keywords_with_their_defaults():
    assert list(inspect.signature(build).parameters) == ["name", "depth", "rows", "seed"]
    assert build("net") == ("net", Sizes(), 0)
    assert build(name="net", seed=1, depth=5) == ("net", Sizes(depth=5), 1)


@pytest.mark.parametrize("keyword", ["dpeth", "internal", "sizes"])
def test_any_other_keyword_is_refused_by_name(keyword):
    with pytest.raises(TypeError, match=rf"build\(\) .*{keyword}"):
        build("net", **{keyword: 1})


def test_given_has_what_is_not_at_its_default():
    assert list(Sizes(depth=3, rows=np.zeros(4)).given()) == ["rows"]
