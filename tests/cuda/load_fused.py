"""Run on the stand-in: load a bundle on CUDA, and print which graph runs, where, and any warnings.

Two more arguments are made-up seconds for the fused graph, at the smallest and the largest batch.
The portable graph then takes 1.
"""

import json
import sys
from pathlib import Path

from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime import loader
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.bundle.runtime.engine import Engine
from highwaynet.bundle.runtime.settings import EngineSettings

MAX_BATCH = 12
replay_probe = Engine.replay_probe


def replay_if_fused(engine, size):
    """The stand-in cannot compute the portable graph."""
    if engine.fused:
        replay_probe(engine, size)


path, *seconds = sys.argv[1:]
Engine.replay_probe = replay_if_fused
if seconds:
    fused_seconds = dict(zip((1, MAX_BATCH), map(float, seconds), strict=True))
    loader.MAX_UNTIMED_WIDTH = 0
    loader.best_seconds = lambda engine, size, _: fused_seconds.get(size, 1) if engine.fused else 1
settings = EngineSettings(max_batch=MAX_BATCH)
loaded = loader.load_engine(read_bundle(Path(path)), choose_device("cuda"), settings)
print(json.dumps([loaded.fused, str(loaded.device), loaded.warnings]))
