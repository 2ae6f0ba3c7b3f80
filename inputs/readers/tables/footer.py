"""Finds the notes and totals under a table."""

import re
from collections.abc import Callable, Iterable, Sequence

from ...encodings.cells import is_missing_number, is_number, match_key
from .grid import Row, filled

MAX_ROWS = 50
TOTAL = re.compile(
    r"(grand |overall |sub-? ?)?(totals?|sum|summe|gesamt\w*|insgesamt|totaal|total[et]|totaux|suma?|razem"
    r"|итого|合計|合计|总计|합계)( (general|général|geral))?( ?\(.*\))? ?:?"
)
STATISTIC = re.compile(
    r"(all|average|avg|count|max(imum)?|mean|median|min(imum)?|overall|st\.? ?dev|std):?"
)
NOTE = re.compile(r"\*|(sources?|notes?) ?:", re.IGNORECASE)


def count_footer_rows(
    last_rows: Sequence[Row],
    width: int,
    first_gap: int | None,
    all_rows: Callable[[], Iterable[Row]],
) -> int:
    """Returns how many of a table's last rows are notes or totals. `first_gap` follows its first blank row."""
    count, has_total = 0, False
    for back, (line, cells) in enumerate(reversed(last_rows) if width > 1 else (), 1):
        texts = [
            cell for cell in filled(cells) if not is_number(cell) and not is_missing_number(cell)
        ]
        if _is_summary(cells, texts, width) and not _repeats(line, cells, texts[0], all_rows()):
            has_total = has_total or any(TOTAL.fullmatch(match_key(text)) for text in texts)
            count = back if has_total else count  # Alone, Max or Average may be a name or a grade.
        elif len(filled(cells)) != 1 or not texts:
            break
        elif len(cells) == 1 or (width > 2 and (line == first_gap or NOTE.match(texts[0]))):
            count = back
    return count


def is_summary_word(text: str) -> bool:
    return bool(TOTAL.fullmatch(key := match_key(text)) or STATISTIC.fullmatch(key))


def _is_summary(cells: list[str], texts: list[str], width: int) -> bool:
    """Returns whether a row has only numbers and a word such as Total, and is unlike a row that has it as a value."""
    if not texts or not all(map(is_summary_word, texts)):
        return False
    numbers = sum(map(is_number, cells))
    return width > 2 and (numbers + len(texts) < width or (cells[0] == texts[0] and numbers > 1))


def _repeats(line: int, cells: list[str], word: str, rows: Iterable[Row]) -> bool:
    """Returns whether another row has the word in that column, which makes it a category."""
    index, key = cells.index(word), match_key(word)
    return any(
        own != line and index < len(row) and match_key(row[index]) == key for own, row in rows
    )
