"""Criteo's layouts: the official Parquet, the headerless click logs, CSV with a header, and the attribution log."""

import csv
import re
from typing import Any, NamedTuple

import pyarrow as pa

from clickcal.calibration.segments import MISSING
from clickcal.errors import ClickcalError
from clickcal.locations import file_name
from clickcal.storage.logs.columns import RULES, TEXT, Rule
from clickcal.storage.logs.delimited import SEPARATORS, first_lines, laid_out_part
from clickcal.storage.logs.listing import files_of
from clickcal.storage.logs.local_files import LocalFile, downloaded, local_file
from clickcal.storage.logs.log import scratch_database
from clickcal.storage.logs.parsers import as_number
from clickcal.storage.logs.parts import Headings, SourcePart, listed, reading
from clickcal.storage.logs.sources import open_source, scanning
from clickcal.storage.logs.validation import Field, checked_sql, first_fault, sources_of
from clickcal.storage.sql import Connection, literal

NUMBER_NAMES = tuple(f"integer_feature_{number}" for number in range(1, 14))
CATEGORY_NAMES = tuple(f"categorical_feature_{number}" for number in range(1, 27))
LARGEST_NUMBER = 1e18

_LABELS = ("label", "click", "clicked")
_NUMBER = re.compile(r"(i|int|integer|dense)([_ ]feature)?[_ ]?\d{1,2}")
_CATEGORY = re.compile(r"(c|cat|categorical|sparse)([_ ]feature)?[_ ]?\d{1,2}")
_HEADINGS = (*_LABELS, *NUMBER_NAMES, *CATEGORY_NAMES, "i1", "c1", *(f"cat{number}" for number in range(1, 10)))
_POSITIONS = ("label", *NUMBER_NAMES, *CATEGORY_NAMES)
_TITLE_CELLS = 3
"""A line with more filled cells than this is a row."""


def _as_count(column: str, kind: str) -> str:
    """Counts are whole, so the text `3.157` is as likely three thousand as three, and is read as neither."""
    grouped = rf"regexp_full_match(trim({column}), '-?[1-9]\d{{0,2}}\.\d{{3}}')" if kind == "VARCHAR" else "false"
    return f"CASE WHEN NOT {grouped} THEN {as_number(column, kind)} END"


_LABEL_RULE = RULES["clicked"]._replace(default=None)
_NUMBER_RULE = Rule(
    _as_count, "a number with no thousands separator, or empty", f"abs({{}}) < {LARGEST_NUMBER}", "NULL"
)
_CATEGORY_RULE = TEXT._replace(default=literal(MISSING))


class CriteoTable(NamedTuple):
    table: pa.Table
    """`label`, and the columns named below."""
    numbers: list[str]
    categories: list[str]
    name: str
    """Of the source, for a person."""


def read_criteo(source: Any, limit: int) -> CriteoTable:
    """The first `limit` rows of a file or frame, checked.

    Only the label, the counts and the categories are read. The attribution log's other columns, such as
    `conversion` and `click_pos`, would give the label away.
    """
    with scratch_database() as connection:
        part = _open(connection, source, limit)
        fields = _fields(part)
        table = scanning(part, lambda part: _checked(connection, part, fields, limit))
    numbers, categories = ([own.name for own in fields if own.rule is rule] for rule in (_NUMBER_RULE, _CATEGORY_RULE))
    return CriteoTable(table, numbers, categories, file_name(part.name))


def _open(connection: Connection, source: Any, limit: int) -> SourcePart:
    headings = Headings(dict.fromkeys(_HEADINGS, TEXT))
    files = downloaded(files_of(source) or [], headings)
    file = local_file(files[0]) if len(files) == 1 and not files[0].table else None
    if file and file.format == "csv" and (part := _headerless(file, headings, limit)):
        return part
    parts = open_source(connection, files or source, headings).parts
    if len(parts) > 1:
        raise ClickcalError(f"{parts[1].name} is not like the files before it; name the one file to read.")
    if not parts:
        raise ClickcalError(f"{files[0].name if files else 'The table'} has no rows.")
    return parts[0]


def _headerless(file: LocalFile, headings: Headings, limit: int) -> SourcePart | None:
    """The click logs' own layout, unless a header names the columns. A title above the rows is passed over."""
    lines, path = first_lines(file), file.name
    with reading(path):
        splits = [
            (next(csv.reader([line], delimiter=separator)), skip, separator)
            for skip, line in enumerate(lines)
            for separator in SEPARATORS
            if line.strip()
        ]
    if not splits or any(cell.strip().lower() in _HEADINGS for cells, _, _ in splits for cell in cells):
        return None
    widest, _, separator = max(splits, key=lambda split: len(split[0]))
    width = len(widest)
    if width == len(_POSITIONS) - 1:
        raise ClickcalError(f"{path} has 39 fields, so the label is missing, as in Criteo's unlabelled test.txt.")
    if width < len(_POSITIONS) or any(any(cells[len(_POSITIONS) :]) for cells, _, _ in splits):
        raise ClickcalError(
            f"{path} is in none of Criteo's layouts: it has no header with `label` or `click`, "
            f"and its rows have {width:,} fields rather than 40 (the label, 13 counts and 26 categories)."
        )
    rows = (skip for cells, skip, own in splits if own == separator and sum(map(bool, cells)) > _TITLE_CELLS)
    skip = next(rows, 0)
    unused = (f"_{position}" for position in range(len(_POSITIONS), width))  # after a trailing separator
    names = [*_POSITIONS, *unused]
    return laid_out_part(file, names, separator, headings, skip=skip, header=False, limit=limit)


def _fields(part: SourcePart) -> list[Field]:
    """The label, the counts and the categories, under the file's own names in lower case."""
    sources = sources_of(part, {})
    label = next((name for name in _LABELS if name in sources), None)
    if label is None:
        raise ClickcalError(f"{part.name}: the label is missing; there is no `label` or `click` in {listed(sources)}.")
    names = sorted(sources, key=lambda name: (len(name), name))  # c2 before c10, in any order of columns
    rules = {name: _NUMBER_RULE for name in names if _NUMBER.fullmatch(name)}
    rules |= {name: _CATEGORY_RULE for name in names if _CATEGORY.fullmatch(name)}
    if _CATEGORY_RULE not in rules.values():
        raise ClickcalError(
            f"{part.name} is in none of Criteo's layouts: it has {listed(sources)}, "
            "but no category such as categorical_feature_1, C1 or cat1."
        )
    rules, sources = {"label": _LABEL_RULE} | rules, sources | {"label": sources[label]}
    return [Field(name, sources[name], part.types[sources[name]], rule) for name, rule in rules.items()]


def _checked(connection: Connection, part: SourcePart, fields: list[Field], limit: int) -> pa.Table:
    part = part._replace(sql=f"(FROM {part.sql} LIMIT {limit})")
    table = connection.sql(f"FROM {checked_sql(part, fields)}").to_arrow_table()
    if table["_fault"].null_count < len(table):
        raise ClickcalError(first_fault(connection, part, fields))
    if not len(table):
        raise ClickcalError(f"{part.name} has no rows.")
    return table
