"""CSV and TSV files: finding the header, and the rows below it as text."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import IO

from clickcal.errors import ClickcalError
from clickcal.storage.logs.csv_repair import CsvLayout, repaired_rows
from clickcal.storage.logs.local_files import LocalFile, TemporaryCopy
from clickcal.storage.logs.parsers import as_flag, as_number
from clickcal.storage.logs.parts import Headings, SourcePart, check_names, path_sql, reading
from clickcal.storage.sql import literal, quote

SEPARATORS = ",\t;|"
_MAX_LINE = 2**21
_MAX_CELL = csv.field_size_limit()
_TITLE_LINES = 30
_VALUE = {
    as_number: re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?%?"),
    as_flag: re.compile(r"(?i)[01]([.,]0*)?|true|false|yes|no"),
}
_ANY_VALUE = re.compile(r"\d")


def _text(file: LocalFile) -> IO[str]:
    return io.TextIOWrapper(file.open(), encoding="utf-8-sig", newline="")


def first_lines(file: LocalFile) -> list[str]:
    with reading(file.name), _text(file) as text:
        return list(islice(iter(lambda: text.readline(_MAX_LINE), ""), _TITLE_LINES))


def _cells(lines: Sequence[str], separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])]


def csv_part(file: LocalFile, headings: Headings) -> SourcePart:
    """The header is the first line that names the most known columns, which passes over a title above it."""
    lines = first_lines(file)
    with reading(file.name):
        readings = [
            (skip, separator, _cells([line[:_MAX_CELL]], separator))
            for skip, line in enumerate(lines)
            for separator in SEPARATORS
            if line.strip()
        ]
        if not readings:
            with _text(file) as text:
                if any(line.strip() for line in text):
                    raise ClickcalError(f"{file.name} has no header in its first {_TITLE_LINES} lines.")
            return SourcePart(file.name, "", {}, "csv")

        def likeness(candidate: tuple[int, str, list[str]]) -> tuple[int, ...]:
            skip, _, cells = candidate
            known = [headings.known[name] for name in {cell.lower() for cell in cells} & headings.known.keys()]
            return sum(not rule.is_text for rule in known), len(known), len(cells) > 1, -skip, len(cells)

        skip, separator, _ = max(readings, key=likeness)
        cells = _cells(lines[skip:], separator)  # A quoted heading may run over several lines.
    check_names(file.name, cells, headings)
    for line, own, above in readings:
        if line < skip and own == separator and _is_data(above, cells, headings):
            raise ClickcalError(
                f"{file.name}, line {line + 1:,}: a row stands above the header, which must come first."
            )
    first = {cell.lower(): place for place, cell in reversed(list(enumerate(cells))) if cell}
    names = [cell if first.get(cell.lower()) == place else f"_{place + 1}" for place, cell in enumerate(cells)]
    return laid_out_part(file, names, separator, headings, skip=skip)


def _is_data(cells: Sequence[str], header: Sequence[str], headings: Headings) -> bool:
    """Whether a line has a value of the right kind under every heading that asks for a number, a flag or a time."""
    rules = (headings.known.get(name.lower()) for name in header)
    typed = [(rule, cell) for rule, cell in zip(rules, cells, strict=False) if rule and not rule.is_text and cell]
    fits = (
        _VALUE[rule.parse].fullmatch(cell) if rule.parse in _VALUE else _ANY_VALUE.match(cell) for rule, cell in typed
    )
    return len(cells) >= len(header) and sum(map(bool, cells)) >= min(2, len(header)) and bool(typed) and all(fits)


def laid_out_part(
    file: LocalFile,
    names: Sequence[str],
    separator: str,
    headings: Headings,
    *,
    skip: int,
    header: bool = True,
    limit: int | None = None,
) -> SourcePart:
    """A file of known layout. Of a file too long to read whole, only the first `limit` rows are sure to parse."""
    known = frozenset(place for place, name in enumerate(names) if name.lower() in headings.known)
    layout = CsvLayout(separator, len(names), known)

    def repaired() -> SourcePart:
        copy = TemporaryCopy()
        with reading(file.name), _text(file) as text, copy.path.open("w", encoding="utf-8", newline="") as target:
            lines = islice(text, skip, None)
            if header:
                _cells(lines, separator)  # type: ignore[arg-type]
            writer = csv.writer(target, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n")
            writer.writerows(islice(repaired_rows(lines, layout, file.name), limit))
        sql = _csv_sql(copy.path, names, separator, "compression = 'none', header = false", "false")
        return part._replace(sql=sql, alternative=None, copies=(copy,))

    # Cells that hold a line break and a row's worth of separators may be rows that a stray quote swallowed.
    row = f"concat({', '.join(map(quote, names))})"
    swallowed = (
        f"CASE WHEN contains({row}, chr(10)) OR contains({row}, chr(13))"
        f" THEN len(string_split({row}, {literal(separator)})) >= {len(names)} END"
    )
    options = f"compression = '{file.compression or 'none'}', header = {header}, skip = {skip}"
    sql = _csv_sql(file.path, names, separator, options, swallowed)
    types = dict.fromkeys(names, "VARCHAR")
    part = SourcePart(file.name, sql, types, "csv", separator, alternative=repaired, copies=(file.copy,))
    return part


def _csv_sql(path: Path, names: Sequence[str], separator: str, options: str, doubtful: str) -> str:
    """The rows as text, since guessed types turn `007` into 7 and `NO` into false.

    Blank rows are left out, and so is the header where it comes again because files were concatenated.
    """
    columns = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names)
    blank = " AND ".join(
        f"(coalesce({quote(name)}, '') < '!' AND coalesce(trim({quote(name)}), '') = '')" for name in names
    )
    header = " AND ".join(f"{quote(name)} = {literal(name)}" for name in names)
    return (
        f"(FROM read_csv({path_sql(path)}, {options}, auto_detect = false, hive_partitioning = false,"
        f""" delim = {literal(separator)}, quote = '"', escape = '"', columns = {{{columns}}})"""
        f" WHERE CASE WHEN ({blank}) OR ({header}) THEN false WHEN {doubtful} THEN error('stray quote') ELSE true END)"
    )
