"""The programs and sources that some tests need."""

import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NATIVE = ROOT / "bundle/runtime/native"


def missing(reason):
    """Skips a test for want of a tool, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    path = shutil.which(name)
    if not path:
        missing(f"{name} is not on PATH; .ci/run installs it in build/tools/bin")
    return path


def python_example(page, containing):
    """Returns the one block of Python in a page of the manual that has a text."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    [block] = [block for block in blocks if containing in block]
    return block
