"""The commands, and the one place where an error becomes a message and an exit status."""

import gc
import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn, cast

import typer

from ..core.errors import CheckError, InputError, install_command
from .analysis import inspect, study
from .demo import demo
from .evaluate import evaluate
from .export import export, verify
from .load import load
from .pin import pin
from .predict import predict
from .serve import serve
from .terminal import escaping_output, print_status
from .train import train

FAILED_CHECK = 1
BAD_INPUT = 2
MODULES_OF_EXTRA = {
    "train": ("torch", "onnx", "onnx_ir", "onnxscript", "pooch", "safetensors", "sklearn"),
    "load": ("aiohttp", "yarl", "hdrh", "matplotlib"),
    "text": ("transformers",),
    "parquet": ("pyarrow",),
    "xlsx": ("openpyxl",),
}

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
    """Export highway classifiers to ONNX, verify every gate, and serve predictions with gates."""


def main() -> None:
    # At the default of 700, collecting takes a quarter of importing torch and exporting.
    gc.set_threshold(50_000)
    # Exiting unwinds the stack, which clears any staged files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Labels may be in any script.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    try:
        app(prog_name="highway")
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        for extra, modules in MODULES_OF_EXTRA.items():
            if package in modules:
                need = f"this needs the `{extra}` extra ({error.name} is missing)"
                _fail(f"{need}: {install_command(extra)}", BAD_INPUT)
        raise
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT)
    except MemoryError:
        _fail("there is not enough memory for this data or model", BAD_INPUT)
    except CheckError as error:
        _fail(str(error), FAILED_CHECK)


def _fail(message: str, status: int) -> NoReturn:
    print_status(f"error: {message}")
    sys.exit(status)
