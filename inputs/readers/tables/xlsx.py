"""Reads a sheet of an Excel workbook as a grid."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from ....core.errors import FileWarning, InputError, first_line, listed, quoted
from ...encodings.cells import match_key
from ...encodings.typed_cells import cell_text
from .grid import Grid, Row, SizeLimit, filled_width, find_name

MAX_UNPACKED_BYTES = 2**28  # The sheet is held in memory, since parsing it is too slow to do twice.
MAX_ROWS = 2**20  # As in Excel.
USUAL_CELL_CHARACTERS = 8
HEADER_ROWS = 20
ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F)_")
"""Of a control character such as a carriage return, or of an underscore."""
MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def open_xlsx(path: Path, sheet_name: str | None, known: Collection[str]) -> Grid:
    """Reads the sheet of that name, or else the one whose header has the known names.

    A cell gives its stored value, however it is shown.
    """
    limit = SizeLimit(path, MAX_UNPACKED_BYTES)
    name = str(path)
    notes = []
    with _errors(path):
        # zipfile never unpacks more of a member than its stated size.
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limit.check(size)
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            title, *others = _choose_sheets(book.worksheets, sheet_name, known, path)
            if others:
                name += f" (sheet {quoted(title)}; --sheet picks another)"
                read = f"read the sheet {quoted(title)} of "
                unread = f", and not {listed(others, 5)}; --sheet picks another"
                notes.append(FileWarning(str(path), before=read, after=unread))
            rows = list(limit.checked(_rows(book[title], path, name)))
            _fill_merged_cells(rows, book[title], limit)
    width = max((filled_width(cells) for _, cells in rows), default=0)
    limit.check(width * len(rows))

    def padded_rows() -> Iterator[Row]:
        for number, cells in rows:
            yield number, cells[:width] + [""] * (width - len(cells))

    size = min(size, width * len(rows) * USUAL_CELL_CHARACTERS)
    return Grid(name, padded_rows, size, warnings=tuple(notes))


@contextmanager
def _errors(path: Path) -> Iterator[None]:
    try:
        # openpyxl warns of the features that it skips.
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError, OSError):
        raise
    except Exception as error:  # A damaged workbook makes openpyxl raise errors of many kinds.
        raise InputError(
            f"{path} cannot be read as a workbook ({first_line(error)}); "
            "save it again as .xlsx, with no password"
        ) from None


def _choose_sheets(
    sheets: list[Any], name: str | None, known: Collection[str], path: Path
) -> list[str]:
    """Returns the title of the sheet to read, and then of any others that might have been meant."""
    titles = [sheet.title for sheet in sheets]
    if name is None:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        return _best_first(list(filter(_has_values, visible)), known, path) or titles[:1]
    found = find_name(name, titles)
    if not found:
        raise InputError(
            f"{path} has no sheet {quoted(name)} for --sheet; it has {listed(titles, 20)}"
        )
    return [found]


def _best_first(sheets: list[Any], known: Collection[str], path: Path) -> list[str]:
    """Ranks sheets by the known names in their headers, and then by their numbers of columns."""
    keys = set(map(match_key, known))
    ranks = {}
    for sheet in sheets:
        filled = ([_text(cell) for cell in row if cell.value is not None] for row in _cells(sheet))
        header: list[str] = max(islice(filter(None, filled), HEADER_ROWS), key=len)
        ranks[sheet.title] = (len(keys & set(map(match_key, header))), len(header))
    titles = sorted(ranks, key=ranks.__getitem__, reverse=True)
    # With no name to tell them apart, only the first sheet is chosen for being the widest.
    rivals = [title for title in ranks if ranks[title][0] == ranks[titles[0]][0]]
    if any(ranks[title] >= ranks[rivals[0]] for title in rivals[1:]):
        raise InputError(
            f"{path} has the sheets {listed(rivals, 10)}, any of which may be the table; "
            "name one with --sheet"
        )
    return titles


def _has_values(sheet: Any) -> bool:
    return any(cell.value is not None for row in _cells(sheet) for cell in row)


def _rows(sheet: Any, path: Path, name: str) -> Iterator[Row]:
    """Yields each row, with a formula's stored result."""
    results = None
    for number, cells in enumerate(_cells(sheet), 1):
        if results is None and any(cell.data_type == "f" for cell in cells):
            results = islice(_results(path, sheet.title), number - 1, None)
        shown = cells if results is None else next(results)
        for cell, result in zip(cells, shown, strict=True):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise InputError(
                    f"{name}, cell {cell.coordinate} has a formula with no stored result; "
                    "open the workbook in a spreadsheet program, and save it again"
                )
        yield number, list(map(_text, shown))


def _text(cell: Any) -> str:
    if cell.data_type == "e" and cell.value == "#N/A":
        return ""
    if isinstance(cell.value, str):
        return ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), cell.value)
    return cell_text(cell.value)


def _results(path: Path, title: str) -> Iterator[tuple[Any, ...]]:
    """Reads a sheet again, since openpyxl gives either its formulas or their results."""
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        yield from _cells(book[title])


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    # Some programs state them wrongly, which would lose rows.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > MAX_ROWS:
            raise ValueError(f"it has more than {MAX_ROWS:,} rows")
        yield row


def _fill_merged_cells(rows: list[Row], sheet: Any, limit: SizeLimit) -> None:
    """Gives a cell that is merged down a column its value in each row."""
    # openpyxl lists no merged cells in a read-only sheet.
    with sheet._get_source() as xml:
        ranges = [range_boundaries(name.decode()) for name in MERGED_RANGE.findall(xml.read())]
    characters = 0
    for column, top, _, bottom in ranges:
        if not (column and top and bottom) or top > len(rows):
            continue
        _, top_cells = rows[top - 1]
        if column > len(top_cells):
            continue
        value = top_cells[column - 1]
        for _, cells in rows[top:bottom]:
            characters += len(value) + column
            limit.check(characters)
            if filled_width(cells):
                cells += [""] * (column - len(cells))
                cells[column - 1] = value
