"""The portable graph's time over the fused graph's, by width and batch size.

It shows where fusing stops paying. Every width that the operator takes is fused here, whatever the
export's limit and the engine's timing at load.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch import nn

from highwaynet.bundle.format.store import Bundle, read_bundle
from highwaynet.bundle.outputs import OUTPUTS_FOR
from highwaynet.bundle.runtime import loader
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.bundle.runtime.engine import Engine
from highwaynet.core.defaults import Carry
from highwaynet.export import export
from highwaynet.export.passes import fusing
from highwaynet.model import Highway

from .engine import SIZES
from .harness import both_engines, seconds_a_call


def exported(width: int, layers: int, carry: Carry) -> Bundle:
    torch.manual_seed(0)
    stack = [Highway(width, carry=carry) for _ in range(layers)]
    module = nn.Sequential(nn.Linear(16, width), *stack, nn.Linear(width, 10))
    with tempfile.TemporaryDirectory() as folder:
        return read_bundle(export(module, data=torch.randn(64, 16), out=Path(folder, "m")).path)


def speedup(portable: Engine, fused: Engine, size: int) -> float:
    """Times each engine on a batch, both on the same thread."""
    batch = portable.bundle.probe.batch.repeated(size)

    def seconds(timed: Engine) -> float:
        run = partial(timed.run, batch, OUTPUTS_FOR["mean"])
        return portable.thread.call(partial(seconds_a_call, run, 0.02))

    return seconds(portable) / seconds(fused)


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
    fusing.MAX_FUSED_WIDTH = loader.MAX_UNTIMED_WIDTH = max(args.widths)
    device = choose_device(args.device)

    print("width", *(f"{size:6}" for size in SIZES))
    for width in args.widths:
        bundle = exported(width, args.layers, args.carry)
        portable, fused = both_engines(bundle, device, max(SIZES), args.threads)
        if not fused.fused:
            warnings = [*bundle.report.warnings, *fused.warnings]
            raise SystemExit(f"width {width} was not fused: {warnings}")
        cells = []
        for size in SIZES:
            ratio = median(speedup(portable, fused, size) for _ in range(args.rounds))
            cells.append(f"{ratio:5.2f}x")
        print(f"{width:5}", *cells, flush=True)


if __name__ == "__main__":
    main()
