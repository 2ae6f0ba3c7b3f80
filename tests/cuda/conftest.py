"""Builds the stand-in: libraries on which the real CUDA provider loads, captures and replays, computing nothing."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from highwaynet.bundle.runtime import ort

SOURCE = Path(__file__).with_name("standin.c")
PROVIDER = Path(ort.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
HEADERS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    """The environment in which a process runs on the stand-in."""
    if not PROVIDER.exists() or not ort.cuda_version.startswith("13."):
        pytest.skip("the stand-in is for onnxruntime-gpu with CUDA 13 on Linux")
    if not (shutil.which("gcc") and shutil.which("nm")):
        pytest.skip("the stand-in needs gcc and nm")
    if not (HEADERS / "driver_types.h").exists():
        pytest.skip(f"the stand-in needs CUDA's headers, and {HEADERS} has none; set CUDA_HOME")
    if list(PROVIDER.parents[2].glob("nvidia/cu13/lib/libcudart*")):
        pytest.skip("CUDA's real libraries are installed, and would be loaded in place of the stand-in")

    folder = tmp_path_factory.mktemp("standin")
    wanted = re.findall(r" ((?:__)?cu\w+)", subprocess.check_output(["nm", "-D", "-u", PROVIDER], text=True))
    written = set(re.findall(r"(\w+)\(", SOURCE.read_text()))
    (folder / "rest.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in wanted if name not in written))
    blas = "".join(f"{name};" for name in wanted if re.match("cublas(?!Lt)", name))
    (folder / "versions.map").write_text(
        f"libcublas.so.13 {{global: {blas}}};\n"
        "libcublasLt.so.13 {global: cublasLt*;};\n"
        "libcudart.so.13 {global: cuda*; __cuda*;};\n"
    )
    flags = ["-shared", "-fPIC", f"-I{HEADERS}", "-Wl,--version-script=versions.map"]
    subprocess.run(["gcc", *flags, SOURCE, "rest.c", "-o", "libcudart.so.13"], cwd=folder, check=True)
    for name in ("libcublas.so.13", "libcublasLt.so.13", "libcuda.so.1", "libcurand.so.10"):
        (folder / name).symlink_to("libcudart.so.13")
    return {"LD_LIBRARY_PATH": str(folder)}
