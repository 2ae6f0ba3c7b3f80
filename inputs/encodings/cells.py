"""Parses the text in a table's cell: numbers, names and the markers of a missing value."""

import re
import unicodedata

from ...core.defaults import DecimalMark

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
MISSING_NUMBER = MISSING | {"none", "-", "."}  # Any of these three could name a category.
WHOLE_WITH_ZEROS = re.compile(r"(-?[0-9]+)[.,](?:00?|0{4,})|-?[0-9]\.[0-9]{6,}e\+0[0-9]")
"""Three zeros may be thousands. The second form is that of `numpy.savetxt`."""


def _number_pattern(mark: str, separators: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<grouper>[{separators} '\u2019])(?:\d{{2,3}}(?P=grouper))*\d{{3}}"
    return re.compile(
        rf"(?P<bracket>\()?(?P<sign>[+-]?)[$€£¥]? ?(?P<late_sign>-?)(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>e[+-]?\d+)? ?(?P<unit>[$€£¥%]?)(?(bracket)\))",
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
    """Returns the text without extra spaces, and a whole number without the `.0` that a program gave it."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not (match := WHOLE_WITH_ZEROS.fullmatch(text)):
        return text
    return match[1] or (str(int(number)) if (number := float(text)).is_integer() else text)


def match_key(text: str) -> str:
    """Returns a key for comparing names and categories, ignoring case, spacing, Unicode form and a final full stop."""
    folded = normalize(unicodedata.normalize("NFKC", text)).casefold()
    return folded.removesuffix(".") or folded


def read_number(text: str, mark: DecimalMark) -> float | None:
    """Parses a number as a spreadsheet shows it, or returns None.

    It may have thousands separators, a currency or a percent sign, and be in brackets if negative.
    """
    if PLAIN_NUMBER[mark].fullmatch(text):
        return float(text.replace(",", "."))
    match = NUMBER[mark].fullmatch(" ".join(text.split()).lower().replace("\u2212", "-"))
    if match is None:
        return None
    whole = match["whole"].replace(match["grouper"] or " ", "")
    number = float(f"0{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    negative = match["bracket"] or "-" in (match["sign"], match["late_sign"])
    return (-number if negative else number) / (100 if match["unit"] == "%" else 1)


def is_number(text: str) -> bool:
    """Returns whether the text is a number with either decimal mark."""
    return read_number(text, "point") is not None or read_number(text, "comma") is not None


def is_missing_number(text: str) -> bool:
    """Returns whether the text stands for an empty cell in a column of numbers."""
    return match_key(text) in MISSING_NUMBER
