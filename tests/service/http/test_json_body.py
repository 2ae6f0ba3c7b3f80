"""JSON that would take far more memory to parse than to send."""

import gzip
from pathlib import Path

import pytest

from tests.support.clients import refusal
from tests.support.processes import serving


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


@pytest.mark.slow
def test_json_with_more_structure_than_any_request_is_refused_unparsed(net):
    """Parsing any of these takes 2 GB."""
    starts = {
        "/predict": b'{"instances":[',
        "/v2/models/net/infer": b'{"inputs":[',
        "/v2/repository/index": b'{"a":[',
    }
    with serving(net.path) as server:
        idle = peak_megabytes(server)
        for item, kind in ((b"[],", "arrays"), (b"{},", "objects")):
            items = gzip.compress(item * (2**26 // 3 - 10), 1)
            for path, start in starts.items():
                body = gzip.compress(start) + items + gzip.compress(b"0]}")
                reply = server.post(path, content=body, headers={"Content-Encoding": "gzip"})
                assert f"more {kind}" in refusal(reply, 413)
        assert peak_megabytes(server) - idle < 400
