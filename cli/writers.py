"""Chooses where `highway predict` writes, and in which format."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..bundle.format.staging import check_writable, staged_file
from ..core.errors import InputError
from .csv_writer import write_csv
from .result_rows import ResultRows

Writer = Callable[[Iterable[ResultRows]], list[str]]
"""Writes all the chunks, and returns its warnings. A file is written whole or not at all."""


def choose_writer(out: Path | None, data: Path) -> Writer:
    """Raises now whatever can be foreseen, so that it comes before the slow work. It creates nothing."""
    if out is None:
        return partial(write_csv, sys.stdout.write)
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise InputError(f"{out} cannot be the output; name a file that ends in .csv or .parquet")
    if out.exists() and data.exists() and out.samefile(data):
        raise InputError(f"--out would replace the data, {data}; name another file")
    check_writable(out.parent)

    if out.suffix.lower() == ".csv":

        def write_csv_file(chunks: Iterable[ResultRows]) -> list[str]:
            with staged_file(out) as file:
                return write_csv(lambda line: file.write(line.encode()), chunks)

        return write_csv_file

    from .parquet_writer import write_parquet  # It needs the parquet extra.

    def write_parquet_file(chunks: Iterable[ResultRows]) -> list[str]:
        with staged_file(out) as file:
            write_parquet(file, chunks)
        return []

    return write_parquet_file
