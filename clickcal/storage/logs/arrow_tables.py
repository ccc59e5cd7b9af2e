"""Python values and Arrow data as tables that DuckDB reads without loss."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from itertools import groupby
from typing import Any
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa

from clickcal.calibration.spelling import MISSING, segment_text
from clickcal.errors import ClickcalError
from clickcal.storage.logs.parsers import EXACT_BITS
from clickcal.storage.logs.parts import Headings, SourcePart, check_names, describe, reading, with_all_columns
from clickcal.storage.sql import Connection

BATCH_ROWS = 250_000
LARGEST_EXACT = 2 ** EXACT_BITS["DOUBLE"]

_ONE_TYPE = ({str}, {bool}, {int, float}, {bytes}, {date})
_PLAIN_TYPES = {pa.float16(): pa.float32(), pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
NO_COLUMNS = "_no_columns"


def column_of(values: Sequence[Any]) -> pa.Array:
    """Typed where all values agree on a type. Otherwise JSON, which the column rules judge value by value."""
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pa.nulls(len(values), pa.string())
    if any(types <= allowed for allowed in _ONE_TYPE):
        with suppress(OverflowError, pa.ArrowInvalid):  # an integer that no machine type holds exactly
            return pa.array(values, from_pandas=True)
    texts = pa.array(map(_json, values), pa.string(), size=len(values))
    return pa.ExtensionArray.from_storage(pa.json_(), texts)


def _json(value: Any) -> str | None:
    plain = value if value is None or type(value) in (str, bool, int, dict, list) else _plain(value)
    return None if plain is None else json.dumps(plain, ensure_ascii=False, separators=(",", ":"), default=_plain)


def _plain(value: Any) -> Any:
    """A value that JSON has no type for, as one that it has."""
    if isinstance(value, np.ndarray | tuple | set):
        return list(value)
    if isinstance(value, float | np.floating):
        return None if value != value else float(value if isinstance(value, float) else str(value))
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, UUID | str):
        return str(value)
    text = segment_text(value)
    return None if text == MISSING else text


def readable(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column in a type that DuckDB takes and can filter."""
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type in _PLAIN_TYPES:
        return column.cast(pa.dictionary(kind.index_type, _PLAIN_TYPES[kind.value_type]))
    if pa.types.is_decimal256(kind):
        return column.cast(pa.string())
    if getattr(kind, "value_type", None) == pa.float16():
        return column.cast(pa.large_list(pa.float32()))
    return column.cast(_PLAIN_TYPES[kind]) if kind in _PLAIN_TYPES else column


def used_columns(table: pa.Table, headings: Headings) -> pa.Table:
    used = {
        name: readable(column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if headings.uses(name)
    }
    return pa.table(used or {NO_COLUMNS: pa.nulls(len(table))})


def part_of(connection: Connection, name: str, sql: str, names: Sequence[str], kind: str) -> SourcePart:
    """The part for a relation of the used columns, out of those in `names`."""
    types = describe(connection, name, sql)
    return SourcePart(name, sql, {own: types.get(own, "VARCHAR") for own in names if own}, kind)


@contextmanager
def decoding(name: str, kind: str) -> Iterator[None]:
    """Turn PyArrow's complaint about some bytes into one line."""
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, OverflowError, UnicodeError) as error:
        raise ClickcalError(f"{name} is not valid {kind}: {(str(error) or '?').splitlines()[0][:200]}") from None


def gathered(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """A stream's batches in tables of some size, and at least one."""
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        if (rows := rows + len(batch)) >= BATCH_ROWS:
            yield pa.Table.from_batches(waiting)
            waiting, rows = [], 0
    yield pa.Table.from_batches(waiting, waiting[0].schema if waiting else schema)


def load_parts(
    connection: Connection,
    name: str,
    tables: Iterable[pa.Table],
    headings: Headings,
    kind: str,
    names: Sequence[str] = (),
) -> list[SourcePart]:
    """Copy the used columns into DuckDB, which can spill them. `names` are all columns, if `tables` have only some."""
    parts, rows = [], 0
    for schema, run in groupby(tables, key=lambda table: table.schema):
        if not (own := names or schema.names):
            continue
        check_names(name, own, headings)
        target, before = f"loaded_{uuid4().hex}", rows
        for place, table in enumerate(run):
            with reading(name):
                connection.register("_loading", used_columns(table, headings))
                connection.execute(
                    f"{'INSERT INTO' if place else 'CREATE TABLE'} {target} {'AS' * (not place)} FROM _loading"
                )
                connection.unregister("_loading")
            rows += len(table)
        parts.append(part_of(connection, name, target, own, kind)._replace(rows_before=before))
    return with_all_columns(parts)
