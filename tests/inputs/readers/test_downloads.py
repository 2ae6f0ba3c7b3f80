"""Named data sets, from a mirror on this machine."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from highwaynet.inputs import InputError
from highwaynet.inputs.readers import downloads, read_dataset
from tests.inputs.readers.test_idx import X, write_idx


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves tiny files under MNIST's names."""
    (folder := tmp_path / "served" / "mnist").mkdir(parents=True)
    write_idx(folder, "{split}-{part}-idx{rank}-ubyte.gz", gzip.compress)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HIGHWAY_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("HIGHWAY_DATA_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(tmp_path)
        yield folder
        server.shutdown()


def test_it_downloads_once_and_again_only_to_repair_the_cache(mirror, tmp_path, monkeypatch):
    hashes = {
        path.stem: hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()
        for path in mirror.iterdir()
    }
    assert hashes.keys() == downloads.DOWNLOADS["mnist"].sha256.keys()
    monkeypatch.setitem(downloads.DOWNLOADS, "mnist", downloads.Download("", hashes))
    read_dataset("mnist")
    (tmp_path / "cache/mnist/train-images-idx3-ubyte").write_bytes(b"damaged")
    read_dataset("mnist")
    for path in mirror.iterdir():
        path.unlink()
    np.testing.assert_array_equal(read_dataset("mnist").train.records.rows, X)


@pytest.mark.parametrize(
    ("name", "cause"), [("mnist", "SHA256 hash .* does not match"), ("fashion-mnist", "404")]
)
def test_a_wrong_or_absent_file_is_refused_and_not_kept(name, cause, mirror, tmp_path):
    with pytest.raises(
        InputError, match=f"cannot download.*train-images.*{cause}.*folder of its IDX files"
    ):
        read_dataset(name)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
