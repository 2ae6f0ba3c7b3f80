"""The commands, and the one place where an error becomes a message and an exit status."""

import gc
import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn, cast

import typer

from ..core.errors import CheckError, InputError
from .analysis import inspect, study
from .demo import demo
from .evaluate import evaluate
from .export import export, verify
from .load import load
from .options import print_status
from .pin import pin
from .predict import predict
from .serve import serve
from .terminal import escaping_output
from .train import train

FAILED_CHECK, BAD_INPUT = 1, 2
EXTRA_OF = dict.fromkeys(
    ("torch", "onnx", "onnx_ir", "onnxscript", "pooch", "safetensors", "sklearn"), "train"
)
EXTRA_OF |= dict.fromkeys(("aiohttp", "yarl", "hdrh", "matplotlib"), "load")
EXTRA_OF |= {"transformers": "text", "pyarrow": "parquet", "openpyxl": "xlsx"}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, train, export, verify, evaluate, predict, inspect, study, serve, pin, load):
    app.command()(escaping_output(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"highwaynet {version('highwaynet')}")
        raise typer.Exit


@app.callback()
def highway(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Export highway classifiers to ONNX, verify every gate, and serve predictions with their gates."""


def main() -> None:
    gc.set_threshold(
        50_000
    )  # At the default of 700, collecting takes a quarter of importing torch and exporting.
    signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # Unwind, to clear any staged files.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # Labels may be in any script.
    try:
        app(prog_name="highway")
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except ModuleNotFoundError as error:
        if not (extra := EXTRA_OF.get((error.name or "").partition(".")[0])):
            raise
        _fail(
            f'this needs the `{extra}` extra ({error.name} is missing): pip install ".[{extra}]"',
            BAD_INPUT,
        )
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT)
    except MemoryError:
        _fail("there is not enough memory for this data or model", BAD_INPUT)
    except CheckError as error:
        _fail(str(error), FAILED_CHECK)


def _fail(message: str, status: int) -> NoReturn:
    print_status(f"error: {message}")
    sys.exit(status)
