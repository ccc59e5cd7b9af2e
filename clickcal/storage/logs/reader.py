"""The one reader of logs: any source in, a checked relation with canonical columns out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

from clickcal.calibration.read_stats import ReadStats
from clickcal.calibration.segments import columns_of
from clickcal.errors import ClickcalError
from clickcal.storage.logs.columns import EXTRA_RULES, RULES, TEXT, Rule, renaming, spelled_column
from clickcal.storage.logs.counts import COUNT_COLUMNS, SINGLE_ROW_COLUMNS, as_single_rows, count_rules
from clickcal.storage.logs.log import Log, RawColumn, Step, keep, scratch_database
from clickcal.storage.logs.parsers import is_integer, is_nested
from clickcal.storage.logs.parts import Headings, SourcePart, listed
from clickcal.storage.logs.sources import open_source, scanning
from clickcal.storage.logs.validation import (
    Field,
    are_plausible,
    checked_sql,
    fields_of,
    first_fault,
    is_users_own,
    refusing_dates_as_numbers,
    sources_of,
)
from clickcal.storage.resources import AUTOMATIC, Resources
from clickcal.storage.sql import FREQUENCY, UNSPELLED, Connection, quote

__all__ = ["Log", "RawColumn", "Step", "empty_column", "keep", "open_log", "read_log", "scratch_database"]

_RESERVED = ("overall", "exposure", "rowid")
_DECIMAL_COMMA = r"^\s*([+-]?\d+),(\d+)\s*$"


class _Request(NamedTuple):
    """What to read from each part."""

    need: Collection[str]
    wanted: Collection[str]
    segments: Collection[str]
    column: Mapping[str, str]
    rules: Mapping[str, Rule]
    keep_others: bool
    counts: bool


class _Rows(NamedTuple):
    sql: str
    size: int
    fields: list[Field]
    counts: bool
    copies: tuple[object, ...]


@contextmanager
def open_log(source: Any, *, resources: Resources = AUTOMATIC, **options: Any) -> Iterator[Log]:
    """`read_log` in a database of its own."""
    with scratch_database(resources) as connection:
        log = read_log(connection, source, **options)  # kept here, since its temporary files go with it
        yield log


def read_log(
    connection: Connection,
    source: Any,
    *,
    need: Collection[str] = ("score", "clicked"),
    by: Collection[str] = (),
    column: Mapping[str, str] | None = None,
    optional: Collection[str] = (*RULES, *EXTRA_RULES),
    keep_others: bool = False,
    keep_raw: bool = False,
    rules: Mapping[str, Rule] | None = None,
    counts: bool = False,
    unspelled: bool = False,
) -> Log:
    """Check a log, and stop at its first invalid row: dropping rows would bias whatever is measured on the rest.

    `source` is one or more files, folders, patterns or URLs, or a frame. The columns in `need` must be there with no
    empty cell, those of the dimensions in `by` must be there, and the `optional` ones are read where they are. Nothing
    else is looked at, unless `keep_others` asks for it as text or `keep_raw` as it is. `column` maps our names to the
    source's, and `rules` says how to read columns beyond the canonical ones. With `counts`, a table of counts will do
    for `score` and `clicked`. With `unspelled`, the relation also has the `UNSPELLED` form of its text columns.
    """
    column, segments = renaming(column), columns_of(by)
    rules = RULES | {name: rule for name, rule in EXTRA_RULES.items() if name in optional} | dict(rules or {})
    for name in segments:
        if name in EXTRA_RULES and name in rules:
            rules[name] = rules[name]._replace(spelled=True)
        elif not rules.get(name, TEXT).is_text or name in _RESERVED or name.startswith("_"):
            raise ClickcalError(f"{name!r} cannot be a dimension; read it under another name with --column.")
    wanted = dict.fromkeys([*need, *optional, *segments])
    if "score" in need and not keep_others:
        _refuse_misspellings(column.keys() - {*wanted, *rules, *COUNT_COLUMNS, *EXTRA_RULES}, rules)
    request = _Request(need, wanted, segments, column, rules, keep_others, counts)

    headings = Headings.of(rules, column, [*wanted, *COUNT_COLUMNS * counts])
    headings = headings._replace(used=None) if keep_others or keep_raw else headings
    parts, files = open_source(connection, source, headings)
    own = [(name, part, source) for part in parts for name, source in sources_of(part, column).items()]
    raw: dict[str, RawColumn] = {}
    for name, _, heading in own if keep_raw else ():
        raw.setdefault(name, RawColumn(f"_raw_{len(raw)}", heading, name))
    kinds = _unspelled_kinds(own, request)
    pieces = [scanning(part, partial(_read_part, connection, request, kinds, raw)) for part in parts]

    is_counts = any(piece.counts for piece in pieces)
    read = dict.fromkeys([field.name for piece in pieces for field in piece.fields] or [*need, *segments])
    others = (name for name, part, source in own if _could_be_dimension(name, part.types[source], is_counts))
    beside = [each.key for each in raw.values()]
    if unspelled:  # `spelled_sql` would not give a dimension its default, which the model has.
        beside += [UNSPELLED + name for name in read if name in kinds and not (name == "model" and name in segments)]
    return Log(
        connection,
        _union(pieces, read, beside, kinds, rules),
        tuple(read),
        tuple(dict.fromkeys(name for name in others if name not in rules or name in EXTRA_RULES)),
        ReadStats(files=files, rows=sum(piece.size for piece in pieces), counts=is_counts),
        tuple(raw.values()),
        tuple(piece.copies for piece in pieces),
    )


def _union(
    pieces: Sequence[_Rows],
    names: Collection[str],
    beside: Sequence[str],
    kinds: Mapping[str, str],
    rules: Mapping[str, Rule],
) -> str:
    """All parts' rows. A part that lacks a column has NULL there, or the value that it then stands for."""
    values = {name: spelled_column(name, kinds[name]) if name in kinds else quote(name) for name in names}
    values |= {name: quote(name) for name in beside}
    values["weight"] = "coalesce(weight, 1)" if "weight" in names else "1::DOUBLE"
    if "model" in names:
        values["model"] = f"coalesce({values['model']}, {RULES['model'].default})"
    if any(piece.counts for piece in pieces):
        values[FREQUENCY] = f"coalesce({FREQUENCY}, 1)"
    rows = " UNION ALL BY NAME ".join(f"FROM {piece.sql}" for piece in pieces)
    rows = rows or f"SELECT {', '.join(empty_column(name, rules) for name in names)} WHERE false"
    return f"(SELECT {', '.join(f'{value} AS {quote(name)}' for name, value in values.items())} FROM ({rows}))"


def empty_column(name: str, rules: Mapping[str, Rule] = RULES) -> str:
    """SQL for a column that a source lacks, of the type that it would have."""
    rule = rules.get(name, TEXT)
    parse = (TEXT if rule.spelled else rule).parse
    return f"coalesce({parse('NULL::DOUBLE', 'DOUBLE')}, {rule.default or 'NULL'}) AS {quote(name)}"


def _could_be_dimension(name: str, kind: str, is_counts: bool) -> bool:
    return not (name.startswith("_") or is_nested(kind) or (is_counts and name in COUNT_COLUMNS))


def _unspelled_kinds(own: Sequence[tuple[str, SourcePart, str]], request: _Request) -> dict[str, str]:
    """The text columns that are spelled only when a query asks for them, with the one type that all parts give them."""
    kinds: dict[str, set[str]] = {}
    for name, part, source in own:
        kinds.setdefault(name, set()).add("VARCHAR" if part.types[source].startswith("ENUM") else part.types[source])
    return {
        name: kind
        for name, (kind, *more) in kinds.items()
        if not more and (kind in ("VARCHAR", "BOOLEAN", "DOUBLE") or is_integer(kind))
        if name not in (*request.need, *COUNT_COLUMNS * request.counts) and request.rules.get(name, TEXT).takes_anything
    }


def _refuse_misspellings(unused: Collection[str], known: Collection[str]) -> None:
    """An unused name may be another command's dimension, but one like `wieght` would quietly drop a column."""
    for name in unused:
        for meant in get_close_matches(name, known, n=1, cutoff=0.8):
            raise ClickcalError(f"--column names {name!r}, which is not read; did you mean {meant!r}?")


def _require_columns(part: SourcePart, sources: Mapping[str, str], request: _Request) -> None:
    for ours, theirs in request.column.items():
        # One mapping serves the log and its clicks, which may spell `id` and `ts` our way, and lack the rest.
        # A map remembers the names that it was fitted under, and a later log may have ours.
        spelled_ours = ours in ("id", "ts", *request.segments) and not part.lacks(ours)
        applies = ours in request.need or (ours in request.wanted and "score" in request.need)
        if applies and part.lacks(theirs) and not spelled_ours:
            raise ClickcalError(f"{part.name} has no column {theirs!r} to read as {ours}; it has {listed(part.types)}.")
    for name in request.segments:
        if name not in sources:
            raise ClickcalError(
                f"{part.name} has no column {name!r} to use as a dimension; it has {listed(part.types)}."
            )


def _fields(
    connection: Connection, request: _Request, part: SourcePart, counts: Mapping[str, Rule] | None
) -> list[Field]:
    sources, names, need = sources_of(part, request.column), [*request.wanted], request.need
    if request.keep_others:
        names += [name for name, source in sources.items() if _could_be_dimension(name, part.types[source], False)]
    if counts:
        if clash := {*counts, *SINGLE_ROW_COLUMNS} & {*request.segments}:
            raise ClickcalError(f"{min(clash)!r} cannot be a dimension of a table of counts.")
        names, need = [*counts, *(name for name in names if name not in ("score", *SINGLE_ROW_COLUMNS))], ()
    if all(name in sources or name in request.column for name in need):
        _require_columns(part, sources, request)
    fields = []
    for field in fields_of(part, sources, dict.fromkeys(names), need, {**request.rules, **(counts or {})}):
        if field.rule.takes_anything or not is_users_own(connection, part, field):
            fields.append(field)
        elif request.keep_others or field.name in request.segments:
            fields.append(field._replace(rule=TEXT))
    return fields


def _read_part(
    connection: Connection, request: _Request, kinds: Mapping[str, str], raw: Mapping[str, RawColumn], part: SourcePart
) -> _Rows:
    """A query of the part's canonical values. Text is parsed once, into a table; the rest is read where it lies."""
    sources = sources_of(part, request.column)
    counts = count_rules(sources) if request.counts else None
    fields = _fields(connection, request, part, counts)
    checked = [field for field in fields if field.name not in kinds]
    beside = [
        f"{_unspelled(field, part)} AS {quote(UNSPELLED + field.name)}" for field in fields if field not in checked
    ]
    beside += [f"{quote(sources[name])} AS {each.key}" for name, each in raw.items() if name in sources]
    rows = checked_sql(part, checked, beside)
    if part.format == "csv" or any(field.kind in ("VARCHAR", "JSON") and not field.rule.is_text for field in checked):
        rows = keep(connection, rows)

    times = "ts" if any(field.is_event_time for field in checked) else "NULL::TIMESTAMP"
    weighed = "nullif(weight, 0)" if any(each.name == "weight" and not each.rule.is_text for each in checked) else "*"
    query = f"SELECT count({weighed}), count(_fault), epoch(min({times})), epoch(max({times})) FROM {rows}"
    ((count, faults, first, last),) = connection.execute(query).fetchall()
    stricter = None if faults or are_plausible(first, last) else refusing_dates_as_numbers(connection, rows, checked)
    if faults or stricter:
        raise ClickcalError(first_fault(connection, part, stricter or checked))
    rows = f"(SELECT * EXCLUDE (_fault) FROM {rows})"
    if not counts:
        return _Rows(rows, count, fields, False, part.copies if part.format == "parquet" else ())
    fields = [*(Field(name, "", "", RULES[name]) for name in ("score", "clicked")), *fields[len(counts) :]]
    return _Rows(as_single_rows(rows, counts), count, fields, True, part.copies)


def _unspelled(field: Field, part: SourcePart) -> str:
    column = quote(field.source)
    if part.separator == ";" and field.name not in ("model", "version"):  # as spreadsheets with a decimal comma save it
        return rf"if(contains({column}, ','), regexp_replace({column}, '{_DECIMAL_COMMA}', '\1.\2'), {column})"
    return f"{column}::VARCHAR" if field.kind.startswith("ENUM") else column
