"""A file that is no source gets its route, wherever it is given."""

import pytest
import torch

from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests.support import zoo
from tests.support.processes import HIGHWAY, WITHOUT_TRAIN_EXTRA, highway

ROWS = zoo.rows_for((zoo.FEATURES,))
HDF5 = b"\x89HDF\r\n\x1a\n"

# The file that is written, its content, what is given, and a line of its route.
KERAS_FILES = [
    ("m.keras", b"PK", "m.keras", r"load_model\('m.keras'"),
    ("M.H5", HDF5 + b"model_config", "M.H5", r"rename it to M.h5.*load_model\('M.h5'"),
    ("best", HDF5, "best", r"rename it to best.h5.*load_weights\('best.h5'"),
    ("my net/saved_model.pb", b"", "my net", "tf2onnx.convert --saved-model 'my net' "),
    ("net/saved_model.pb", b"", "net/saved_model.pb", "tf2onnx.convert --saved-model net "),
]
USES = {
    "export": lambda file: export(file, out="m"),
    "export with weights": lambda file: export(file, weights="w.h5", out="m"),
    "verify": verify,
    "--source": lambda file: verify("m.onnx", source=file, data=ROWS),
    "--weights": lambda file: export("model.py:make", weights=file, out="m", data=ROWS),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("written", "content", "given", "line"), KERAS_FILES)
def test_a_keras_file_gets_its_route(written, content, given, line, use, project, monkeypatch):
    folder, _ = project
    monkeypatch.chdir(folder)
    (folder / written).parent.mkdir(exist_ok=True)
    (folder / written).write_bytes(content)
    with pytest.raises(InputError, match=f"(?s){line}.*highway export model.onnx"):
        USES[use](given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["verify"], "keras.saving.load_model"),
        (["serve", "--port", 0], "highway export SOURCE"),
        (["predict", "rows.npz"], "highway export SOURCE"),
        (["evaluate", "rows.npz"], "highway export SOURCE"),
        (["inspect", "--data", "rows.npz"], "highway export SOURCE"),
    ],
)
def test_a_command_that_takes_a_bundle_leads_to_the_route(arguments, advice, tmp_path):
    (tmp_path / "m.keras").write_bytes(b"PK")
    name, *rest = arguments
    command = HIGHWAY if name == "inspect" else WITHOUT_TRAIN_EXTRA
    done = highway(name, "m.keras", *rest, cwd=tmp_path, command=command)
    assert done.returncode == 2
    assert advice in done.stderr


def test_a_missing_keras_file_is_said_to_be_missing(tmp_path):
    with pytest.raises(InputError, match="is not a file"):
        export(tmp_path / "m.keras", out=tmp_path / "m")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_gives_up_its_weights_by_the_messages_line(project, monkeypatch):
    folder, module = project
    monkeypatch.chdir(folder)
    torch.jit.trace(module, torch.tensor(ROWS)).save("m.PT")
    with pytest.raises(InputError, match=r"file\.py:factory --weights m\.PT"):
        export("m.PT", out="m", data=ROWS)
    with pytest.raises(InputError, match="is TorchScript") as refusal:
        export("model.py:make", weights="m.PT", out="m", data=ROWS)
    exec(str(refusal.value).rpartition(" with ")[2])
    assert verify("m.onnx", source="model.py:make", weights="weights.pt", data=ROWS).passed
