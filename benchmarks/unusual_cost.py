"""The server's throughput with the check for unusual rows, as a share of that of the same bundle without it.

Each case is a bundle and data that it takes. Both servers get core 0 in turn, and wrk gets core 1.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.store import Bundle, read_bundle, write_bundle
from highwaynet.inputs.encodings.table import TableEncoding
from highwaynet.service.http.replies import dumps

from .harness import Post, free_port, running, serve_command, wrk
from .overheads import SECONDS, compare

BODIES, ROUNDS = 16, 31
LOADS = ((1, 1), (1, 64), (64, 4))
"""Rows a request, and connections."""


def instances_of(bundle: Bundle, data: Path) -> list[object]:
    examples = read_examples(data, bundle.manifest.inputs)
    indices = examples.sample(BODIES * max(rows for rows, _ in LOADS))
    if bundle.signature.text:
        return [examples.records.texts[row] for row in indices]
    rows, encoding = examples.batch(bundle.signature, indices).array, bundle.signature.encoding
    return list(map(encoding.decode, rows) if isinstance(encoding, TableEncoding) else rows.reshape(len(rows), -1))


def post_to(port: int, instances: list[object], rows: int) -> Post:
    first, *others = (dumps({"instances": instances[n * rows : (n + 1) * rows]}) for n in range(BODIES))
    return Post(f"http://127.0.0.1:{port}/predict", first, other_bodies=tuple(others))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", type=Path, nargs=2, action="append", required=True, metavar=("BUNDLE", "DATA"))
    for path, data in parser.parse_args().case:
        bundle, ports = read_bundle(path), (free_port(), free_port())
        if bundle.unusual_model is None:
            raise SystemExit(f"{path} has no statistics, so there is nothing to compare")
        instances, manifest = instances_of(bundle, data), bundle.manifest.model_copy(update={"usual_input": None})
        with tempfile.TemporaryDirectory() as folder:
            without = write_bundle(Path(folder, "m"), replace(bundle, manifest=manifest, unusual_model=None))
            with (
                running(serve_command(bundle.path, ports[0]), {}, post_to(ports[0], instances, 1), "highway"),
                running(serve_command(without, ports[1]), {}, post_to(ports[1], instances, 1), "without"),
            ):
                for rows, connections in LOADS:
                    rates = (partial(wrk, post_to(port, instances, rows), connections, SECONDS) for port in ports)
                    compare(f"{bundle.name}: {rows} row(s) a request, {connections} connection(s)", *rates, ROUNDS)


if __name__ == "__main__":
    main()
