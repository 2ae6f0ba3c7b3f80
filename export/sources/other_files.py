"""Files that are given as a source and are none. Each is refused with its route."""

import mmap
import shlex
from pathlib import Path

from ...core.errors import InputError
from ...core.types import StrPath

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
KERAS_SUFFIXES = (".weights.h5", ".h5", ".hdf5", ".keras")
SAVED_MODEL_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
LOAD_MODEL = (
    'model = keras.saving.load_model({file!r}, custom_objects={{"Highway": Highway}}, '
    "compile=False)"
)
LOAD_WEIGHTS = "model = make_model()\n  model.load_weights({file!r})"
THEN_EXPORT = "Then run: highway export model.onnx --data DATA --out models/NAME"


def refuse_other_files(source: StrPath) -> None:
    refuse_keras_files(source)
    suffix = Path(source).suffix.lower()
    if suffix == ".py":
        raise InputError(
            f"name the function or class that builds the model, as in {source}:make_model"
        )
    if suffix in (".pt", ".pth", ".ckpt", ".bin"):
        raise InputError(
            f"give the code that builds the model as the source: file.py:factory --weights {source}"
        )


def refuse_keras_files(source: StrPath) -> None:
    """Refuses a Keras model, its weights or a SavedModel, with the lines that convert it."""
    path = Path(source)
    if path.name in SAVED_MODEL_GRAPHS:
        path = path.parent
    if any((path / name).is_file() for name in SAVED_MODEL_GRAPHS):
        raise InputError(
            f"{path} is a TensorFlow SavedModel, which highwaynet takes as an ONNX file. "
            "Convert it where TensorFlow and tf2onnx are installed:\n"
            f"  python -m tf2onnx.convert --saved-model {shlex.quote(str(path))} "
            f"--output model.onnx\n{THEN_EXPORT}"
        )

    is_unzipped = (path / "config.json").is_file() and (path / "model.weights.h5").is_file()
    if is_unzipped:
        raise InputError(_keras_route(path, path, has_layers=True))
    if not path.is_file():
        return
    if _is_hdf5(path):
        raise InputError(_keras_route(path, _hdf5_name(path), has_layers=_has_layers(path)))
    if path.name.lower().endswith(KERAS_SUFFIXES):
        readable = _with_lower_suffix(path)
        has_layers = not readable.name.endswith(".weights.h5")
        raise InputError(_keras_route(path, readable, has_layers=has_layers))


def _keras_route(path: Path, readable: Path, *, has_layers: bool) -> str:
    """`readable` is the name under which Keras opens the file."""
    if has_layers:
        what = "is a Keras model, which highwaynet takes"
        own = "your own layers in place of Highway"
        load = LOAD_MODEL
    else:
        what = "holds a Keras model's weights, and highwaynet takes the whole model"
        own = "your own function that builds it in place of make_model"
        load = LOAD_WEIGHTS
    rename = ""
    if readable != path:
        rename = f"Keras goes by a file's suffix, so first rename it to {readable.name}. "
    return (
        f"{path} {what} as an ONNX file. {rename}Convert it with Keras 3, with {own}:\n"
        "  import keras\n"
        f"  {load.format(file=str(readable))}\n"
        "  model.predict(rows)  # A few real rows. Keras exports only a model that has run.\n"
        '  model.export("model.onnx", format="onnx")\n'
        f"{THEN_EXPORT}"
    )


def _is_hdf5(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE
    except OSError:
        # Whatever opens it next says why it cannot be read.
        return False


def _has_layers(path: Path) -> bool:
    """Returns whether an HDF5 file describes its model, as one of weights alone does not."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"model_config") >= 0


def _hdf5_name(path: Path) -> Path:
    """Keras 2 wrote HDF5 under other names too, such as .keras. Keras 3 reads it under none."""
    if path.suffix.lower() in (".h5", ".hdf5"):
        return _with_lower_suffix(path)
    return path.with_suffix(".h5")


def _with_lower_suffix(path: Path) -> Path:
    suffix = next(each for each in KERAS_SUFFIXES if path.name.lower().endswith(each))
    return path.with_name(path.name[: -len(suffix)] + suffix)
