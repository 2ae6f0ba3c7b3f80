"""A killed run's staging folder is cleared by the next run, and no other folder is."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from highwaynet.bundle.format.staging import replace_file

WRITE_SLOWLY = """
import pathlib, sys
from highwaynet.bundle.format.staging import staged_file
with staged_file(pathlib.Path(sys.argv[1])) as file:
    print("writing", flush=True)
    file.write(sys.stdin.read().encode())
"""


def writer(path):
    process = subprocess.Popen(
        [sys.executable, "-c", WRITE_SLOWLY, path], stdin=-1, stdout=-1, text=True
    )
    assert process.stdout.readline() == "writing\n"
    return process


def test_only_the_folders_of_dead_runs_are_cleared(tmp_path):
    (tmp_path / ".staging-database/tables").mkdir(parents=True)
    with writer(tmp_path / "running") as running:
        with writer(tmp_path / "killed") as killed:
            killed.kill()
        assert len(list(tmp_path.glob(".staging-*"))) == 3
        replace_file(tmp_path / "next", b"")
        running.communicate("finished")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".staging-database",
        "next",
        "running",
    ]
    assert (tmp_path / "running").read_text() == "finished"


def test_writers_side_by_side_never_clear_each_others_work(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: replace_file(tmp_path / str(number), b"x"), range(100)))
    assert {path.name for path in tmp_path.iterdir()} == set(map(str, range(100)))
