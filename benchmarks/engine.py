"""One batch through PyTorch eager, the stock export, both of our graphs, and Predictor.

Each takes rows from host memory and returns its outputs there. Rounds alternate, and figures are
medians.
"""

import argparse
import ctypes
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

from highwaynet.bundle import load
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.outputs import OUTPUTS_FOR
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.bundle.runtime.native.library import cpu_kernel
from highwaynet.bundle.runtime.ort_setup import ort
from highwaynet.core.types import Array
from highwaynet.model import load_checkpoint

from .exports import Stock, exports_of
from .harness import CACHE, both_engines, seconds_a_call

SIZES = (1, 4, 16, 64, 256, 1024)
COLUMNS = ("eager", "stock", "portable", "fused", "predict")
LIMIT_PRODUCTS = 12 * 16 * 2**18
LIMIT_FLAGS = {
    "avx512": ["-DLANES=16", "-mavx512f"],
    "avx2": ["-DLANES=8", "-mavx2", "-mfma"],
    "neon": ["-DLANES=4"],
}


@torch.inference_mode()
def eager(module: Stock, device: str, rows: Array) -> object:
    outputs = module(torch.from_numpy(rows).to(device))
    if module.with_gates:
        return [output.cpu() for output in outputs]
    return [outputs.cpu()]


def arithmetic_limit(kernel: str) -> Callable[[], object]:
    """Returns a function that does LIMIT_PRODUCTS multiply-adds as fast as the processor can."""
    CACHE.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("arithmetic_limit.c")
    library = CACHE / f"arithmetic-limit-{kernel}.so"
    flags = ["-O2", "-shared", "-fPIC", *LIMIT_FLAGS[kernel]]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    return partial(ctypes.CDLL(library).multiply_add, ctypes.c_long(LIMIT_PRODUCTS))


def table_cells(rounds: list[dict[str, float]], work: float) -> list[str]:
    """Returns a line's figures. `work` is a thread's multiply-adds, in LIMIT_PRODUCTS."""
    cells = []
    for name in COLUMNS:
        seconds = median(times[name] for times in rounds)
        cells.append(f"{seconds * 1e6:8.0f}")
    for name in ("fused", "predict"):
        speedup = median(times["stock"] / times[name] for times in rounds)
        cells.append(f"{speedup:7.2f}x")
    if "limit" in rounds[0]:
        share = median(work * times["limit"] / times["fused"] for times in rounds)
        cells.append(f"{share:8.0%}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--threads",
        type=int,
        default=1,
        help="for all but Predictor, which takes every core it has",
    )
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    exports = exports_of(args.checkpoint)
    checkpoint = load_checkpoint(args.checkpoint)
    device = choose_device(args.device)
    bundle = read_bundle(exports.bundle)
    portable, fused = both_engines(bundle, device, max(SIZES), args.threads)
    predictor = load(exports.bundle, device=args.device)
    torch.set_num_threads(args.threads)
    options = ort.SessionOptions()
    options.intra_op_num_threads = args.threads
    provider = (device.provider, {} if device.gpu is None else {"device_id": device.gpu})
    kernel = cpu_kernel() if fused.fused and device.gpu is None else None
    linears = [part for part in checkpoint.network.modules() if isinstance(part, torch.nn.Linear)]
    products = sum(linear.weight.numel() for linear in linears)
    limit = {"limit": arithmetic_limit(kernel)} if kernel else {}

    print(f"On {device} ({kernel or device.provider}), with {fused.fused} layers fused")
    for warning in fused.warnings:
        print(warning)
    print("Microseconds a batch, stock's time over ours, and the share of the arithmetic limit")
    print("gates  batch    eager    stock portable    fused  predict    fused  predict    limit")
    for gates in ("none", "full"):
        module = Stock(args.checkpoint, gates).to(str(device))
        stock = ort.InferenceSession(exports.stock[gates], options, [provider], enable_fallback=0)
        for size in SIZES:
            rows = checkpoint.rows[np.arange(size) % len(checkpoint.rows)]
            flat = rows.reshape(size, -1)
            batch = bundle.signature.encode(rows)
            runs = {
                "eager": partial(eager, module, str(device), flat),
                "stock": partial(stock.run, None, {"x": flat}),
                "portable": partial(portable.run, batch, OUTPUTS_FOR[gates]),
                "fused": partial(fused.run, batch, OUTPUTS_FOR[gates]),
                **limit,
            }
            rounds = []
            for _ in range(args.rounds):
                times = {}
                for name, run in runs.items():
                    times[name] = fused.thread.call(partial(seconds_a_call, run))
                times["predict"] = seconds_a_call(partial(predictor.predict, rows, gates=gates))
                rounds.append(times)
            work = size * products / LIMIT_PRODUCTS / args.threads
            print(f"{gates:5} {size:6}", *table_cells(rounds, work), flush=True)


if __name__ == "__main__":
    main()
