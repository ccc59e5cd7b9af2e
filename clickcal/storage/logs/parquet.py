"""Parquet files, read where they lie."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from clickcal.errors import ClickcalError
from clickcal.storage.logs.local_files import LocalFile
from clickcal.storage.logs.parts import Headings, SourcePart, check_names, describe, path_sql, reading, with_all_columns
from clickcal.storage.sql import Connection, literal, quote

Folders = tuple[tuple[str, str | None], ...]


def parquet_sql(paths: Sequence[Path]) -> str:
    # Without can_have_nan, the file's statistics would answer range checks and hide every NaN.
    return f"read_parquet([{', '.join(map(path_sql, paths))}], hive_partitioning = false, can_have_nan = true)"


def parquet_parts(
    connection: Connection, files: Sequence[tuple[LocalFile, Folders]], headings: Headings
) -> list[SourcePart]:
    """One part for each run of files with one schema. Read as one, a file's int64 could be cast to double."""
    schemas = _schemas(connection, [file for file, _ in files])
    keyed = ((schema, [key for key, _ in folders]) for schema, (_, folders) in zip(schemas, files, strict=True))
    runs = groupby(zip(keyed, files, strict=True), key=lambda pair: pair[0])
    parts = [part for _, run in runs for part in _parts(connection, [file for _, file in run], headings)]
    return with_all_columns(parts)


def _schemas(connection: Connection, files: Sequence[LocalFile]) -> list[int]:
    if len(files) == 1:
        return [0]
    try:
        with reading(_name(files)):
            found = connection.execute(
                "SELECT file_name, hash(list((name, type, duckdb_type, logical_type) ORDER BY column_id))"
                f" FROM parquet_schema([{', '.join(path_sql(file.path) for file in files)}]) GROUP BY file_name"
            ).fetchall()
    except ClickcalError:
        for file in files:  # to name the one at fault
            describe(connection, file.name, parquet_sql([file.path]))
        raise
    schemas = {Path(path): schema for path, schema in found}
    return [schemas[file.path.absolute()] for file in files]


def _name(files: Sequence[LocalFile]) -> str:
    return files[0].name + (f" (with {len(files) - 1:,} more files)" if len(files) > 1 else "")


def _parts(
    connection: Connection, run: Sequence[tuple[LocalFile, Folders]], headings: Headings
) -> Iterator[SourcePart]:
    files = [file for file, _ in run]
    name, sql = _name(files), parquet_sql([file.path for file in files])
    named, copies = tuple((file.name, file.path) for file in files), tuple(file.copy for file in files)
    part = SourcePart(name, sql, describe(connection, name, sql), "parquet", files=named, copies=copies)
    if any(own.endswith("_1") and not part.lacks(own[:-2]) for own in part.types):  # perhaps renamed by DuckDB
        import pyarrow.parquet as pq

        check_names(name, pq.read_schema(files[0].path).names, headings)
    check_names(name, list(part.types), headings)
    values = {key: [dict(folders)[key] for _, folders in run] for key, _ in run[0][1] if part.lacks(key)}
    if values and len(run) > 1 and not part.lacks("file_index"):  # its own column hides DuckDB's
        for single in run:
            yield from _parts(connection, [single], headings)
        return
    added = "".join(f", {_folder_sql(each)} AS {quote(key)}" for key, each in values.items())
    yield part._replace(sql=f"(SELECT *{added} FROM {sql})", types=part.types | dict.fromkeys(values, "VARCHAR"))


def _folder_sql(values: Sequence[str | None]) -> str:
    """Each file's value, for the rows of that file."""
    texts = [folder_value(value) for value in values]
    return texts[0] if len({*texts}) == 1 else f"[{', '.join(texts)}][file_index::BIGINT + 1]"


def folder_value(value: str | None) -> str:
    return "NULL::VARCHAR" if value is None else literal(value)
