"""Writes predictions as Parquet."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..bundle.outputs import LABEL
from .result_rows import Column, ResultRows

ROW_GROUP_BYTES = 2**23


def write_parquet(file: BinaryIO, chunks: Iterable[ResultRows]) -> None:
    batches = map(_record_batch, chunks)
    first = next(batches)
    labels = [name for name in first.schema.names if name.endswith(LABEL)]
    with pq.ParquetWriter(file, first.schema, use_dictionary=labels) as writer:
        for group in _row_groups(chain([first], batches)):
            writer.write_table(pa.Table.from_batches(group))


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """Yields one list, refilled, so that two groups are never in memory."""
    group = []
    size = 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= ROW_GROUP_BYTES:
            yield group
            group.clear()
            size = 0
    if group:
        yield group


def _record_batch(rows: ResultRows) -> pa.RecordBatch:
    columns = []
    for values in rows.kept.values():
        if isinstance(values, np.ndarray):
            columns.append(pa.array(values))
        else:
            columns.append(pa.array(values, pa.string()))
    for result in rows.results:
        for column in result.columns():
            columns.append(pa.array(column.cells, _arrow_type(column), mask=column.is_empty))
    return pa.record_batch(columns, names=rows.names)


def _arrow_type(column: Column) -> pa.DataType:
    nested = pa.type_for_alias(column.dtype)
    for _ in range(column.depth or 0):
        nested = pa.list_(nested)
    return nested
