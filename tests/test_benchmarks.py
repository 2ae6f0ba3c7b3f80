"""Each benchmark runs to its end on small inputs. They use internal names, which may change.

A stand-in takes the place of wrk, so there is no load, and the figures mean nothing.
"""

import os
import shutil
import subprocess
import sys

import pytest
from pyarrow import csv, parquet

from highwaynet.export import export
from highwaynet.model import train
from tests.conftest import FIXTURES
from tests.support import samples, texts
from tests.support.processes import environment
from tests.support.tools import ROOT, program

pytestmark = pytest.mark.slow

# It prints the replies, the microseconds, the refusals and the failures.
WRK = "#!/bin/sh\necho 1000000 1000000 0 0\n"


@pytest.fixture(scope="module")
def folder(digits, kinds, tmp_path_factory):
    """Holds the inputs, the stand-in and the benchmarks' cache."""
    folder = tmp_path_factory.mktemp("benchmarks")
    (folder / "wrk").write_text(WRK)
    (folder / "wrk").chmod(0o755)
    train(digits.training, out=folder / "m.safetensors", depth=4, width=8, epochs=1)
    shutil.copy(digits.training, folder / "digits.npz")
    digits.copy_to(folder / "digits/1")
    (folder / "table.csv").write_text(samples.as_csv(samples.table(300)))
    parquet.write_table(csv.read_csv(folder / "table.csv"), folder / "table.parquet")
    for version in "12":
        shutil.copytree(kinds, folder / "kinds" / version)
    texts.write_tickets(folder / "tickets.csv", texts.tickets(20))
    export(FIXTURES / "text-format-2/checkpoint.safetensors", out=folder / "words")
    return folder


@pytest.mark.parametrize(
    ("command", "last_line"),
    [
        ("endurance m.safetensors --reloads 0", "a million requests"),
        ("engine m.safetensors --rounds 1", "full    1024"),
        ("exporting m.safetensors", "3 layers"),
        ("faults", "fails, naming"),
        ("long_texts words tickets.csv digits --texts 4 --rounds 1", "inspect grows"),
        ("monitoring m.safetensors --rounds 1", "traces of a hundredth"),
        ("overheads m.safetensors m.safetensors --rounds 1", "highway load against wrk"),
        ("overload m.safetensors --rounds 1", "binary: 100% of the rate is kept"),
        ("race m.safetensors --peers --rounds 1", "connections=64 gates=full highway"),
        ("ragged --widths 4 --rounds 1", "| Recurrent | 4 |"),
        ("startup words digits --rounds 1", "digits starts in"),
        ("streaming --case digits digits.npz --rows 10", "parquet"),
        ("streaming --case kinds table.parquet --rows 10 --jobs evaluate against", "against"),
        ("tables table.csv kind --splits 1", "ten times the rows"),
        ("text_serving words tickets.csv", "HIGHWAY_FUSED=off"),
        ("unusual --table table.csv kind", "each column shuffled"),
        ("unusual_cost --case digits digits.npz --rounds 1", "64 row(s) as JSON"),
        ("widths --widths 8 --layers 3 --rounds 1", "    8 "),
    ],
    ids=lambda value: value.split()[0],
)
def test_a_benchmark_runs(command, last_line, folder):
    program("taskset")
    name, *arguments = command.split()
    env = environment()
    env["HOME"] = str(folder)
    env["PATH"] = os.pathsep.join([str(folder), env["PATH"]])
    env["PYTHONPATH"] = os.pathsep.join([str(ROOT), env.get("PYTHONPATH", "")])
    result = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}", *arguments],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    assert last_line in result.stdout.splitlines()[-1]
