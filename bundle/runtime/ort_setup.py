"""onnxruntime, imported and configured in one place."""

import os
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read once, by the import below.

import onnxruntime as ort

__all__ = ["cpu_quota", "ort", "session_options"]

FATAL_ONLY = 4  # Every error also arrives as an exception, which is reported with its context.
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""In cgroup v2, and in v1."""


def session_options(threads: int, *, shapes_vary: bool = False) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = threads
    # A spinning thread takes its core from the event loop, and uses up a container's quota.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A pattern saves about a tenth of a small run. But one is kept for each shape that is ever
    # seen, and it takes a block of memory beside those of that shape's first run.
    options.enable_mem_pattern = not shapes_vary
    return options


def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Returns how many cores this process may keep busy. onnxruntime would use all the host's."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    for names in QUOTA_FILES:
        if all((cgroup / name).exists() for name in names):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdigit():  # No limit is "max" or "-1".
                return max(1, min(cores, int(quota) // int(period)))
    return cores
