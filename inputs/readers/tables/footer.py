"""Finds the notes and totals under a table."""

import re
from collections.abc import Callable, Iterable, Sequence

from ...encodings.cells import MISSING_NUMBER, is_number, match_key
from .grid import Row, filled

MAX_ROWS = 50
TOTAL = re.compile(
    r"(.* )?(sub-?)?(totals?|sum|summe|gesamt\w*|insgesamt|totaal|total[et]|totaux|suma?|razem"
    r"|итого|合計|合计|总计|합계)(\W.*)?"
)
STATISTIC = re.compile(r"(all|average|avg|count|max(imum)?|mean|median|min(imum)?|overall|st\.? ?dev|std):?")


def count_footer_rows(
    last_rows: Sequence[Row], width: int, first_gap: int | None, earlier_rows: Callable[[], Iterable[Row]]
) -> int:
    """Returns how many of a table's last rows are notes or totals.

    `first_gap` is the line after the first blank row. `earlier_rows` reads all the rows, if that is needed.
    """
    count = 0
    for back, (line, cells) in enumerate(reversed(last_rows), 1):
        texts = [cell for cell in filled(cells) if not is_number(cell) and match_key(cell) not in MISSING_NUMBER]
        if _is_total(cells, texts, width) and not _repeats(line, cells, texts[0], earlier_rows()):
            count = back
        elif len(filled(cells)) != 1 or not texts or width == 1:
            break
        elif len(cells) == 1 or (line == first_gap and width > 2):  # A spreadsheet pads a note with empty cells.
            count = back
    return count


def _is_total(cells: list[str], texts: list[str], width: int) -> bool:
    """Returns whether a row has only numbers and a word such as Total, and is unlike a row that has it as a value."""
    keys = list(map(match_key, texts))
    if (
        width == 1
        or not keys
        or not all(len(key) < 30 and (TOTAL.fullmatch(key) or STATISTIC.fullmatch(key)) for key in keys)
    ):
        return False
    if len(filled(cells)) < width:
        return len(filled(cells)) > len(texts)
    return cells[0] == texts[0] and bool(TOTAL.fullmatch(keys[0])) and len(cells) > len(texts)


def _repeats(line: int, cells: list[str], word: str, rows: Iterable[Row]) -> bool:
    """Returns whether another row has the word in that column, which makes it a category."""
    index, key = cells.index(word), match_key(word)
    return any(own != line and index < len(row) and match_key(row[index]) == key for own, row in rows)
