"""The portable graph's time over the fused graph's, by width and batch size. It shows where fusing stops paying.

Every width that the operator takes is fused here, whatever the export's limit and the engine's timing at load.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch import nn

from highwaynet.bundle.format.manifest import OUTPUTS_FOR, Carry
from highwaynet.bundle.format.store import Bundle, read_bundle
from highwaynet.bundle.runtime import engine
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.export import export
from highwaynet.export.passes import fusing
from highwaynet.model import Highway

from .engine import SIZES, seconds_a_call


def exported(width: int, layers: int, carry: Carry) -> Bundle:
    torch.manual_seed(0)
    stack = [Highway(width, carry=carry) for _ in range(layers)]
    module = nn.Sequential(nn.Linear(16, width), *stack, nn.Linear(width, 10))
    with tempfile.TemporaryDirectory() as folder:
        return read_bundle(export(module, data=torch.randn(64, 16), out=Path(folder, "m")).path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--widths", type=int, nargs="+", default=[1, 8, 50, 128, 256, 320, 384, 512]
    )
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--carry", choices=["coupled", "independent"], default="coupled")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    fusing.MAX_FUSED_WIDTH = engine.MAX_UNTIMED_WIDTH = max(args.widths)
    device = choose_device(args.device)

    print("width", *(f"{size:6}" for size in SIZES))
    for width in args.widths:
        bundle = exported(width, args.layers, args.carry)
        engines = [
            engine.Engine(bundle, device, max(SIZES), args.threads, fuse=fuse)
            for fuse in (False, True)
        ]
        if not engines[1].fused:
            raise SystemExit(
                f"width {width} was not fused: {[*bundle.report.warnings, *engines[1].warnings]}"
            )
        cells = []
        for size in SIZES:
            batch = engines[0].bundle.probe.batch.repeated(size)
            runs = [
                partial(seconds_a_call, partial(e.run, batch, OUTPUTS_FOR["mean"]), 0.02)
                for e in engines
            ]
            rounds = [[engines[0].thread.call(run) for run in runs] for _ in range(args.rounds)]
            cells.append(f"{median(portable / fused for portable, fused in rounds):5.2f}x")
        print(f"{width:5}", *cells, flush=True)


if __name__ == "__main__":
    main()
