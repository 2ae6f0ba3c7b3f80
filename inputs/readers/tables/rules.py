"""The rules by which a table is found in a file, in their order.

The known names are those that the flags give, and those of the model's columns.

1. The table starts at the row with the most known names. With none, it starts at the first row that
   is too full to be a title.
2. A text file's delimiter is the one that finds the most known names. Failing that, it is the one
   that leaves no other in the first row, makes the most rows equally long, or finds the most
   digits in numbers. Columns that line up count as one more delimiter. Where nothing tells two
   apart, the file is refused.
3. The first row is the header, unless it is like the rows below it.
4. A header that is one cell short stands over row names, as R writes them.
5. Blank rows and repeated headers are left out.
6. So are the totals and notes that close the table.
7. Every other row is data. One of another length is refused, as is a quoted cell that holds rows.

The first four look only at the first rows, and give a `Layout`. `scan` applies the rest to all.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import mode

from ....core.errors import InputError
from ...encodings.cells import is_missing_number, is_number, match_key, normalize
from ...read_options import DELIMITERS
from .grid import Grid, Layout, Row, filled, filled_width, is_word
from .text_file import TextFile

SAMPLE_ROWS = 100
SAMPLE_CHARACTERS = 2**21
MIN_SPACED_SHARE = 0.9  # With fewer rows equally long, the spaces are those of sentences.
MIN_ROWS = 10  # To tell that a number is not among those of its column.
MIN_SURE_COUNT = 6  # Fewer numbers than this may count up by chance.

MAX_FOOTER_ROWS = 50
TOTAL = re.compile(
    r"(grand |overall |sub-? ?)?"
    r"(totals?|sum|summe|gesamt\w*|insgesamt|totaal|total[et]|totaux|suma?|razem"
    r"|итого|合計|合计|总计|합계)"
    r"( (general|général|geral))?( ?\(.*\))? ?:?"
)
STATISTIC = re.compile(
    r"(all|average|avg|count|max(imum)?|mean|median|min(imum)?|overall|st\.? ?dev|std):?"
)
NOTE = re.compile(r"\*|(sources?|notes?) ?:", re.IGNORECASE)


# Rule 1: where the table starts.


class _Sample:
    """A grid's first rows that are not blank."""

    def __init__(self, grid: Grid, rows: Iterable[Row], known: Collection[str]) -> None:
        self.grid = grid
        self.known = known
        self.lines: list[int] = []
        self.rows: list[list[str]] = []
        characters = 0
        for line, cells in rows:
            if filled_width(cells):
                self.lines.append(line)
                self.rows.append(cells)
                characters += len(cells) + sum(map(len, cells))
            is_large = characters > SAMPLE_CHARACTERS and len(self.rows) > 1
            if is_large or len(self.rows) == SAMPLE_ROWS:
                break

    @cached_property
    def start(self) -> int:
        """The index of the table's first row."""
        most = self.count_names()
        named = [index for index, count in enumerate(self._name_counts) if count == most]
        full = [index for index in named if self.are_full[index]] or named
        if not most:
            return full[0]
        # A title may have a known name too, among more words than the table has columns.
        return min(full, key=lambda index: len(self.rows[index]) > self._usual_length)

    @property
    def first_row(self) -> list[str]:
        return self.rows[self.start]

    @property
    def later_rows(self) -> list[list[str]]:
        return self.rows[self.start + 1 :]

    @cached_property
    def are_full(self) -> list[bool]:
        """Whether each row has too many cells for a title. A header may lack one name."""
        most = max(len(filled(cells)) for cells in self.rows if len(cells) == self._usual_length)
        needed = most - 1 if most > 2 else most
        return [len(filled(cells)) >= needed for cells in self.rows]

    @cached_property
    def _usual_length(self) -> int:
        return mode(map(len, reversed(self.rows)))

    @cached_property
    def keys(self) -> set[str]:
        """The known names, or none if all are column numbers, which any row of data may hold."""
        keys = set(map(match_key, self.known))
        # A model with a column 0 was trained on a header.
        first = 1 if len(keys) > 1 else 0
        last = max(len(keys), 1 + max(map(len, self.rows)))
        if keys <= set(map(str, range(first, last + 1))):
            return set()
        return keys

    @cached_property
    def _name_counts(self) -> list[int]:
        """A row of only numbers has none, since a name that is a number may be a value too."""
        counts = []
        for cells in self.rows:
            if not self.keys or _are_numbers(cells):
                counts.append(0)
            else:
                counts.append(len(self.keys.intersection(map(match_key, cells))))
        return counts

    # What rule 2 asks of each way to split a file.

    def count_names(self) -> int:
        return max(self._name_counts)

    def count_equal_rows(self) -> int:
        """Counts the rows that are as long as the first, or that have a row name too."""
        width = len(self.first_row)
        lengths = Counter(map(len, self.later_rows))
        if width < 2:
            return 0
        return 1 + max(lengths[width], lengths[width + 1])

    def count_digits(self) -> int:
        """Counts the characters of the numbers in the middle row, which is no title or header."""
        middle_row = self.rows[len(self.rows) // 2]
        return sum(len(cell.strip()) for cell in middle_row if is_number(cell))

    def hides_columns(self) -> bool:
        """Returns whether most rows have a gap inside a cell, as lined-up columns would leave."""
        gapped = [row for row in self.rows if any("  " in cell.strip() for cell in row)]
        return 2 * len(gapped) > len(self.rows)

    def names_have_delimiter(self) -> bool:
        """Returns whether the first row has one, or the next if it has as many known names.

        A title's words may include a known name, and then the header is the next row.
        """
        names = self.count_names()
        if names and self.later_rows and self._name_counts[self.start + 1] == names:
            return _has_delimiter(self.first_row + self.later_rows[0])
        return _has_delimiter(self.first_row)

    def is_clean(self) -> bool:
        """Returns whether it splits most rows alike, and leaves no other delimiter."""
        return 2 * self.count_equal_rows() > len(self.rows) and not _has_delimiter(self.first_row)


# Rule 2: the delimiter.


def split_text(file: TextFile, known: Collection[str], *, has_prose: bool) -> Grid:
    """Returns a text file's grid."""
    samples = list(_ways_to_split(file, known, has_prose))
    if not samples:
        return file.split_at(file.delimiter or "\t")
    for test in (_Sample.count_names, _Sample.is_clean, _Sample.count_equal_rows):
        samples = _best(samples, test)
    # Cells are the least likely to hold a tab, so a single column is read with tabs too. Between
    # spaces that leave no other delimiter, the commas are those of numbers.
    first = samples[0]
    if first.grid.delimiter == "\t" or (first.grid.delimiter == " " and first.is_clean()):
        return first.grid

    first, *others = _best(samples, _Sample.count_digits)
    tied = {sample.grid.delimiter for sample in (first, *others)}
    is_settled = file.delimiter or has_prose or first.count_names()
    if not is_settled and first.hides_columns():
        tied |= {grid.delimiter for grid in file.split_in_columns(first.lines[first.start])}
    if len(tied) == 1 or not first.count_equal_rows():
        return first.grid
    flags = [f"--delimiter {name}" for name, each in DELIMITERS.items() if each in tied]
    raise InputError(
        f"{first.grid.where(first.lines[first.start])} has more than one delimiter, and nothing "
        f"tells which separates the cells; pass {' or '.join(flags)}"
    )


def _best(samples: list[_Sample], test: Callable[[_Sample], int]) -> list[_Sample]:
    best = max(map(test, samples))
    return [sample for sample in samples if test(sample) == best]


def _ways_to_split(file: TextFile, known: Collection[str], has_prose: bool) -> Iterator[_Sample]:
    for delimiter in file.delimiter or DELIMITERS.values():
        sample = _try(file.split_at(delimiter), known)
        if sample.rows and delimiter == " ":
            yield from _ways_at_spaces(file, sample, has_prose)
        elif sample.rows:
            yield sample


def _ways_at_spaces(file: TextFile, words: _Sample, has_prose: bool) -> list[_Sample]:
    """Returns the ways to split at spaces. Any text has some, so the rows must be regular."""
    needed = round(MIN_SPACED_SHARE * (1 + len(words.later_rows)))
    is_regular = words.count_equal_rows() >= needed and not words.names_have_delimiter()
    if has_prose:
        return [words] if file.delimiter or (is_regular and file.quotes_first_cells) else []
    # Words are not yet cells. With no name to go by, a blank line marks a title.
    follows_blank = words.lines[words.start] - words.lines[0] > words.start
    has_title = is_regular or (follows_blank and not words.count_names())
    start = words.start if has_title else 0
    ways = [_try(grid, words.known) for grid in file.split_in_columns(words.lines[start])]
    if _has_delimiter(words.rows[start]) and not file.delimiter:
        ways = [way for way in ways if way.count_names()]
    finds_more = all(words.count_names() > way.count_names() for way in ways)
    if finds_more and (is_regular or file.delimiter):
        return [words]
    return ways


def _has_delimiter(cells: list[str]) -> bool:
    """Returns whether a row has one in a cell that is not a number."""
    others = [cell for cell in cells if not is_number(cell) or cell.endswith(",")]
    return any(re.search(r"[\t;|,]", cell) for cell in others)


def _try(grid: Grid, known: Collection[str]) -> _Sample:
    """Samples the rows up to an error, which comes again if this grid is the one that is read."""

    def rows() -> Iterator[Row]:
        with suppress(InputError):
            yield from grid.rows()

    return _Sample(grid, rows(), known)


# Rules 3 and 4: the header.


def find_layout(grid: Grid, known: Collection[str], *, no_header: bool) -> Layout:
    sample = _Sample(grid, grid.rows(), known)
    if not sample.rows:
        raise InputError(f"{grid.name} is empty")
    if grid.has_schema:
        header = sample.rows[0]
        return Layout(grid, sample.lines[0], header, header, filled_width(header))
    if no_header:
        return _numbered_layout(sample)

    line = sample.lines[sample.start]
    names = sample.first_row
    warnings = []
    if _has_row_names(sample) and _is_header(["", *names], sample):
        names = ["", *names]
        warnings.append(
            f"{grid.name} has a header that is one cell short, "
            "so each row's first cell was taken as its name"
        )
    elif not _is_header(names, sample):
        return _numbered_layout(sample)
    elif _could_be_data(names, known):
        warnings.append(
            f"{grid.where(line)} was taken as the header; if it is data, pass --no-header"
        )
    return Layout(grid, line, sample.first_row, names, filled_width(names), tuple(warnings))


def _is_header(cells: list[str], sample: _Sample) -> bool:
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
        column = [row[index].strip() for row in rows if index < len(row)]
        values = [value for value in column if not is_missing_number(value)]
        recurs = cell.strip() in values
        if match_key(cell) in sample.keys and not recurs:
            return True
        if is_number(cell):
            numbers.append(match_key(cell))
            numbers_recur.append(recurs)
        elif 2 * sum(map(is_number, values)) > len(values):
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
    if not _are_numbers(cells):
        return counts_up(numbers) and len(numbers) > 2
    found = len(set(numbers) & set(known))
    if counts_up(numbers) and (found or numbers[0] == "0"):
        return True
    return are_new and found == len(numbers) > 2


def _could_be_data(header: list[str], known: Collection[str]) -> bool:
    """Returns whether a header is all numbers, and is short or known by just one name."""
    is_known_by_one = len(known) == 1 and header[:2] != ["0", "1"]
    return _are_numbers(header) and (len(header) < MIN_SURE_COUNT or is_known_by_one)


def _has_row_names(sample: _Sample) -> bool:
    rows = sample.later_rows
    names = [cells[0].strip() for cells in rows]
    width = len(sample.first_row) + 1
    is_quoted = sample.grid.quotes_first_cells
    if width < 3 or 2 * sum(filled_width(cells) == width for cells in rows) <= len(rows):
        # The last column may be empty.
        return is_quoted and counts_up(names) and all(len(cells) == width for cells in rows)
    has_fractions = any(is_number(name) and not name.isdecimal() for name in names)
    if has_fractions or len(set(names)) < len(names):
        return False
    if is_quoted:
        return True
    # They may be a column of their own, with a name missing or a comma in another cell.
    if sample.grid.delimiter == ",":
        return counts_up(names) and len(names) >= MIN_SURE_COUNT
    return counts_up(names) or not any(map(is_number, names))


def _numbered_layout(sample: _Sample) -> Layout:
    """Lays out a table with no header. A title above it has no number, and is short or one cell."""
    start = sample.are_full.index(True)
    for index, cells in enumerate(sample.rows[:start]):
        is_as_long = len(cells) == len(sample.rows[start]) and len(filled(cells)) > 1
        if is_as_long or any(map(is_number, cells)):
            start = index
            break
    count = len(sample.rows[start])
    width = max(filled_width(cells) for cells in sample.rows[start:] if len(cells) == count)
    names = [str(number) for number in range(1, count + 1)]
    return Layout(sample.grid, sample.lines[start], None, names, width)


def _are_numbers(cells: list[str]) -> bool:
    return all(map(is_number, filled(cells)))


def counts_up(cells: Sequence[str]) -> bool:
    """Returns whether the cells are 0, 1, 2 and so on, or 1, 2, 3 and so on."""
    if not cells or normalize(cells[0]) not in ("0", "1"):
        return False
    numbered = enumerate(cells, int(normalize(cells[0])))
    return all(normalize(cell) == str(number) for number, cell in numbered)


# Rule 6: totals and notes.


def count_footer_rows(
    last_rows: Sequence[Row],
    width: int,
    line_after_gap: int | None,
    all_rows: Callable[[], Iterable[Row]],
) -> int:
    """Returns how many of a table's last rows are totals or notes.

    `line_after_gap` is the line that follows the table's first blank row.
    """
    if width < 2:
        return 0
    count = 0
    has_total = False
    for back, (line, cells) in enumerate(reversed(last_rows), 1):
        words = list(filter(is_word, cells))
        if not words:
            break
        if _is_summary(cells, words, width) and not _recurs(line, cells, words[0], all_rows()):
            # Without a total, Max or Average may be a name or a grade.
            has_total = has_total or any(TOTAL.fullmatch(match_key(word)) for word in words)
            if has_total:
                count = back
        elif len(filled(cells)) > 1:
            break
        elif len(cells) == 1 or (width > 2 and (line == line_after_gap or NOTE.match(words[0]))):
            count = back
    return count


def is_summary_word(text: str) -> bool:
    key = match_key(text)
    return bool(TOTAL.fullmatch(key) or STATISTIC.fullmatch(key))


def _is_summary(cells: list[str], words: list[str], width: int) -> bool:
    """Returns whether a row has only numbers and a word such as Total, first or beside a gap."""
    if width < 3 or not all(map(is_summary_word, words)):
        return False
    numbers = sum(map(is_number, cells))
    return numbers + len(words) < width or (cells[0] == words[0] and numbers > 1)


def _recurs(line: int, cells: list[str], word: str, rows: Iterable[Row]) -> bool:
    """Returns whether another row has the word in that column, which makes it a category."""
    index = cells.index(word)
    others = (row[index] for own, row in rows if own != line and index < len(row))
    return match_key(word) in map(match_key, others)
