"""What the text in a table's cell means."""

import re
import unicodedata
from typing import Literal

DecimalMark = Literal["point", "comma"]

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
MISSING_NUMBER = MISSING | {"none", "-", "."}  # Any of these three could name a category.
WHOLE_WITH_ZEROS = re.compile(r"(-?[0-9]+)[.,]0{1,2}")


def _number(mark: str, groupers: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<grouper>[{groupers} '\u2019])(?:\d{{2,3}}(?P=grouper))*\d{{3}}"
    return re.compile(
        rf"(?P<owed>\()?(?P<sign>[+-]?)[$€£¥]? ?(?P<late_sign>-?)(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>e[+-]?\d+)? ?(?P<unit>[$€£¥%]?)(?(owed)\))",
        re.ASCII,
    )


NUMBER: dict[DecimalMark, re.Pattern[str]] = {"point": _number(".", ","), "comma": _number(",", ".")}


def tidy(text: str) -> str:
    """Without stray spaces, and with a whole number as it was before a spreadsheet gave it decimals."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return match[1] if (match := WHOLE_WITH_ZEROS.fullmatch(text)) else text


def fold(text: str) -> str:
    """What two spellings of one name or category have in common."""
    folded = tidy(unicodedata.normalize("NFKC", text)).casefold()
    return folded.removesuffix(".") or folded


def read_number(text: str, mark: DecimalMark) -> float | None:
    """As a spreadsheet shows one: with groups of digits, a currency, a percent sign, or in brackets if negative."""
    match = NUMBER[mark].fullmatch(" ".join(text.split()).lower().replace("\u2212", "-"))
    if match is None:
        return None
    whole = match["whole"].replace(match["grouper"] or " ", "")
    number = float(f"0{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    negative = match["owed"] or "-" in (match["sign"], match["late_sign"])
    return (-number if negative else number) / (100 if match["unit"] == "%" else 1)
