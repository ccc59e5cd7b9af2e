"""Criteo's layouts: the official Parquet, the headerless click logs, CSV with a header, and the attribution log."""

import re
from typing import Any

import pandas as pd
import pyarrow as pa

from clickcal.calibration.segments import MISSING
from clickcal.errors import ClickcalError
from clickcal.replay import download
from clickcal.replay.rows import CATEGORY_NAMES, NUMBER_NAMES, CriteoRows
from clickcal.storage.columns import RULES, TEXT, Rule, as_number
from clickcal.storage.logs import scratch_database
from clickcal.storage.sources import Part, open_parts, reading
from clickcal.storage.sql import Connection, literal
from clickcal.storage.validation import Field, fault_sql, first_fault, headings, listed, select_sql

OFFICIAL = "official"
MAX_ROWS = 1_000_000
"""Criteo's files run to hundreds of millions of rows, and the models hold theirs in memory."""

_LABELS = ("label", "click", "clicked")
_NUMBER = re.compile(r"(i|int|integer|dense)([_ ]feature)?[_ ]?\d{1,2}")
_CATEGORY = re.compile(r"(c|cat|categorical|sparse)([_ ]feature)?[_ ]?\d{1,2}")
_HEADINGS = (*_LABELS, *NUMBER_NAMES, *CATEGORY_NAMES, "i1", "c1", *(f"cat{number}" for number in range(1, 10)))
_POSITIONS = ("label", *NUMBER_NAMES, *CATEGORY_NAMES)

_LABEL_RULE = RULES["clicked"]._replace(default=None)
_NUMBER_RULE = Rule(as_number, "a number or empty", "abs({}) < 1e18", "NULL")
_CATEGORY_RULE = TEXT._replace(default=literal(MISSING))


def load_criteo(source: Any, *, limit: int = MAX_ROWS, progress: download.Progress | None = None) -> CriteoRows:
    """The first `limit` rows of a Criteo file or frame; `official` downloads Criteo's shard, telling `progress`.

    Only the label, the counts and the categories are read. The attribution log's other columns, such as
    `conversion` and `click_pos`, would give the label away.
    """
    official = isinstance(source, str) and source == OFFICIAL
    if official:
        source = download.fetch(download.OFFICIAL, progress)
    with scratch_database() as connection:
        part, *more = open_parts(connection, source, _HEADINGS)
        if more:
            raise ClickcalError(f"{source} holds several text files; name the one to read.")
        if not part.types:
            raise ClickcalError(f"{part.name} has no rows.")
        fields = _fields(part)
        table = _checked(connection, part._replace(sql=f"(FROM {part.sql} LIMIT {limit + 1})"), fields)
    name = "Criteo's official shard" if official else part.files[0].name if len(part.files) == 1 else part.name
    if len(table) > limit:
        table, name = table[:limit], f"the first {limit:,} rows of {name}"

    def frame(rule: Rule) -> pd.DataFrame:
        columns = {field.name: table[field.name] for field in fields if field.rule is rule}
        if rule is _CATEGORY_RULE:
            columns = {name: column.dictionary_encode() for name, column in columns.items()}
        return pd.DataFrame({name: column.to_pandas() for name, column in columns.items()}, index=range(len(table)))

    return CriteoRows(table["label"].to_numpy().astype(float), frame(_NUMBER_RULE), frame(_CATEGORY_RULE), name)


def _fields(part: Part) -> list[Field]:
    """The label, the counts and the categories, under the file's own names in lower case."""
    sources = headings(part, {})
    if all(re.fullmatch(r"_\d+", name) for name in sources):
        sources = _by_position(part)
    label = next((name for name in _LABELS if name in sources), None)
    if label is None:
        raise ClickcalError(f"{part.name}: the label is missing; there is no `label` or `click` in {listed(sources)}.")
    rules = {name: _NUMBER_RULE for name in sources if _NUMBER.fullmatch(name)}
    rules |= {name: _CATEGORY_RULE for name in sources if _CATEGORY.fullmatch(name)}
    if _CATEGORY_RULE not in rules.values():
        raise ClickcalError(
            f"{part.name} is in none of Criteo's layouts: it has {listed(sources)}, "
            "but no category such as categorical_feature_1, C1 or cat1."
        )
    rules, sources = {"label": _LABEL_RULE} | rules, sources | {"label": sources[label]}
    return [Field(name, sources[name], part.types[sources[name]], rule) for name, rule in rules.items()]


def _by_position(part: Part) -> dict[str, str]:
    count = len(part.types)
    if count == len(_POSITIONS) - 1:
        raise ClickcalError(f"{part.name} has 39 fields, so the label is missing, as in Criteo's unlabelled test.txt.")
    if count != len(_POSITIONS):
        raise ClickcalError(
            f"{part.name} is in none of Criteo's layouts: it has no header with `label` or `click`, "
            f"and {count:,} fields rather than 40 (the label, 13 counts and 26 categories)."
        )
    return dict(zip(_POSITIONS, part.types, strict=True))


def _checked(connection: Connection, part: Part, fields: list[Field]) -> pa.Table:
    with reading(part.name):
        query = f"SELECT {fault_sql(fields)} AS _fault, {select_sql(fields)} FROM {part.sql}"
        table = connection.sql(query).to_arrow_table()
        if table["_fault"].null_count < len(table):
            raise ClickcalError(first_fault(connection, part, fields))
    if not len(table):
        raise ClickcalError(f"{part.name} has no rows.")
    return table
