"""Each CPU kernel against float64: as installed, under AddressSanitizer, and NEON emulated."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from highwaynet.bundle.runtime.native.library import OperatorUnavailable, cpu_kernel
from tests.support import stacks
from tests.support.tools import NATIVE, missing

ACTIVATIONS = list(stacks.ACTIVATIONS)
OWN_KERNELS = ["avx512", "avx2"] if platform.machine() == "x86_64" else ["neon"]
NO_SUCH_KERNEL = 77
BUILDS = {
    "sanitized": ["gcc", "-O1", "-fsanitize=address"],
    "emulated": ["aarch64-linux-gnu-gcc", "-O2", "-static"],
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Builds each on first use."""
    folder = tmp_path_factory.mktemp("kernels")

    def program(build, source="run_kernel.c"):
        if not shutil.which(BUILDS[build][0]):
            missing(f"the {build} kernel needs {BUILDS[build][0]}")
        built = folder / f"{build}-{Path(source).stem}"
        if not built.exists():
            sources = [Path(__file__).with_name(source), *NATIVE.glob("[acn]*.c")]
            flags = ["-Wall", "-Werror", "-ffp-contract=fast", f"-I{NATIVE}"]
            subprocess.run([*BUILDS[build], *flags, *sources, "-o", built], check=True)
        return built

    return program


@pytest.fixture(
    scope="module",
    params=[
        *((name, "installed") for name in OWN_KERNELS),
        *(pytest.param((name, "sanitized"), marks=pytest.mark.native) for name in OWN_KERNELS),
        pytest.param(("neon", "emulated"), marks=pytest.mark.native),
    ],
    ids="-".join,
)
def kernel(request, programs):
    name, how = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIGHWAY_CPU_KERNEL", name)
        if how == "emulated":
            emulator = [
                shutil.which("qemu-aarch64") or missing("the NEON kernel needs qemu-aarch64")
            ]
        else:
            emulator = []
            try:
                assert cpu_kernel() == name
            except OperatorUnavailable as reason:
                (pytest.skip if "no such kernel" in str(reason) else missing)(str(reason))
        if how == "installed":
            yield stacks.in_onnxruntime
        else:
            with stacks.in_process([*emulator, programs(how)], dict(os.environ)) as run:
                yield run


def test_every_width_from_1_to_300(kernel):
    for width in range(1, 301):
        rows = 1 + width % 7 if width > 100 else [1, 5, 67][width % 3]
        layers = 2 if width < 130 else 1
        maps = 2 + width // 7 % 2
        stacks.check_kernel(kernel, width, rows, width, layers, maps, ACTIVATIONS[width % 7])


@pytest.mark.parametrize("width", [5, 18])
def test_every_row_count_past_two_blocks(width, kernel):
    """A block with rows in the lanes has 16, 24 or 64. Any other has 36, in tiles of 4 or 6."""
    for rows in range(136):
        stacks.check_kernel(kernel, rows, rows, width, 2, 2 + rows // 7 % 2, ACTIVATIONS[rows % 7])


@pytest.mark.parametrize(("width", "blocks"), [(97, [36]), (300, [24, 36])])
def test_row_counts_around_the_blocks_of_wide_layers(width, blocks, kernel):
    for rows in (*(block + step for block in blocks for step in (-1, 0, 1)), 2 * blocks[-1] + 1):
        stacks.check_kernel(kernel, rows, rows, width, 1, 2 + rows % 2, "relu")


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    rows=st.integers(1, 70),
    width=st.integers(1, 40),
    # Means are written a vector's worth of layers at a time.
    layers=st.sampled_from([1, 3, 4, 5, 8, 9, 16, 17]),
    maps=st.sampled_from([2, 3]),
    activation=st.sampled_from(ACTIVATIONS),
)
def test_deep_stacks(kernel, seed, rows, width, layers, maps, activation):
    stacks.check_kernel(kernel, seed, rows, width, layers, maps, activation)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_and_gates_over_all_of_float32(activation, kernel):
    """H and T both have x itself for a pre-activation."""
    sizes = np.concatenate(
        [np.geomspace(1e-38, 1e37, 300), np.linspace(0, 20, 1000), np.linspace(80, 110, 100)]
    )
    x = np.concatenate([sizes, -sizes]).astype(np.float32)[:, None]
    for gate_weight, gate_bias in ((1, 0), (0, 100)):
        weights = np.array([[[[1], [gate_weight]], [[0], [gate_bias]]]], np.float32)
        y, gates, _ = kernel(x, weights, activation, True)
        stacks.check_layer(x, weights[0], activation, y, gates)


def test_an_infinite_input_never_gives_a_finite_row(kernel):
    x, weights = stacks.random_case(0, 3, 9, 2, 2)
    x[:] = 1
    x[:, 4] = [np.inf, 1, -np.inf]
    for activation in ACTIVATIONS:
        y, _, _ = kernel(x, weights, activation, False)
        assert np.isfinite(y).all(1).tolist() == [False, True, False]


@pytest.mark.native
@pytest.mark.parametrize(
    ("name", "build"), [*((name, "sanitized") for name in OWN_KERNELS), ("neon", "emulated")]
)
def test_scores_of_any_number_of_rows_and_values(name, build, programs):
    command = [programs(build, "check_scores.c")]
    if build == "emulated":
        command.insert(0, shutil.which("qemu-aarch64") or missing("it needs qemu-aarch64"))
    result = subprocess.run(command, env=os.environ | {"HIGHWAY_CPU_KERNEL": name}, check=False)
    if result.returncode == NO_SUCH_KERNEL:
        pytest.skip(f"this processor has no {name}")
    assert result.returncode == 0
