"""Keeps a few cases of a long parametrized test in `make test`."""

import pytest


def slow_unless(is_quick, *values):
    """Returns one case, which is left to `make test-slow` unless `is_quick`."""
    return pytest.param(*values, marks=() if is_quick else pytest.mark.slow)
