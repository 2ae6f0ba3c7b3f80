import shutil

import pytest
from torch import nn

from highwaynet.bundle.runtime.ort_setup import ort
from highwaynet.export import export
from tests.cuda.libraries import HEADERS, PROVIDER, build_standin
from tests.support import zoo
from tests.support.tools import missing


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    """The environment of a process on the stand-in."""
    if not PROVIDER.exists() or not ort.cuda_version.startswith("13."):
        pytest.skip("the stand-in is for onnxruntime-gpu with CUDA 13 on Linux")
    if list(PROVIDER.parents[2].glob("nvidia/cu13/lib/libcudart*")):
        pytest.skip(
            "CUDA's real libraries are installed, and would be loaded in place of the stand-in"
        )
    if not all(map(shutil.which, ("gcc", "g++", "nm", "c++filt"))):
        missing("the stand-in needs gcc, g++ and binutils")
    if not (HEADERS / "driver_types.h").exists():
        missing(f"the stand-in needs CUDA's headers, and {HEADERS} has none; set CUDA_HOME")

    return build_standin(tmp_path_factory.mktemp("standin"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The stand-in can compute everything around its stack."""
    stem = nn.Linear(zoo.FEATURES, zoo.WIDTH, bias=False)
    head = nn.Linear(zoo.WIDTH, zoo.CLASSES, bias=False)
    module = zoo.seeded(lambda: nn.Sequential(stem, zoo.Layer(), zoo.Layer(), head))
    out = tmp_path_factory.mktemp("cuda") / "m"
    return module, export(module, out=out, data=zoo.rows_for((zoo.FEATURES,))).path
