"""Writes predictions as Parquet."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .result_rows import Nested, ResultRows

ROW_GROUP_BYTES = 2**23


def write_parquet(file: BinaryIO, chunks: Iterable[ResultRows]) -> None:
    batches = map(_record_batch, chunks)
    first = next(batches)
    with pq.ParquetWriter(file, first.schema, use_dictionary=["label"]) as writer:
        for group in _row_groups(chain([first], batches)):
            writer.write_table(pa.Table.from_batches(group))


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """Yields one list, refilled, so that two groups are never in memory."""
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.nbytes) >= ROW_GROUP_BYTES:
            yield group
            group.clear()
            size = 0
    if group:
        yield group


def _record_batch(rows: ResultRows) -> pa.RecordBatch:
    columns = [
        *(
            pa.array(values, None if isinstance(values, np.ndarray) else pa.string())
            for values in rows.kept.values()
        ),
        *(pa.array(cells, pa.string()) for cells in rows.texts.values()),
        *map(pa.array, np.ascontiguousarray(rows.numbers.T)),
        *(pa.array(column.cells, _nested_type(column)) for column in rows.nested.values()),
        *map(pa.array, rows.flags.values()),
    ]
    return pa.record_batch(columns, names=rows.names)


def _nested_type(column: Nested) -> pa.DataType:
    nested = pa.string() if column.holds_text else pa.float32()
    for _ in range(column.depth):
        nested = pa.list_(nested)
    return nested
