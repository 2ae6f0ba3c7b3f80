"""The data sets that are known by name, and downloaded once."""

import gzip
import io
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import InputError, first_line

MIRROR = "HIGHWAY_DATA_MIRROR"
CACHE = "HIGHWAY_DATA_CACHE"


@dataclass(frozen=True)
class Download:
    url: str
    sha256: dict[str, str]
    """Each file's hash after decompression, so that a mirror may compress it differently."""


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        {
            "train-images-idx3-ubyte": (
                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"
            ),
            "train-labels-idx1-ubyte": (
                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"
            ),
            "t10k-images-idx3-ubyte": (
                "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"
            ),
            "t10k-labels-idx1-ubyte": (
                "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"
            ),
        },
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        {
            "train-images-idx3-ubyte": (
                "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"
            ),
            "train-labels-idx1-ubyte": (
                "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"
            ),
            "t10k-images-idx3-ubyte": (
                "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"
            ),
            "t10k-labels-idx1-ubyte": (
                "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"
            ),
        },
    ),
}


def fetch(name: str) -> Path:
    """Returns the folder of a data set's IDX files, which are downloaded once and checked."""
    import pooch

    download = DOWNLOADS[name]
    mirror = os.environ.get(MIRROR)
    base = f"{mirror.rstrip('/')}/{name}" if mirror else download.url
    folder = Path(os.environ.get(CACHE) or pooch.os_cache("highwaynet"), name)

    def unpack(url: str, destination: str, _: Any) -> None:
        packed = io.BytesIO()
        pooch.HTTPDownloader(timeout=30)(url, packed, None)
        Path(destination).write_bytes(gzip.decompress(packed.getvalue()))

    for file, digest in download.sha256.items():
        try:
            pooch.retrieve(f"{base}/{file}.gz", f"sha256:{digest}", file, folder, downloader=unpack)
        except (OSError, ValueError, EOFError, zlib.error) as error:
            raise InputError(
                f"cannot download {base}/{file}.gz: {first_line(error)}. "
                f"Give a folder of its IDX files in place of `{name}`, or set {MIRROR}"
            ) from None
    return folder
