"""One batch through PyTorch eager, the stock export on a stock session, both of our graphs, and Predictor.

Each takes rows from host memory and returns its outputs there. Rounds alternate, and figures are medians.
"""

import argparse
import ctypes
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

from highwaynet.bundle import load
from highwaynet.bundle.format.manifest import OUTPUTS_FOR
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.bundle.runtime.engine import Engine
from highwaynet.bundle.runtime.native.library import cpu_kernel
from highwaynet.bundle.runtime.ort_setup import ort
from highwaynet.core.types import Array
from highwaynet.model import load_checkpoint

from .exports import Stock, exports_of
from .harness import CACHE

SIZES = (1, 4, 16, 64, 256, 1024)
COLUMNS = ("eager", "stock", "portable", "fused", "predict")
LIMIT_PRODUCTS = 12 * 16 * 2**18
LIMIT_FLAGS = {
    "avx512": ["-DLANES=16", "-mavx512f"],
    "avx2": ["-DLANES=8", "-mavx2", "-mfma"],
    "neon": ["-DLANES=4"],
}


def seconds_a_call(run: Callable[[], object], seconds: float = 0.1) -> float:
    run()
    calls, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        run()
        calls += 1
    return spent / calls


@torch.inference_mode()
def eager(module: Stock, device: str, rows: Array) -> object:
    outputs = module(torch.from_numpy(rows).to(device))
    return [output.cpu() for output in (outputs if module.with_gates else [outputs])]


def arithmetic_limit(kernel: str) -> Callable[[], object]:
    """Returns a function that does LIMIT_PRODUCTS multiply-adds as fast as the kernel's instructions can."""
    CACHE.mkdir(parents=True, exist_ok=True)
    source, library = (
        Path(__file__).with_name("arithmetic_limit.c"),
        CACHE / f"arithmetic-limit-{kernel}.so",
    )
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", *LIMIT_FLAGS[kernel], source, "-o", library], check=True
    )
    return partial(ctypes.CDLL(library).multiply_add, ctypes.c_long(LIMIT_PRODUCTS))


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
    made, checkpoint = exports_of(args.checkpoint), load_checkpoint(args.checkpoint)
    device, bundle = choose_device(args.device), read_bundle(made.bundle)
    portable, fused = (
        Engine(bundle, device, max(SIZES), args.threads, fuse=fuse) for fuse in (False, True)
    )
    predictor = load(made.bundle, device=args.device)
    torch.set_num_threads(args.threads)
    options = ort.SessionOptions()
    options.intra_op_num_threads = args.threads
    kernel = cpu_kernel() if fused.fused and device.gpu is None else None
    limit = {"limit": arithmetic_limit(kernel)} if kernel else {}
    products = sum(
        part.weight.numel()
        for part in checkpoint.network.modules()
        if isinstance(part, torch.nn.Linear)
    )

    print(
        f"On {device} ({kernel or device.provider}), with {fused.fused} layers fused",
        *fused.warnings,
        sep="\n",
    )
    print(
        "Microseconds a batch, then stock's time over ours, then the share of the cores' arithmetic limit"
    )
    print("gates  batch    eager    stock portable    fused  predict    fused  predict    limit")
    for gates in ("none", "full"):
        module = Stock(args.checkpoint, gates).to(str(device))
        provider = (device.provider, {} if device.gpu is None else {"device_id": device.gpu})
        stock = ort.InferenceSession(made.stock[gates], options, [provider], enable_fallback=0)
        for size in SIZES:
            rows = checkpoint.rows[np.arange(size) % len(checkpoint.rows)]
            flat, batch = rows.reshape(size, -1), bundle.signature.encode(rows)
            runs = {
                "eager": partial(eager, module, str(device), flat),
                "stock": partial(stock.run, None, {"x": flat}),
                "portable": partial(portable.run, batch, OUTPUTS_FOR[gates]),
                "fused": partial(fused.run, batch, OUTPUTS_FOR[gates]),
            } | limit
            rounds = [
                {
                    name: fused.thread.call(partial(seconds_a_call, run))
                    for name, run in runs.items()
                }
                | {"predict": seconds_a_call(partial(predictor.predict, rows, gates=gates))}
                for _ in range(args.rounds)
            ]
            cells = [f"{median(r[name] for r in rounds) * 1e6:8.0f}" for name in COLUMNS]
            cells += [
                f"{median(r['stock'] / r[name] for r in rounds):7.2f}x"
                for name in ("fused", "predict")
            ]
            if limit:
                work = size * products / LIMIT_PRODUCTS / args.threads
                cells.append(f"{median(work * r['limit'] / r['fused'] for r in rounds):8.0%}")
            print(f"{gates:5} {size:6}", *cells, flush=True)


if __name__ == "__main__":
    main()
