"""Installing from a wheel and from a git URL, with and without a C compiler: `make test-install`.

Both start from the last commit. The new environment borrows this one's dependencies.
"""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import FIXTURES
from tests.support.processes import running
from tests.support.tools import ROOT

pytestmark = pytest.mark.install

FIXTURE = FIXTURES / "format-2"
RUNTIME_FILES = (
    "analysis/page",
    "bundle/runtime/native/stack.cu",
    "bundle/runtime/native/stack.h",
    "service/http/api_static",
    "service/http/static",
)


@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_serves(source, compiler, tmp_path):
    def run(*command, env=os.environ | {"CC": compiler}):
        subprocess.run(command, check=True, cwd=tmp_path, env=env)

    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python"]
    install = [*pip, "install", "--no-deps", "--no-cache-dir"]
    if source == "git":
        run(*install, f"git+{ROOT.as_uri()}")
    else:  # The wheel is built from a source distribution, which must therefore be complete.
        run("git", "clone", "--quiet", ROOT, "clone")
        run(sys.executable, "-m", "build", "clone", "--outdir", "dist")
        run(*install, *tmp_path.glob("dist/*.whl"), env=os.environ | {"CC": "no-such-compiler"})
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    listed = ["git", "ls-tree", "-r", "--name-only", "HEAD", "--", *RUNTIME_FILES]
    files = subprocess.check_output(listed, cwd=ROOT, text=True).split()
    assert len(files) > len(RUNTIME_FILES)
    assert [file for file in files if not (site / "highwaynet" / file).exists()] == []

    expected = json.loads((FIXTURE / "expected.json").read_text())
    with running(
        "serve", FIXTURE / "bundle", command=[Path(tmp_path, "venv/bin/highway")], cwd=tmp_path
    ) as server:
        predictions = server.predict(expected["rows"], gates="full").json()["predictions"]
        np.testing.assert_allclose(
            [p["gates"] for p in predictions], np.swapaxes(expected["gates"], 0, 1), atol=1e-5
        )
        fused = server.get("/v1/models/bundle").json()["fused"]
        said = server.log.count("runs unfused, which is slower: the fused operator was not built")
        assert (fused, said) == ((len(expected["gates"]), 0) if compiler == "cc" else (0, 1))
