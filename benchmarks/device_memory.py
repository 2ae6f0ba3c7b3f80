"""The most device memory that a bundle asks for, with the real CUDA provider on stand-in libraries.

It counts what onnxruntime allocates. A GPU also holds each process's context, and what cuBLAS and
cuDNN take for themselves. It needs what `make test-native` needs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cuda.libraries import build_standin

MIB = 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | build_standin(Path(folder)) | {"STANDIN_SKIPS_KERNEL": "1"}
        for bundle in args.bundles:
            command = [sys.executable, "-m", "tests.cuda.vary_lengths", bundle]
            report = json.loads(subprocess.check_output(command, env=env))
            print(bundle)
            for stage, counts in report.items():
                peak = counts["peak_device_bytes"] / MIB
                print(
                    f"  {stage}: {peak:,.0f} MiB at the peak, {counts['plans_built']} cuDNN plans"
                )


if __name__ == "__main__":
    main()
