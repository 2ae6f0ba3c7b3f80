"""For each checkpoint: how long `highway export` takes, and how much of its tolerance a correct export uses."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from highwaynet.bundle import Report

from .harness import HIGHWAY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", type=Path, nargs="+")
    for checkpoint in parser.parse_args().checkpoints:
        with tempfile.TemporaryDirectory() as folder:
            started, command = (
                time.monotonic(),
                [HIGHWAY, "export", checkpoint, "--out", f"{folder}/m", "--json"],
            )
            report = Report.model_validate(
                json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            )
        seconds, layers = time.monotonic() - started, len(report.layers)
        print(
            f"{checkpoint.name:30} {layers:4} layers {seconds:6.1f} s {report.tolerance_used:5.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
