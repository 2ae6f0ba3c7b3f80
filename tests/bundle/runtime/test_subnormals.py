"""Subnormal numbers are flushed to zero in every run on the CPU, and in no other code."""

import platform
import sys

import pytest

from tests.conftest import FIXTURES
from tests.support.processes import highway

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 flushes them")

# onnxruntime changes the mode of the thread that opens a process's first session.
PROGRAM = """
import sys
import numpy as np
from highwaynet.bundle import load
from highwaynet.bundle.runtime.ort_setup import ort

def keeps_subnormals():
    return bool(np.float32(1e-30) * np.float32(1e-10))

def note(name):
    session = ort.capi.onnxruntime_pybind11_state.InferenceSession
    run = getattr(session, name)

    def noting(*arguments):
        during.add((name, keeps_subnormals()))
        return run(*arguments)

    setattr(session, name, noting)

during = set()
note("run")
note("run_with_iobinding")
model = load(sys.argv[1], device="cpu")
for rows in (1, 1000):
    model.predict(np.zeros((rows, *model.input_shapes["input"])))
print(sorted(during), keeps_subnormals())
"""


def test_each_thread_flushes_during_a_run_and_the_callers_mode_is_kept():
    result = highway(FIXTURES / "format-1/bundle", command=[sys.executable, "-c", PROGRAM])
    expected = "[('run', False), ('run_with_iobinding', False)] True\n"
    assert result.stdout == expected, result.stderr
