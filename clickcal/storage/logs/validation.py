"""The column rules applied to rows: a file stops at its first bad row, and a batch sets its bad rows aside."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from clickcal.errors import ClickcalError
from clickcal.storage.logs.columns import BATCH_RULES, EXTRA_RULES, TEXT, Rule, renaming
from clickcal.storage.logs.nested import with_nested
from clickcal.storage.logs.parquet import parquet_sql
from clickcal.storage.logs.parsers import as_number, as_text, as_time, trimmed
from clickcal.storage.logs.parts import Headings, SourcePart, leads_into, listed, reading
from clickcal.storage.sql import Connection, quote

if TYPE_CHECKING:
    import pyarrow as pa

PLAUSIBLE_TIMES = (10**9, 2 * 10**9)
"""From 2001 to 2033. Dates written as numbers fall outside, and so do seconds since a log's own start."""
_COMPACT_DATE = r"(20)?\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"
_NOT_EPOCH_TIMES = {
    "a spreadsheet's day numbers": "epoch({}) BETWEEN 40000 AND 55000",
    "dates such as 20260301 or 2026030114": (
        f"((epoch_ms({{}}) % 1000 = 0 AND regexp_full_match((epoch_ms({{}}) // 1000)::VARCHAR, '{_COMPACT_DATE}'))"
        f" OR (epoch_ms({{}}) >= 1e11 AND regexp_full_match(epoch_ms({{}})::VARCHAR, '{_COMPACT_DATE}')))"
    ),
}


class Field(NamedTuple):
    """A raw column, with the name and rule that it is read under."""

    name: str
    source: str
    kind: str
    rule: Rule

    @property
    def is_event_time(self) -> bool:
        return self.name == "ts" and self.rule.parse is as_time

    @property
    def raw(self) -> str:
        """The value as the source has it, for a message."""
        return trimmed(quote(self.source), self.kind)

    @property
    def text(self) -> str:
        return as_text(quote(self.source), self.kind)

    @property
    def parsed(self) -> str:
        """The value in the rule's type, valid or not."""
        return self.rule.parse(quote(self.source), self.kind)


def parsed_name(name: str) -> str:
    """How one rule's condition refers to the parsed value of another column."""
    return quote(f"_parsed_{name}")


def sources_of(part: SourcePart, column: Mapping[str, str]) -> dict[str, str]:
    """The part's columns by the lower-case names that they are read under, after the renaming in `column`."""
    own = {name.strip().lower(): name for name in part.types}
    renamed = {ours: own[theirs.lower()] for ours, theirs in column.items() if theirs.lower() in own}
    return {name: source for name, source in own.items() if source not in renamed.values()} | renamed


def fields_of(
    part: SourcePart,
    sources: Mapping[str, str],
    names: Collection[str],
    need: Collection[str],
    rules: Mapping[str, Rule],
) -> list[Field]:
    """The fields for those of `names` that the part has. Each column in `need` must be there, with no empty cell."""
    for name in need:
        if name not in sources:
            hint = ", or give the clicks with --clicks" if name == "clicked" else ""
            raise ClickcalError(
                f"{part.name} has no column {name!r}; it has {listed(part.types)}."
                f" Name yours with --column {name}=YOURS{hint}."
            )
    fields = []
    for name in filter(sources.__contains__, names):
        rule = rules.get(name, TEXT)
        rule = rule._replace(default=None) if name in need else rule
        fields.append(Field(name, sources[name], part.types[sources[name]], rule))
    return fields


def is_users_own(connection: Connection, part: SourcePart, field: Field) -> bool:
    """Whether a column only shares its name with one of `EXTRA_RULES`: it has values, and none is of that kind."""
    if field.name not in EXTRA_RULES or field.rule.default is None:
        return False
    # A flag of 0 and 1 would pass for a time.
    of_kind = f"epoch({field.parsed}) > 1" if field.rule.parse is as_time else f"({field.parsed}) IS NOT NULL"
    if connection.execute(f"SELECT 1 FROM {part.sql} WHERE {of_kind} LIMIT 1").fetchall():
        return False
    return bool(connection.execute(f"SELECT 1 FROM {part.sql} WHERE ({field.text}) IS NOT NULL LIMIT 1").fetchall())


def checked_sql(part: SourcePart, fields: Sequence[Field], beside: Sequence[str] = ()) -> str:
    """A relation of `_fault`, the fields' values, and the expressions `beside` them.

    `_fault` is the position in `fields` of a row's first bad value, or NULL for a good row.
    """
    parsed = "".join(f", {field.parsed} AS {parsed_name(field.name)}" for field in fields)
    faults = " ".join(
        f"WHEN NOT ({_acceptable(field)}) THEN {position}"
        for position, field in enumerate(fields)
        if not field.rule.takes_anything
    )
    values = [f"CASE {faults} END AS _fault" if faults else "NULL::INTEGER AS _fault"]
    values += [f"{_value(field)} AS {quote(field.name)}" for field in fields]
    return f"(SELECT {', '.join([*values, *beside])} FROM (SELECT *{parsed} FROM {part.sql}))"


def _valid(field: Field) -> str:
    value = parsed_name(field.name)
    return f"{value} IS NOT NULL AND {field.rule.condition(value)}"


def _acceptable(field: Field) -> str:
    blank = "false" if field.rule.default is None else f"({field.text}) IS NULL AND {field.rule.required_unless}"
    return f"CASE WHEN {_valid(field)} THEN true ELSE {blank} END"


def _value(field: Field) -> str:
    value, rule = parsed_name(field.name), field.rule
    if rule.spelled:  # as it was written, unless only our parser could read it
        plain = f"try_cast({field.text} AS DOUBLE) IS NOT NULL" if rule.parse is as_number else "true"
        value = f"if({plain}, {field.text}, {as_text(value, 'DOUBLE' if rule.parse is as_number else 'TIMESTAMP')})"
    if rule.default is None:
        return value
    return f"coalesce({value if rule.is_text else f'CASE WHEN {_valid(field)} THEN {value} END'}, {rule.default})"


def are_plausible(first: float | None, last: float | None) -> bool:
    return first is None or last is None or PLAUSIBLE_TIMES[0] <= first <= last <= PLAUSIBLE_TIMES[1]


def refusing_dates_as_numbers(connection: Connection, rows: str, fields: Sequence[Field]) -> list[Field] | None:
    """Stricter fields if the times in `rows` that are not plausible all look like dates written as numbers.

    No single value shows that, since 260301 may as well count the seconds since a log began.
    """
    plausible = f"epoch({{}}) BETWEEN {PLAUSIBLE_TIMES[0]} AND {PLAUSIBLE_TIMES[1]}"
    if not any(field.is_event_time and not field.kind.startswith(("TIMESTAMP", "DATE")) for field in fields):
        return None
    tests = ", ".join(f"bool_and({test})" for test in _NOT_EPOCH_TIMES.values())
    (found,) = connection.execute(f"SELECT {tests} FROM {rows} WHERE NOT {plausible}".replace("{}", "ts")).fetchall()
    for meaning, matches in zip(_NOT_EPOCH_TIMES, found, strict=True):
        if matches:
            wanted = f"written like 2026-03-01T14:30Z: these look like {meaning}, and not like times since the epoch"
            strict = {"wanted": wanted, "valid": plausible}
            return [each._replace(rule=each.rule._replace(**strict)) if each.name == "ts" else each for each in fields]  # type: ignore[arg-type]
    return None


def first_fault(connection: Connection, part: SourcePart, fields: Sequence[Field]) -> str | None:
    """The part's first bad value in words, by its file and row. Rows count from 1, without header and blank lines."""
    raw = [f"{field.raw} AS _raw_text_{position}" for position, field in enumerate(fields)]
    texts = ", ".join(f"_raw_text_{position}" for position in range(len(fields)))
    numbered = f"SELECT row_number() OVER (), _fault, {texts} FROM {checked_sql(part, fields, raw)}"
    found = connection.execute(f"FROM ({numbered}) WHERE _fault IS NOT NULL LIMIT 1").fetchall()
    if not found:
        return None
    row, position, *values = found[0]
    name, row = part.name, row + part.rows_before
    for name, path in part.files:  # noqa: B007
        ((rows,),) = connection.execute(f"SELECT count(*) FROM {parquet_sql([path])}").fetchall()
        if row <= rows:
            break
        row -= rows
    return f"{name}, row {row:,}: {fields[position].rule.fault(fields[position].source, values[position])}"


class Rejected(NamedTuple):
    row: int
    """Counted from 1."""
    reason: str
    values: dict[str, str | None]


def check_batch(
    connection: Connection,
    table: "pa.Table",
    *,
    need: Collection[str],
    column: Mapping[str, str] | None = None,
    rules: Mapping[str, Rule] | None = None,
) -> tuple["pa.Table", list[Rejected]]:
    """The good rows of a table, and the others with their reasons.

    The good rows have the canonical columns that were sent and every other column as text, all under lower-case
    names. `rules` add to or replace the usual ones. A batch that lacks a needed column altogether is refused whole,
    unless it has no rows.
    """
    from clickcal.storage.logs.frames import frame_part

    rules, column = BATCH_RULES | dict(rules or {}), renaming(column)
    frame = frame_part(connection, table, Headings.of(rules, column), "The batch")
    if not frame.types:
        return table, []
    try:
        with reading(frame.name):
            part = with_nested(connection, frame, column.values())
            sources = sources_of(part, column)
            parents = {name for name in sources if any(leads_into(path, name) for path in column.values())}
            names = [name for name in sources if name in BATCH_RULES or name not in parents]
            return _split(connection, part, fields_of(part, sources, names, need, rules))
    finally:
        connection.unregister(frame.sql)


def _split(connection: Connection, part: SourcePart, fields: list[Field]) -> tuple["pa.Table", list[Rejected]]:
    import pyarrow.compute as pc

    def checked() -> "pa.Table":
        return connection.sql(f"FROM {checked_sql(part, fields)}").to_arrow_table()

    fields = [each._replace(rule=TEXT) if is_users_own(connection, part, each) else each for each in fields]
    table = checked()
    if any(field.is_event_time for field in fields) and table["ts"].null_count < len(table):
        first, last = (end.value / 1e6 for end in pc.min_max(table["ts"]).values())
        if not are_plausible(first, last):
            fields = refusing_dates_as_numbers(connection, checked_sql(part, fields), fields) or fields
            table = checked()
    faults, table = table.column(0), table.remove_column(0)
    if faults.null_count == len(faults):
        return table, []
    texts = connection.sql(f"SELECT {', '.join(field.raw for field in fields)} FROM {part.sql}")
    bad = texts.to_arrow_table().rename_columns([field.name for field in fields]).filter(faults.is_valid())
    places = [(row, fields[position]) for row, position in enumerate(faults.to_pylist(), 1) if position is not None]
    rejected = [
        Rejected(row, field.rule.fault(field.name, values[field.name]), values)
        for (row, field), values in zip(places, bad.to_pylist(), strict=True)
    ]
    return table.filter(faults.is_null()), rejected
