"""The programs and sources that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
NATIVE = ROOT / "bundle/runtime/native"


def missing(reason):
    """Skips a test for want of a tool, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    path = shutil.which(name)
    if not path:
        missing(f"{name} is not on PATH; .ci/run installs it in build/tools/bin")
    return path
