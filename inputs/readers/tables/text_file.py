"""Reads a text file's lines, and makes a grid of them for each way to split them."""

import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path

from ....core.errors import InputError, InputTooLarge, first_line, quoted
from ...read_options import DELIMITERS, Quoting
from .aligned import find_alignment
from .grid import SAMPLE_ROWS, Grid, SizeLimit
from .quoting import Splitter

SEP_LINE = re.compile(r"sep=(.)\r?\n")
"""Excel's way to name the delimiter, as a first line."""
MAX_LINE_CHARACTERS = 2**24


class TextFile:
    """A text file, which may be gzipped."""

    def __init__(
        self,
        path: Path,
        encoding: str | None,
        delimiter_name: str | None,
        quoting: Quoting | None = None,
    ) -> None:
        self._path = path
        self._encoding = encoding or "UTF-8"
        self._quoting = quoting
        self._is_packed = path.suffix.lower() == ".gz"
        self.size = self._unpacked_size()

        sep_line = SEP_LINE.match(next(self._stored_lines(), ""))
        self._has_sep_line = bool(sep_line)
        self.delimiter = sep_line[1] if sep_line else None
        """The one that the flag or the file names, if either does."""
        if delimiter_name:
            self.delimiter = DELIMITERS[delimiter_name]

        self.quotes_first_cells = False
        quotes = 0
        for line in islice(self.lines(), SAMPLE_ROWS):
            starts_a_row = line.strip() and quotes % 2 == 0
            if starts_a_row:
                self.quotes_first_cells = line[0] == '"'
            quotes += line.count('"')

    def try_split_at(self, delimiter: str) -> Grid:
        """Returns a grid whose first rows tell whether this is the delimiter."""
        return self._grid(delimiter, self._quoting or "csv")

    def split_at(self, delimiter: str) -> Grid:
        splitter = Splitter(str(self._path), self.lines, delimiter)
        return self._grid(delimiter, self._quoting or splitter.find_quoting())

    def split_in_columns(self, first_line: int, keys: Collection[str]) -> Grid | None:
        """Returns a grid if the lines from this one on are in padded columns."""
        alignment = find_alignment(self.lines, first_line, keys)
        if not alignment:
            return None
        doubt = ""
        if alignment.doubt and not self.delimiter:
            doubt = (
                f"{self._path}, line {alignment.table.start}: {quoted(alignment.doubt)} may be one "
                "column or two, since its words line up in every row; pass --delimiter space if it "
                "is two, or else save the table with commas or tabs"
            )
        return Grid(
            str(self._path),
            lambda: alignment.rows(self.lines()),
            self.size,
            " ",
            is_aligned=True,
            doubt=doubt,
        )

    def _grid(self, delimiter: str, quoting: Quoting) -> Grid:
        splitter = Splitter(str(self._path), self.lines, delimiter)
        rows = partial(splitter.rows, quoting)
        return Grid(splitter.name, rows, self.size, delimiter, self.quotes_first_cells)

    def lines(self) -> Iterator[str]:
        """Returns each line with its line break. A `sep=` line is blank."""
        lines = self._stored_lines()
        if self._has_sep_line:
            return chain(["\n"], islice(lines, 1, None))
        return lines

    def _stored_lines(self) -> Iterator[str]:
        opener = gzip.open if self._is_packed else open
        with self._errors(), opener(self._path, "rt", encoding=self._encoding, newline="") as file:
            lines = iter(partial(file.readline, MAX_LINE_CHARACTERS), "")
            for number, line in enumerate(lines, 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputTooLarge(
                        f"{self._path}, line {number} is past the limit of {len(line):,} characters"
                    )
                if "\0" in line or line[-1] == "\x1a":
                    raise self._not_text(f", or line {number} has a stray NUL or Ctrl-Z to remove")
                # Files that were joined have a byte order mark each.
                yield line.lstrip("\ufeff")

    def _unpacked_size(self) -> int:
        """Checks a gzipped file against its limit, in constant memory."""
        if not self._is_packed:
            return self._path.stat().st_size
        limit = SizeLimit(self._path)
        with self._errors(), gzip.open(self._path) as file:
            while file.read(2**20):
                limit.check(file.tell())
            return file.tell()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._not_text() from None
        except LookupError:
            raise InputError(f"there is no text encoding named {quoted(self._encoding)}") from None
        except gzip.BadGzipFile as error:
            problem = f"{self._path} cannot be unpacked ({first_line(error)})"
            raise InputError(f"{problem}; if it is plain text, drop .gz") from None
        except (EOFError, zlib.error) as error:
            problem = f"{self._path} is damaged ({first_line(error)})"
            raise InputError(f"{problem}; copy or download it again") from None

    def _not_text(self, other_cause: str = "") -> InputError:
        return InputError(
            f"{self._path} is not {self._encoding} text{other_cause}; save it as CSV UTF-8, or "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16 (utf-16-le, if it "
            "has no byte order mark)"
        )
