"""The rows of a CSV file that DuckDB's strict reader refuses.

Such a file has mixed line ends, lines of spaces, trailing separators, quotes escaped with a backslash as Spark writes
them, or quotes that are plain text as in Hive's files. DuckDB's lenient reader lets an open quote swallow the rows
after it.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from clickcal.errors import ClickcalError

_DOUBLED, _BACKSLASHED = r'[^"]|""', r'[^"\\]|\\.'
_NUMBER_START = re.compile(r"\s*[+-]?[.,]?\d")


class CsvLayout(NamedTuple):
    separator: str
    width: int
    known: frozenset[int]
    """The places of the columns that are read."""

    def fitted(self, cells: list[str]) -> list[str] | None:
        """The cells without empty ones past the last column, or `None` if they are not one for each column."""
        return cells[: self.width] if len(cells) >= self.width and not "".join(cells[self.width :]).strip() else None


def repaired_rows(lines: Iterable[str], layout: CsvLayout, name: str) -> Iterator[list[str]]:
    """The rows that are not blank. `lines` keep their line ends. Every other line is in a row, or named in an error."""
    source, read_ahead, row = iter(lines), deque[str](), 0

    def next_line() -> str:
        return read_ahead.popleft() if read_ahead else next(source, "")

    for line in iter(next_line, ""):
        if not line.replace(layout.separator, "").strip():
            continue
        row += 1
        cells, more = _one_line(line, layout), list[str]()
        if cells is not None and ('"' not in line or _is_standard(line.rstrip("\r\n"), layout.separator)):
            yield cells
            continue
        opened = {_open_cell(line, layout.separator, quoted) for quoted in (_DOUBLED, _BACKSLASHED)}
        if opened - {None}:
            if record := _several_lines(line, iter(next_line, ""), more, layout):
                yield record
                continue
            read_ahead.extendleft(reversed(more))
        # Only a TSV has no quoting. Elsewhere an open quote in a column that is read may be a file that was cut short.
        if cells is not None and (layout.separator == "\t" or not opened <= layout.known):
            yield cells
            continue
        found = len(_split(line.rstrip("\r\n"), layout.separator, _DOUBLED))
        cause = f"the file has {layout.width} columns, but this row has {found}"
        cause = cause if cells is None else "unexpected end of data"
        raise ClickcalError(f"{name}, row {row:,}: {cause}; look for a stray quote or separator.")


def _open_cell(line: str, separator: str, quoted: str) -> int | None:
    """The place of a cell that starts with a quote which its line does not close."""
    found = _open_line(separator, quoted).fullmatch(line)
    return None if found is None else len(_cell(separator, quoted).findall(found[1]))


@cache
def _open_line(separator: str, quoted: str) -> re.Pattern[str]:
    end = re.escape(separator)
    return re.compile(rf'((?:"(?:{quoted})*+"{end}|(?!")[^{end}]*+{end})*+)"(?:{quoted})*+', re.DOTALL)


def _one_line(line: str, layout: CsvLayout) -> list[str] | None:
    """A line's cells under the first way of quoting that gives one for each column."""
    text, separator = line.rstrip("\r\n"), layout.separator
    if '"' not in text:
        return layout.fitted(text.split(separator))
    backslashed = '\\"' in text and not _is_standard(text, separator)
    for quoted in (_BACKSLASHED, _DOUBLED) if backslashed else (_DOUBLED, _BACKSLASHED):
        if (cells := layout.fitted(_split(text, separator, quoted))) is not None:
            return cells
    return layout.fitted(text.split(separator)) if separator == "\t" else None


def _is_standard(text: str, separator: str) -> bool:
    """Whether a line is quoted as RFC 4180 has it."""
    return bool(_valid_line(separator).fullmatch(text + separator))


@cache
def _valid_line(separator: str) -> re.Pattern[str]:
    end = re.escape(separator)
    return re.compile(rf'(?:"(?:{_DOUBLED})*+"{end}|[^"{end}]*+{end})*+')


@cache
def _cell(separator: str, quoted: str) -> re.Pattern[str]:
    end = re.escape(separator)
    return re.compile(rf' *"((?:{quoted})*+)" *{end}|([^{end}]*+){end}', re.DOTALL)


def _split(text: str, separator: str, quoted: str) -> list[str]:
    """A cell is quoted only if its closing quote stands before a separator. Any other quote is text."""
    found = _cell(separator, quoted).findall(text + separator)
    if quoted == _DOUBLED:
        return [plain or inner.replace('""', '"') for inner, plain in found]
    return [plain or re.sub(r'\\(["\\])', r"\1", inner) for inner, plain in found]


def _several_lines(first: str, rest: Iterator[str], taken: list[str], layout: CsvLayout) -> list[str] | None:
    """The row that starts at `first` and has a line break in a quoted cell. The lines that were read go to `taken`."""

    def lines() -> Iterator[str]:
        yield first
        yield from list(taken)
        for line in rest:
            taken.append(line)
            yield line

    for escape in (None, "\\"):
        reader = csv.reader(lines(), delimiter=layout.separator, strict=True, escapechar=escape)
        try:
            record = layout.fitted(next(reader))
        except csv.Error:
            continue
        if record and reader.line_num == len(taken) + 1 > 1 and not _are_rows([first, *taken], record, layout):
            return record
    return None


def _are_rows(lines: list[str], record: list[str], layout: CsvLayout) -> bool:
    """Whether two of a record's lines are whole rows on their own, with numbers where the record has most of its."""
    places = [place for place in layout.known if _NUMBER_START.match(record[place])]
    rows = filter(None, (_one_line(line, layout) for line in lines))
    numbers = (sum(bool(_NUMBER_START.match(cells[place])) for place in places) for cells in rows)
    return sum(not places or 2 * count > len(places) for count in numbers) >= 2
