"""Parses the text in a table's cell: numbers, names, sentences, and the marks of an empty one."""

import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from ...core.defaults import DecimalMark
from ...core.errors import quoted

MARKERS = frozenset({"?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
"""For an empty cell, as `match_key` gives them."""
MISSING_NUMBER = MARKERS | {"", "none", "-", "."}
"""The last three could each name a category."""
WHOLE_WITH_ZEROS = re.compile(r"(-?[0-9]+)[.,](?:00?|0{4,})|-?[0-9]\.[0-9]{6,}e\+0[0-9]")
"""Three zeros may be thousands. The second form is that of `numpy.savetxt`."""

TEXT_FORMULA = re.compile(r'^="([^"]*)"$')
"""How a CSV file makes a spreadsheet keep the zeros of a code."""

MIN_MEAN_WORDS = 3.5
"""In a column of sentences."""
SAMPLE_CELLS = 1000


def _number_pattern(mark: str, separators: str) -> re.Pattern[str]:
    grouper = rf"(?P<grouper>[{separators} '\u2019])"
    grouped = rf"[1-9]\d{{0,2}}{grouper}(?:\d{{2,3}}(?P=grouper))*\d{{3}}"
    return re.compile(
        r"(?P<bracket>\()?(?P<sign>[+-]?)[$€£¥]? ?(?P<late_sign>-?)"
        rf"(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?"
        r"(?P<exponent>e[+-]?\d+)?"
        r" ?(?P<unit>[$€£¥%]?)(?(bracket)\))",
        re.ASCII,
    )


NUMBER: dict[DecimalMark, re.Pattern[str]] = {
    "point": _number_pattern(".", ","),
    "comma": _number_pattern(",", "."),
}
PLAIN_NUMBER = {
    "point": re.compile(r"-?[0-9]+(?:\.[0-9]+)?"),
    "comma": re.compile(r"-?[0-9]+(?:,[0-9]+)?"),
}
"""The commonest form, which is several times as quick to parse."""


def normalize(text: str) -> str:
    """Returns the text without extra spaces, and a whole number without a program's `.0`."""
    text = TEXT_FORMULA.sub(r"\1", " ".join(unicodedata.normalize("NFC", text).split()))
    match = WHOLE_WITH_ZEROS.fullmatch(text)
    if not match:
        return text
    if match[1]:
        return match[1]
    number = float(text)
    return str(int(number)) if number.is_integer() else text


def match_key(text: str) -> str:
    """Returns a key for comparing names and categories.

    It ignores case, spacing, Unicode form and a final full stop.
    """
    folded = normalize(unicodedata.normalize("NFKC", text)).casefold()
    return folded.removesuffix(".") or folded


def closest(name: str, names: Iterable[str]) -> str | None:
    """Returns the one of `names` that `name` is most likely a misspelling of, if any."""
    spelling = {match_key(other)[:100]: other for other in names}
    similar = difflib.get_close_matches(match_key(name), list(spelling)[:1000], 1)
    return spelling[similar[0]] if similar else None


def read_number(text: str, mark: DecimalMark) -> float | None:
    """Parses a number as a spreadsheet shows it, or returns None.

    It may have thousands separators, a currency or a percent sign, and be in brackets if negative.
    50% is 0.5.
    """
    if PLAIN_NUMBER[mark].fullmatch(text):
        return float(text.replace(",", "."))
    text = TEXT_FORMULA.sub(r"\1", " ".join(text.split()))
    match = NUMBER[mark].fullmatch(text.lower().replace("\u2212", "-"))
    if match is None:
        return None
    whole = match["whole"].replace(match["grouper"] or " ", "")
    number = float(f"0{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    if match["bracket"] or "-" in (match["sign"], match["late_sign"]):
        number = -number
    if match["unit"] == "%":
        number /= 100
    return number


def is_number(text: str) -> bool:
    """Returns whether the text is a number with either decimal mark."""
    return read_number(text, "point") is not None or read_number(text, "comma") is not None


def is_missing_number(text: str) -> bool:
    """Returns whether the text stands for an empty cell in a column of numbers."""
    return match_key(text) in MISSING_NUMBER


def could_be_a_value(marker: str, values: Collection[str]) -> bool:
    """Returns whether a word for an empty cell is spelt like a column's values, as NA is by EU."""
    cases = (str.isupper, str.islower, str.istitle)
    has_their_case = any(case(marker) and all(map(case, values)) for case in cases)
    return marker.isalpha() and bool(values) and has_their_case


def is_free_text(cells: Sequence[str]) -> bool:
    """Returns whether a column holds sentences, as opposed to categories, names or dates."""
    step = max(math.ceil(len(cells) / SAMPLE_CELLS), 1)
    words = [_count_words(cell) for cell in cells[::step] if cell.strip()]
    return bool(words) and sum(words) >= MIN_MEAN_WORDS * len(words)


def _count_words(text: str) -> int:
    # Chinese, Japanese and Thai have no spaces, so their letters are counted.
    unspaced_letters = sum(character >= "\u0e00" for character in text[:100])
    return max(len(text.split()), unspaced_letters // 2)


def text_hint(column: str) -> str:
    return f"it looks like free text; to learn from its words, train with --text {quoted(column)}"
