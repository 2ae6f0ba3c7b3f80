"""One batch through PyTorch eager, the stock export on a stock session, and our engine, on either device.

Each takes rows from host memory and returns its outputs there. Rounds alternate, and figures are medians.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

from highwaynet.bundle.devices import choose_device
from highwaynet.bundle.engine import Engine
from highwaynet.bundle.manifest import OUTPUTS_FOR
from highwaynet.bundle.runtime import ort
from highwaynet.bundle.store import read_bundle
from highwaynet.inputs.rows import Array
from highwaynet.model import load_checkpoint

from .exports import Stock, exports_of

SIZES = (1, 4, 16, 64, 256, 1024)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for all three")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    made, real = exports_of(args.checkpoint), load_checkpoint(args.checkpoint).rows
    device = choose_device(args.device)
    engine = Engine(read_bundle(made.bundle), device, max(SIZES), args.threads)
    torch.set_num_threads(args.threads)
    options = ort.SessionOptions()
    options.intra_op_num_threads = args.threads

    print(f"On {device}, microseconds a batch\ngates  batch    eager    stock     ours  stock/ours")
    for gates in ("none", "full"):
        module = Stock(args.checkpoint, gates).to(str(device))
        provider = (device.provider, {} if device.gpu is None else {"device_id": device.gpu})
        stock = ort.InferenceSession(made.stock[gates], options, [provider], enable_fallback=0)
        for size in SIZES:
            rows = real[np.arange(size) % len(real)]
            flat = rows.reshape(size, -1)
            runs = (
                partial(eager, module, str(device), flat),
                partial(stock.run, None, {"x": flat}),
                partial(engine.run, rows, OUTPUTS_FOR[gates]),
            )
            rounds = [[engine.thread.call(partial(seconds_a_call, run)) for run in runs] for _ in range(args.rounds)]
            times = (f"{median(column) * 1e6:8.0f}" for column in zip(*rounds, strict=True))
            print(f"{gates:5} {size:6}", *times, f"{median(r[1] / r[2] for r in rounds):10.2f}x", flush=True)


if __name__ == "__main__":
    main()
