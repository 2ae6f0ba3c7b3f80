"""How long `highway export` takes, and how much of its tolerance a correct export uses."""

import argparse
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
            command = [HIGHWAY, "export", checkpoint, "--out", f"{folder}/m", "--json"]
            started = time.monotonic()
            output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
            seconds = time.monotonic() - started
        report = Report.model_validate_json(output)
        figures = f"{len(report.layers):4} layers {seconds:6.1f} s {report.tolerance_used:5.0%}"
        print(f"{checkpoint.name:30} {figures}", flush=True)


if __name__ == "__main__":
    main()
