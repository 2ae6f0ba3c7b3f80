"""The server's throughput with the check for unusual rows, as a share of that of the same bundle without it.

Each case is a bundle and data that it takes. Both servers get core 0 in turn, and wrk gets core 1.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.store import Bundle, read_bundle, write_bundle
from highwaynet.inputs.encodings.table import TableEncoding
from highwaynet.inputs.python_values import encode_values
from highwaynet.service.http.replies import dumps

from .harness import Post, binary_post, free_port, running, serve_command, wrk
from .overheads import SECONDS, compare

BODIES, ROUNDS = 16, 31
BINARY_ROWS, BINARY_CONNECTIONS = 256, 4
LOADS = ((1, 1), (1, 64), (64, 4))
"""Rows a request, and connections."""


def instances_of(bundle: Bundle, data: Path) -> list[object]:
    examples = read_examples(data, bundle.manifest.inputs)
    indices = examples.sample(BODIES * max(rows for rows, _ in LOADS))
    if bundle.signature.text:
        return [examples.records.texts[row] for row in indices]
    rows, encoding = examples.batch(bundle.signature, indices).array, bundle.signature.encoding
    return list(
        map(encoding.decode, rows)
        if isinstance(encoding, TableEncoding)
        else rows.reshape(len(rows), -1)
    )


def cases(bundle: Bundle, instances: list[object], port: int) -> Iterator[tuple[str, Post, int]]:
    """Yields each load's title, its request and its number of connections."""
    if not bundle.signature.text:
        rows = encode_values(instances[:BINARY_ROWS], bundle.signature).array
        yield (
            f"{BINARY_ROWS} rows as a binary tensor",
            binary_post(f"http://127.0.0.1:{port}", rows),
            BINARY_CONNECTIONS,
        )
    for count, connections in LOADS:
        yield f"{count} row(s) as JSON", post_to(port, instances, count), connections


def post_to(port: int, instances: list[object], rows: int) -> Post:
    first, *others = (
        dumps({"instances": instances[n * rows : (n + 1) * rows]}) for n in range(BODIES)
    )
    return Post(f"http://127.0.0.1:{port}/predict", first, other_bodies=tuple(others))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--case", type=Path, nargs=2, action="append", required=True, metavar=("BUNDLE", "DATA")
    )
    for path, data in parser.parse_args().case:
        bundle, ports = read_bundle(path), (free_port(), free_port())
        if bundle.unusual_model is None:
            raise SystemExit(f"{path} has no statistics, so there is nothing to compare")
        instances, manifest = (
            instances_of(bundle, data),
            bundle.manifest.model_copy(update={"usual_input": None}),
        )
        with tempfile.TemporaryDirectory() as folder:
            checked = write_bundle(Path(folder, "with", "m"), bundle)
            unchecked = write_bundle(
                Path(folder, "without", "m"), replace(bundle, manifest=manifest, unusual_model=None)
            )
            with (
                running(
                    serve_command(checked, ports[0]), {}, post_to(ports[0], instances, 1), "highway"
                ),
                running(
                    serve_command(unchecked, ports[1]),
                    {},
                    post_to(ports[1], instances, 1),
                    "without",
                ),
            ):
                both = zip(*(cases(bundle, instances, port) for port in ports), strict=True)
                for (title, first, connections), (_, second, _) in both:
                    rates = (partial(wrk, post, connections, SECONDS) for post in (first, second))
                    compare(f"{bundle.name}: {title}, {connections} connection(s)", *rates, ROUNDS)


if __name__ == "__main__":
    main()
