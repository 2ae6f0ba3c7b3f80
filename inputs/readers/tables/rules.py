"""The rules by which a table is found in a file, in their order, and those for its header.

The known names are those that the flags give, and those of the model's columns. Wherever two
readings fit, the file is refused, and the message names the flag or the fix that decides.

A delimiter is a comma, a semicolon, a tab, a bar or spaces. Quotes may be Excel's and pandas',
Spark's and R's, or the escapes of a PostgreSQL or MySQL dump. A byte order mark, CRLF, and the case
and spacing of the columns' names make no difference.

A name in backticks is that of the module in this folder that has the details.

1. `sample`: The table starts at the row with the most known names. With none, it starts at the
   first row that is too full to be a title.
2. `delimiter`: A text file's delimiter is the one that finds the most known names. Failing that, it
   is the one that leaves no other in the first row, makes the most rows equally long, or finds the
   most digits in numbers. Columns that are `aligned` count as one more delimiter.
3. `quoting`: Its quotes and escapes are those of the one writer that fits the whole file.
4. The first row is the header, unless it is like the rows below it. If it has only numbers, the
   known names or those rows must bear that out.
5. A header that is one cell short stands over row names, as R writes them.
6. `notes`: Closing lines that are marked or set off, and are unlike the rows, are notes.
7. `summaries`: A row whose numbers are the totals or the statistics of others is left out.
8. `body`: So are empty lines, a repeated header, and rows of empty cells that pad the table.
9. `scan`: Every other row is data. One of another length is among the `misfits`.

A format with a schema, which is Parquet or JSON Lines, needs only the seventh.
"""

import re
from collections.abc import Collection, Sequence
from statistics import multimode

from ....core.errors import InputError, quoted
from ...encodings.cells import is_missing_number, is_number, match_key, normalize, read_number
from .grid import Grid, Layout, are_mostly_numbers, column_cells, filled, filled_width, is_word
from .sample import Sample, are_numbers

MIN_ROWS = 10  # To tell that a number is not among those of its column.
MIN_SURE_COUNT = 6  # Fewer numbers than this may count up by chance.
OWN_NAME = re.compile(r"(.*[ _.])?(id|index|name|n[or]?|num(ber)?|rank|row|#)")
"""What a column of row names is called, if the header does name it."""


def find_layout(
    grid: Grid,
    known: Collection[str],
    *,
    no_header: bool,
    header: bool = False,
    all_rows: bool = False,
) -> Layout:
    if grid.has_schema:
        line, cells = next(grid.rows(), (0, []))
        if not cells:
            raise InputError(f"{grid.name} is empty")
        return Layout(grid, line, cells, cells, len(cells), len(cells), all_rows=all_rows)
    sample = Sample(grid, grid.rows(), known)
    if not sample.rows:
        raise InputError(f"{grid.name} is empty")
    names = None if no_header else _find_names(sample, is_told=header)
    if names is None:
        return _numbered_layout(sample, all_rows)
    _check_titles(sample)
    line = sample.lines[sample.start]
    width = filled_width(names)
    max_cells = max(len(names), _usual_length(sample.later_rows))
    return Layout(grid, line, sample.first_row, names, width, max_cells, all_rows=all_rows)


def _usual_length(rows: list[list[str]]) -> int:
    return min(multimode(map(len, rows)), default=0)


def _find_names(sample: Sample, *, is_told: bool) -> list[str] | None:
    """Returns a name for each cell of a row, or None if the first row is data."""
    names = sample.first_row
    if _has_row_names(sample) and (is_told or _is_header(["", *names], sample)):
        return ["", *names]
    if is_told:
        return names
    is_header = _is_header(names, sample)
    if are_numbers(names) and not _is_sure(is_header, sample):
        raise InputError(
            f"{sample.grid.where(sample.lines[sample.start])} has only numbers, which may be the "
            "columns' names or a row of data; pass --header or --no-header"
        )
    return names if is_header else None


def _is_header(cells: list[str], sample: Sample) -> bool:
    """Returns whether these cells of the first row name the columns.

    A known name settles it, and so does a word over a column of numbers. Otherwise each cell that
    could be a value of its column counts against, and each that could not counts for.
    """
    rows = [row for row in sample.later_rows if row != cells]
    numbers = []
    numbers_recur = []
    known_words = 0
    new_words = 0
    for index, cell in enumerate(cells):
        if is_missing_number(cell):
            continue
        values = column_cells(rows, index)
        recurs = cell.strip() in values
        if match_key(cell) in sample.keys and not recurs:
            return True
        if is_number(cell):
            numbers.append(match_key(cell))
            numbers_recur.append(recurs)
        elif are_mostly_numbers(values):
            return True
        elif recurs:
            known_words += 1
        elif values and 2 * len(set(values)) <= len(values):
            new_words += 1

    are_new = len(rows) >= MIN_ROWS and 2 * sum(numbers_recur) < len(numbers)
    if not known_words and _are_column_numbers(numbers, cells, sample.known, are_new=are_new):
        return True
    if new_words != known_words + len(numbers):
        return new_words > known_words + len(numbers)
    # Columns that are known only by number suggest no header.
    return not sample.known or not all(name.isdecimal() for name in sample.known)


def _are_column_numbers(
    numbers: list[str], cells: list[str], known: Collection[str], *, are_new: bool
) -> bool:
    """Returns whether a row's numbers count up as a data frame's names do, or are a model's."""
    if not are_numbers(cells):
        return counts_up(numbers) and len(numbers) > 2
    found = len(set(numbers) & set(known))
    if counts_up(numbers) and (found or numbers[0] == "0"):
        return True
    return are_new and found == len(numbers) > 2


def _is_sure(is_header: bool, sample: Sample) -> bool:
    """Returns whether the rows below bear out what a first row of numbers seems to be."""
    cells = sample.first_row
    keys = set(map(match_key, cells))
    if is_header and (sample.keys & keys or len(keys) >= MIN_SURE_COUNT):
        return True
    rows = [row for row in sample.later_rows if row != cells]
    columns = [(cell.strip(), column_cells(rows, index)) for index, cell in enumerate(cells)]
    are_far = [_is_far(cell, values) for cell, values in columns if cell]
    if not is_header:
        return len(keys) < 2 or not all(are_far)
    return any(are_far) or any(_is_alone_whole(cell, values) for cell, values in columns)


def _is_far(cell: str, values: list[str]) -> bool:
    """Returns whether a whole number is well outside the range of many others."""
    numbers = [read_number(value, "point") or read_number(value, "comma") or 0 for value in values]
    if len(numbers) < MIN_ROWS or not cell.isdecimal():
        return False
    margin = max((max(numbers) - min(numbers)) / 2, 1)
    return not min(numbers) - margin <= float(cell) <= max(numbers) + margin


def _is_alone_whole(cell: str, values: list[str]) -> bool:
    """Returns whether a whole number is new to a column that has fractions."""
    has_fractions = not all(value.lstrip("-").isdecimal() for value in values)
    return cell.isdecimal() and cell not in values and has_fractions


def _has_row_names(sample: Sample) -> bool:
    """Returns whether each row has one more cell than the first, and it is one that R adds."""
    rows = sample.later_rows
    names = [cells[0].strip() for cells in rows]
    width = len(sample.first_row) + 1
    is_quoted = sample.grid.quotes_first_cells
    if width < 3 or 2 * sum(filled_width(cells) == width for cells in rows) <= len(rows):
        # The last column may be empty.
        return is_quoted and counts_up(names) and all(len(cells) == width for cells in rows)
    names = [cells[0].strip() for cells in rows if len(cells) == width]
    if is_quoted:
        has_fractions = any(is_number(name) and not name.isdecimal() for name in names)
        return not has_fractions and len(set(names)) == len(names)
    # They may be a column of their own, with a name missing or a delimiter in a cell.
    if OWN_NAME.fullmatch(match_key(sample.first_row[0])):
        return False
    if counts_up(names):
        return len(names) >= MIN_SURE_COUNT or sample.grid.delimiter != ","
    if sample.grid.delimiter == " " and not are_mostly_numbers(column_cells(rows, 1)):
        return False
    are_names = all(map(is_word, names)) and len(set(names)) == len(names)
    return are_names and sample.grid.delimiter != ","


def _check_titles(sample: Sample) -> None:
    """Refuses a line that is right above the header and is like a row."""
    above = sample.start - 1
    if above < 0 or sample.lines[sample.start] - sample.lines[above] > 1:
        return
    cells = sample.rows[above]
    if not sample.are_full[above] or len(cells) != len(sample.first_row):
        return
    if not _has_word_over_numbers(cells, sample.later_rows):
        raise InputError(
            f"{sample.grid.where(sample.lines[above])} is above the header, and may be a title or "
            "a row of data; delete a title or put an empty line under it, move the header to the "
            "top, or pass --no-header if there is none"
        )


def _has_word_over_numbers(cells: list[str], rows: list[list[str]]) -> bool:
    columns = (column_cells(rows, index) for index, cell in enumerate(cells) if is_word(cell))
    return any(column and all(map(is_number, column)) for column in columns)


def _numbered_layout(sample: Sample, all_rows: bool) -> Layout:
    """Lays out a table with no header."""
    full = sample.are_full.index(True)
    start = 0
    while start < len(sample.rows) - 1 and _is_title(sample, start, full, all_rows):
        start += 1
    count = len(sample.rows[start])
    width = max(filled_width(cells) for cells in sample.rows[start:] if len(cells) == count)
    names = [str(number) for number in range(1, count + 1)]
    line = sample.lines[start]
    if start == 0 and sample.grid.delimiter:
        line = _first_line_of_cells(sample.grid, line, count, all_rows)
    max_cells = max(width, _usual_length(sample.rows[start:]))
    return Layout(sample.grid, line, None, names, width, max_cells, all_rows=all_rows)


def _is_title(sample: Sample, index: int, full: int, all_rows: bool) -> bool:
    """Returns whether a row at the top of a table with no header is a title.

    `full` is the index of the first row that is too full to be one.
    """
    cells = sample.rows[index]
    rows = sample.rows[max(index + 1, full) :]
    is_set_off = any(map(sample.is_set_off, range(index, max(index + 1, full))))
    if len(cells) < len(sample.rows[full]):
        return is_set_off or not any(map(is_number, cells))
    first = next(place for place, cell in enumerate(cells) if cell.strip())
    column = column_cells(rows, first)
    if all_rows or not is_word(cells[first]) or cells[first].strip() in column or len(cells) < 2:
        return False
    is_alone = len(filled(cells)) == 1 and index < full
    if (is_set_off or is_alone) and _has_word_over_numbers(cells, rows):
        return True
    if is_set_off and is_alone:
        return True
    if is_set_off or (is_alone and all(len(filled(row)) > 1 for row in rows)):
        raise InputError(
            f"{sample.grid.where(sample.lines[index])} may be a title or a row of data: "
            f"{quoted(', '.join(filled(cells)))}; delete it, or pass --all-rows if it is data"
        )
    return False


def _first_line_of_cells(grid: Grid, line: int, count: int, all_rows: bool) -> int:
    """Returns the first line with that many cells. Empty ones at the top may be padding."""
    first = next(number for number, cells in grid.rows() if len(cells) >= count or number == line)
    if first < line and not all_rows:
        raise InputError(
            f"{grid.where(first)} has only empty cells, and may be a margin or a row of data; "
            "delete it, or pass --all-rows if it is data"
        )
    return first


def counts_up(cells: Sequence[str]) -> bool:
    """Returns whether the cells are 0, 1, 2 and so on, or 1, 2, 3 and so on."""
    if not cells or normalize(cells[0]) not in ("0", "1"):
        return False
    numbered = enumerate(cells, int(normalize(cells[0])))
    return all(normalize(cell) == str(number) for number, cell in numbered)
