"""The `highway` command, as a user runs it."""

import json
import re
import shlex
import sys

import numpy as np
import pytest

from tests.conftest import FIXTURES
from tests.support import zoo
from tests.support.processes import WITHOUT_TRAIN_EXTRA, eventually, highway, running


@pytest.mark.slow
def test_the_demo_serves_a_line_that_works_and_trains_only_once(tmp_path):
    (tmp_path / "model.py").write_text(
        "raise SystemExit('the model.py of the working folder was imported')"
    )
    command = [f"{sys.prefix}/bin/highway"]
    for is_first in (True, False):
        with running("demo", "--folder", "kept", command=command, cwd=tmp_path) as server:
            _, url, _, body = shlex.split(
                eventually(lambda: re.search("^curl .*'$", server.log, re.M))[0]
            )
            [prediction] = server.post(url, content=body).json()["predictions"]
            assert (prediction["label"], len(prediction["gate_means"])) == ("7", 9)
            assert ("PASSED: 9 gated layers" in server.log) == is_first
        assert server.process.returncode == 0


@pytest.mark.slow
def test_train_export_and_verify_report_as_json(tmp_path):
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 2), 60), y=np.arange(60) % 3)

    def run(line):
        return highway(*shlex.split(line), cwd=tmp_path).stdout

    trained = json.loads(
        run("train d.npz --out m.safetensors --depth 3 --width 3 --epochs 2 --json")
    )
    assert trained["epochs"] == 2
    exported = json.loads(run("export m.safetensors --out models/m --labels 'x, y,z' --json"))
    assert exported["passed"]
    assert (exported["path"], len(exported["layers"])) == ("models/m/1", 2)
    assert run("predict models/m d.npz").startswith("label,p_x,p_y,p_z,confidence\n")

    other = FIXTURES / "format-1" / "checkpoint.safetensors"
    failed = highway("verify", "models/m/1/model.onnx", "--source", other, "--json", cwd=tmp_path)
    report = json.loads(failed.stdout)
    assert (failed.returncode, report["passed"], report["first_bad_layer"]) == (1, False, 0)


def test_help_imports_neither_numpy_nor_torch():
    result = highway(
        "train", "--help", command=[sys.executable, "-X", "importtime", "-m", "highwaynet.cli"]
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--gate-bias" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "torch"}


def test_the_base_install_verifies_and_serves_a_bundle(net):
    result = highway("verify", net.path.parent, "--json", command=WITHOUT_TRAIN_EXTRA)
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["first_bad_layer"]) == (0, True, None)
    with running("serve", net.path, command=WITHOUT_TRAIN_EXTRA) as server:
        assert server.predict(zoo.rows_for((6,))).status_code == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "digits", "--out", "m.safetensors"], "the `train` extra"),
        (["export", "m.safetensors", "--out", "m"], "the `train` extra"),
        (["predict", FIXTURES / "format-1" / "bundle", "rows.txt"], "rows.txt does not exist"),
        (["verify", "."], "is not a bundle"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(arguments, message, tmp_path):
    result = highway(*arguments, "--device", "cpu", cwd=tmp_path, command=WITHOUT_TRAIN_EXTRA)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert line.startswith("error: ") and message in line
