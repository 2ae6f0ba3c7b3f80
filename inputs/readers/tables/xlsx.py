"""Reads a sheet of an Excel workbook as a grid."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from ....core.errors import InputError, first_line, listed, quoted
from .grid import Grid, Row, SizeLimit, cell_text, filled_width
from .layout import find_name

MAX_UNPACKED_BYTES = 2**28  # The sheet is held in memory, since parsing it is too slow to do twice.
MAX_ROWS = 2**20  # As in Excel.
MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def open_xlsx(path: Path, sheet_name: str | None) -> Grid:
    """Without a name, it reads the first visible sheet that is not empty."""
    limit = SizeLimit(path, MAX_UNPACKED_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:  # It never unpacks more of a member than this says.
            limit.check(size := sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),
            ExitStack() as stack,
        ):  # It warns of features that it skips.

            @cache
            def workbook(*, results: bool) -> Any:
                return stack.enter_context(
                    closing(openpyxl.load_workbook(path, read_only=True, data_only=results))
                )

            title, *others = _choose_sheets(workbook(results=False).worksheets, sheet_name, path)
            name = f"{path} (sheet {quoted(title)}; --sheet picks another)" if others else str(path)
            rows = list(
                limit.checked(_rows(lambda results: _cells(workbook(results=results)[title]), name))
            )
            _fill_merged_cells(rows, workbook(results=False)[title], limit)
    except (InputError, MemoryError, OSError):
        raise
    except Exception as error:  # A damaged workbook makes openpyxl raise errors of many kinds.
        raise InputError(
            f"{path} cannot be read as a workbook ({first_line(error)}); save it again as .xlsx, with no password"
        ) from None
    width = max((filled_width(cells) for _, cells in rows), default=0)
    limit.check(width * len(rows))
    on_sheets = (
        f"read the sheet {quoted(title)} of {path}, and not {listed(others, 5)}; --sheet picks another",
    )

    def padded_rows() -> Iterator[Row]:
        return ((number, cells[:width] + [""] * (width - len(cells))) for number, cells in rows)

    return Grid(
        name, padded_rows, min(size, width * len(rows) * 8), warnings=on_sheets if others else ()
    )


def _choose_sheets(sheets: list[Any], name: str | None, path: Path) -> list[str]:
    """Returns the title of the sheet to read, and then those of any others that might have been meant."""
    titles = [sheet.title for sheet in sheets]
    if name is not None:
        if found := name if name in titles else find_name(name, titles):
            return [found]
        raise InputError(
            f"{path} has no sheet {quoted(name)} for --sheet; it has {listed(titles, 20)}"
        )
    visible = (sheet for sheet in sheets if sheet.sheet_state == "visible")
    used = [
        each.title
        for each in visible
        if any(cell.value is not None for row in _cells(each) for cell in row)
    ]
    return used or titles[:1]


def _fill_merged_cells(rows: list[Row], sheet: Any, limit: SizeLimit) -> None:
    """Gives a cell that is merged down a column its value in each row. openpyxl lists none in a read-only sheet."""
    with sheet._get_source() as xml:
        ranges = [range_boundaries(name.decode()) for name in MERGED_RANGE.findall(xml.read())]
    characters = 0
    for column, top, _, bottom in ranges:
        if column and top and bottom and top <= len(rows) and column <= len(rows[top - 1][1]):
            value = rows[top - 1][1][column - 1]
            for _, cells in rows[top:bottom]:
                limit.check(characters := characters + len(value) + column)
                if filled_width(cells):
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = value


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs state them wrongly, which would lose rows.
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > MAX_ROWS:
            raise ValueError(f"it has more than {MAX_ROWS:,} rows")
        yield row


def _rows(read: Callable[[bool], Iterator[tuple[Any, ...]]], name: str) -> Iterator[Row]:
    """Yields each row, with a formula's stored result. `read` gives the cells with their results, or their formulas."""
    results = None
    for number, cells in enumerate(read(False), 1):
        if results is None and any(cell.data_type == "f" for cell in cells):
            results = islice(read(True), number - 1, None)
        shown = cells if results is None else next(results)
        for cell, result in zip(cells, shown, strict=True):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise InputError(
                    f"{name}, cell {cell.coordinate} has a formula with no stored result; "
                    "open the workbook in a spreadsheet program, and save it again"
                )
        yield number, [cell_text(cell.value) for cell in shown]
