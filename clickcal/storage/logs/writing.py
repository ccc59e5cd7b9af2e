"""Writing rows to a file, in the format that its suffix names."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
from numpy.typing import ArrayLike

from clickcal.errors import ClickcalError
from clickcal.locations import Location, file_name, local_path, parse_url, replacing, shown
from clickcal.storage.logs.columns import RULES, renaming
from clickcal.storage.logs.formats import named_format
from clickcal.storage.logs.listing import LogFile, files_of
from clickcal.storage.logs.log import keep, scratch_database
from clickcal.storage.logs.parsers import EXACT_BITS, as_flag, as_number, as_text, as_written, is_integer, is_numeric
from clickcal.storage.logs.parts import Headings, SourcePart, describe, reading
from clickcal.storage.logs.sources import open_source, scanning
from clickcal.storage.logs.validation import fields_of, sources_of
from clickcal.storage.sql import Connection, literal, quote

if TYPE_CHECKING:
    import pyarrow as pa

CALIBRATED = "calibrated"


def check_target(out: Location, *sources: Any) -> None:
    """Refuse, before the work is done, a place that cannot be written or that would overwrite one of the sources."""
    if parse_url(out) is None:
        path = local_path(out)
        if path.is_dir():
            raise ClickcalError(f"{path} is a folder; name a file to write.")
        if not path.parent.is_dir():
            raise ClickcalError(f"{path} cannot be written, because there is no folder {path.parent}.")
        if not path.exists():
            return
    if any(_is_same(out, file) for source in sources for file in files_of(source) or ()):
        raise ClickcalError(f"{shown(out)} is one of the inputs; write to another file.")


def _is_same(out: Location, file: LogFile) -> bool:
    if parse_url(out) or parse_url(file.location):
        return shown(out) == file.name
    return os.path.exists(file.location) and local_path(out).samefile(file.location)  # noqa: PTH110


def check_log_target(out: Location, source: Any = None) -> str:
    """The format to write a log in. A log of one file may be written over itself, since all its rows are kept."""
    check_target(out, source if len(files_of(source) or ()) > 1 else None)
    name = file_name(out).lower()
    if not (kind := named_format(name)) or (kind == "parquet" and name.endswith(".gz")):
        raise ClickcalError(f"{shown(out)} must end in .parquet, or in .csv, .tsv or .jsonl with or without .gz.")
    return kind


def write_rows(connection: Connection, relation: str, out: Location, like: SourcePart | None = None) -> int:
    """Write a relation, in the manner of `like`, and count its rows. The file is replaced whole or not at all."""
    kind, name = check_log_target(out), file_name(out).lower()
    options = f"FORMAT {kind}"
    if kind != "parquet":
        options += f", COMPRESSION {'gzip' if name.endswith('.gz') else 'none'}"
    if kind == "csv":
        comma = like.separator if like and like.separator != "\t" else ","
        options += ", DELIMITER " + literal(comma if name.removesuffix(".gz").endswith(".csv") else "\t")
    if kind == "parquet" and like and len(like.files) == 1 and (layout := _pandas_layout(like)):
        options += f", KV_METADATA {{pandas: {literal(layout)}}}"
    with replacing(out) as draft:
        try:
            ((rows,),) = connection.execute(f"COPY (FROM {relation}) TO {literal(str(draft))} ({options})").fetchall()
        except duckdb.IOException as error:
            raise ClickcalError(f"{shown(out)} cannot be written: {str(error).splitlines()[0]}") from None
    return rows


def write_table(table: "pa.Table", out: Location) -> int:
    with scratch_database() as connection:
        connection.register("given", table)
        return write_rows(connection, "given", out)


def _pandas_layout(part: SourcePart) -> str:
    """What pandas noted in one Parquet file. Without it an index comes back as the column `__index_level_0__`."""
    import pyarrow.parquet as pq

    return (pq.read_metadata(part.files[0][1]).metadata or {}).get(b"pandas", b"").decode()


def write_calibrated(source: Any, out: Location, calibrated: ArrayLike, column: Mapping[str, str] | None = None) -> int:
    """Write a log as its owner has it, with one calibrated score for each row, in the order of the rows."""
    import pyarrow as pa

    with scratch_database() as connection:
        connection.register("scores", pa.table({"score": pa.array(np.asarray(calibrated, float), from_pandas=True)}))
        return write_beside(connection, source, "scores", out, column)


def write_beside(
    connection: Connection, source: Any, scores: str, out: Location, column: Mapping[str, str] | None
) -> int:
    """Write the source's own columns and rows, and beside them `score` from the relation `scores`."""
    parts = _parts(connection, source, column)
    rows = _beside(connection, parts, scores, column, check_log_target(out, source))
    return write_rows(connection, rows, out, parts[0] if parts else None)


def table_beside(connection: Connection, source: Any, scores: str, column: Mapping[str, str] | None) -> "pa.Table":
    """What `write_beside` would write to Parquet."""
    parts = _parts(connection, source, column)
    return connection.sql(f"FROM {_beside(connection, parts, scores, column, 'parquet')}").to_arrow_table()


def _parts(connection: Connection, source: Any, column: Mapping[str, str] | None) -> list[SourcePart]:
    def parsed(part: SourcePart) -> SourcePart:
        return part._replace(sql=keep(connection, part.sql)) if part.format == "csv" else part

    headings = Headings.of(RULES, renaming(column))._replace(paths=())
    return [scanning(part, parsed) for part in open_source(connection, source, headings).parts]


def _beside(
    connection: Connection, parts: list[SourcePart], scores: str, column: Mapping[str, str] | None, kind: str
) -> str:
    calibrated = f"(SELECT score AS {CALIBRATED} FROM {scores})"
    parts = _of_common_types(connection, [_typed(connection, part, renaming(column), kind) for part in parts], kind)
    own = " UNION ALL BY NAME ".join(f"FROM {part.sql}" for part in parts)
    given, scored = (_count(connection, f"({own})") if parts else 0), _count(connection, scores)
    if given != scored:
        raise ClickcalError(f"The log had {scored:,} rows and now has {given:,}; it changed while it was read.")
    rows = f"(FROM ({own}) POSITIONAL JOIN {calibrated})" if parts else calibrated
    # The Parquet writer would put the last rows of each part after those of the next.
    return f"(FROM {rows} ORDER BY row_number() OVER ())" if len(parts) > 1 else rows


def _count(connection: Connection, relation: str) -> int:
    return connection.execute(f"SELECT count(*) FROM {relation}").fetchall()[0][0]


def _selecting(connection: Connection, part: SourcePart, values: Mapping[str, str]) -> SourcePart:
    sql = f"(SELECT {', '.join(f'{value} AS {quote(name)}' for name, value in values.items())} FROM {part.sql})"
    return part._replace(sql=sql, types=describe(connection, part.name, sql))


def _typed(connection: Connection, part: SourcePart, column: Mapping[str, str], kind: str) -> SourcePart:
    """Values stay as they are. But where text goes into a format that has types, the known numbers get theirs."""
    values = {
        name: as_written(quote(name), own) if own == "JSON" and kind != "json" else quote(name)
        for name, own in part.types.items()
        if name.strip().lower() != CALIBRATED
    }
    if part.format in ("csv", "json") and kind not in ("csv", part.format):
        numbers = [name for name, rule in RULES.items() if rule.parse in (as_number, as_flag)]
        for field in fields_of(part, sources_of(part, column), numbers, (), RULES):
            with reading(part.name):
                query = f"SELECT count({field.text}) <= count({field.parsed}) FROM {part.sql}"
                if field.source in values and connection.execute(query).fetchall() == [(True,)]:
                    values[field.source] = field.parsed
    return _selecting(connection, part, values)


def _of_common_types(connection: Connection, parts: Sequence[SourcePart], kind: str) -> list[SourcePart]:
    """A union casts a column that has several types to one, in which a long integer may lose digits."""
    places: dict[str, list[tuple[int, str]]] = {}
    for place, part in enumerate(parts):
        for name in part.types:
            places.setdefault(name.lower(), []).append((place, name))
    values = [{name: quote(name) for name in part.types} for part in parts]
    for own in places.values():
        if len({parts[place].types[name] for place, name in own}) == 1:
            continue
        found = {(place, name): _extent(connection, parts[place], name) for place, name in own}
        types = {parts[place].types[name] for (place, name), extent in found.items() if extent is not None}
        exact = len(types) < 2 or (all(map(is_numeric, types)) and not any(found.values()))
        for (place, name), extent in found.items():
            if extent is None and types:
                del values[place][name]
            elif not exact:
                own_type = parts[place].types[name]
                as_plain = as_text if own_type in EXACT_BITS else as_written
                values[place][name] = f"to_json({quote(name)})" if kind == "json" else as_plain(quote(name), own_type)
    return [_selecting(connection, part, own) for part, own in zip(parts, values, strict=True)]


def _extent(connection: Connection, part: SourcePart, name: str) -> bool | None:
    """Whether a column has an integer that no float holds, or `None` if it is empty."""
    column, kind = quote(name), part.types[name]
    long = f"abs({column}::DOUBLE) >= {2 ** EXACT_BITS['DOUBLE']}" if is_integer(kind) else "false"
    filled = f"NOT isnan({column})" if kind in EXACT_BITS else f"{column} IS NOT NULL"
    return connection.execute(f"SELECT bool_or({long}) FROM {part.sql} WHERE {filled}").fetchall()[0][0]
