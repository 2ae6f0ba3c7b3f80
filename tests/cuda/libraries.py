"""Builds the stand-in: libraries on which the real CUDA provider runs with no GPU."""

import os
import re
import subprocess
from pathlib import Path

from highwaynet.bundle.runtime.ort_setup import ort
from tests.support.tools import NATIVE

SOURCES = Path(__file__).with_name("standin")
PROVIDER = Path(ort.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
HEADERS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"


def build(folder, library, sources, wanted, *flags):
    """The functions that are wanted and not written return success."""
    written = set(re.findall(r"(\w+)\(", "".join((SOURCES / name).read_text() for name in sources)))
    (folder / "rest.c").write_text(
        "".join(f"int {name}() {{ return 0; }}\n" for name in set(wanted) - written)
    )
    command = [
        "gcc",
        "-O1",
        "-shared",
        "-fPIC",
        f"-I{HEADERS}",
        f"-I{NATIVE}",
        *(SOURCES / name for name in sources),
    ]
    subprocess.run([*command, "rest.c", *flags, "-lm", "-o", library], cwd=folder, check=True)


def build_standin(folder):
    """Returns the environment of a process on it. Its library path ends in cuDNN's folder."""
    cudnn = folder / "cudnn"
    cudnn.mkdir()
    wanted = re.findall(
        r" ((?:__)?cu\w+)", subprocess.check_output(["nm", "-D", "-u", PROVIDER], text=True)
    )
    blas = "".join(f"{name};" for name in wanted if re.match("cublas(?!Lt)", name))
    (folder / "versions.map").write_text(
        f"libcublas.so.13 {{global: {blas}}};\n"
        "libcublasLt.so.13 {global: cublasLt*;};\n"
        "libcudart.so.13 {global: cuda*; __cuda*;};\n"
    )
    flags = ["-Wl,--version-script=versions.map", f'-DHOST_KERNEL="{SOURCES / "host_kernel.cpp"}"']
    build(folder, "libcudart.so.13", ["runtime.c", "kernels.c", "driver.c"], wanted, *flags)
    for name in ("libcublas.so.13", "libcublasLt.so.13", "libcuda.so.1", "libcurand.so.10"):
        (folder / name).symlink_to("libcudart.so.13")

    looked_up = [
        name.decode() for name in re.findall(rb"cudnn[A-Z]\w+(?=\0)", PROVIDER.read_bytes())
    ]
    build(cudnn, "libcudnn.so.9", ["cudnn.c"], looked_up, folder / "libcudart.so.13")
    return {
        "LD_LIBRARY_PATH": f"{folder}:{cudnn}",
        "STANDIN_KERNEL_SOURCE": str(NATIVE),
        "STANDIN_KERNEL_CACHE": str(folder),
    }
