"""A log's own columns, with the fields of its records as columns too."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clickcal.storage.logs.log import RawColumn
from clickcal.storage.logs.parsers import as_written, is_nested
from clickcal.storage.logs.parts import leads_into
from clickcal.storage.sql import Connection, literal, quote

_PROBED_ROWS = 1000
_MAX_FIELDS = 100
"""A record with more fields is taken for a dictionary, and is not opened."""


class SourceColumn(NamedTuple):
    name: str
    """As `by` takes it, such as `context.device`."""
    key: str
    """SQL for its value in the relation."""
    source: str
    """SQL for the same in the user's file."""
    kind: str
    """Its DuckDB type. Lists and dictionaries in JSON stay `JSON`, and other values there are text."""


def source_columns(connection: Connection, relation: str, raw: Sequence[RawColumn]) -> list[SourceColumn]:
    """A field that the reader has taken out of its record, as `--column score=model.ctr` does, keeps that name."""
    kinds = _kinds(connection, relation, [quote(each.key) for each in raw])
    columns = [
        SourceColumn(each.name, quote(each.key), quote(each.source), kind)
        for each, kind in zip(raw, kinds, strict=True)
    ]
    records = [each.source.lower() for each, kind in zip(raw, kinds, strict=True) if kind == "JSON" or is_nested(kind)]
    taken_out = {
        each.source.lower(): each.name for each in raw if any(leads_into(each.source.lower(), head) for head in records)
    }
    return [
        each._replace(name=taken_out.get(each.name, each.name))
        for column in columns
        if column.name not in taken_out.values()
        for each in _opened(connection, relation, column)
    ]


def _kinds(connection: Connection, relation: str, keys: Sequence[str]) -> list[str]:
    return [str(kind) for kind in connection.sql(f"SELECT {', '.join(keys)} FROM {relation}").types] if keys else []


def _opened(connection: Connection, relation: str, column: SourceColumn) -> Iterator[SourceColumn]:
    key = column.key
    if column.kind == "JSON":
        some = f"(SELECT {key} AS value FROM {relation} WHERE json_type({key}) != 'NULL' LIMIT {_PROBED_ROWS})"
        ((nested, names),) = connection.execute(
            "SELECT bool_or(json_type(value) = 'OBJECT' OR json_type(value) = 'ARRAY'),"
            f" list_sort(list_distinct(flatten(list(json_keys(value))))) FROM {some}"
        ).fetchall()
        if not nested:
            yield column._replace(key=as_written(key, "JSON"), kind="VARCHAR")
            return
        keys = [f"({key} -> {literal('/' + name.replace('~', '~0').replace('/', '~1'))})" for name in names]
    elif column.kind.startswith("STRUCT") and not column.kind.endswith("]"):
        names = connection.sql(f"SELECT unnest({key}) FROM {relation}").columns
        keys = [f"struct_extract({key}, {literal(name)})" for name in names]
    else:
        names = keys = []
    if not 0 < len(names) <= _MAX_FIELDS:
        yield column
        return
    for name, field, kind in zip(names, keys, _kinds(connection, relation, keys), strict=True):
        inner = SourceColumn(f"{column.name}.{name.lower()}", field, f"{column.source}.{quote(name)}", kind)
        yield from _opened(connection, relation, inner)
