"""Any source as raw parts: this is where each kind of file and frame goes to its reader."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import duckdb

from clickcal.storage.logs.delimited import csv_part
from clickcal.storage.logs.listing import LogFile, files_of
from clickcal.storage.logs.local_files import LocalFile, downloaded, local_file, spooled
from clickcal.storage.logs.nested import with_nested
from clickcal.storage.logs.parquet import folder_value, parquet_parts
from clickcal.storage.logs.parts import Headings, SourcePart, reading
from clickcal.storage.sql import Connection

T = TypeVar("T")


class OpenedSource(NamedTuple):
    parts: list[SourcePart]
    """In the source's order. An empty file gives none."""
    files: int


def open_source(connection: Connection, source: Any, headings: Headings) -> OpenedSource:
    files = files_of(source)
    if files is None:
        from clickcal.storage.logs.frames import frame_part

        found = [([frame_part(connection, source, headings, "The table")], 0)]
    else:
        found = list(_read_files(connection, downloaded(files, headings), headings))
    parts = [with_nested(connection, part, headings.paths) for parts, _ in found for part in parts if part.types]
    return OpenedSource(parts, sum(count for _, count in found))


def _read_files(
    connection: Connection, files: list[LogFile], headings: Headings
) -> Iterator[tuple[list[SourcePart], int]]:
    """Parts, and how many files they came from. Parquet files that follow each other are read together."""
    waiting = []
    for file in files:
        local = None if file.table else local_file(file)
        if local and local.format == "parquet":
            waiting.append((local, file.folders))
            continue
        if waiting:
            yield parquet_parts(connection, waiting, headings), len(waiting)
            waiting = []
        if local:
            parts, count = _file_parts(connection, local, headings), 1
        else:
            from clickcal.storage.logs.table_formats import table_parts

            parts, count = table_parts(connection, file, headings)
        yield [_in_folders(part, file) for part in parts], count
    if waiting:
        yield parquet_parts(connection, waiting, headings), len(waiting)


def _file_parts(connection: Connection, file: LocalFile, headings: Headings) -> list[SourcePart]:
    if file.format == "csv":
        return [csv_part(file, headings)]
    from clickcal.storage.logs import arrow_tables, json_rows, table_formats  # these import PyArrow

    if file.format == "json":
        with reading(file.name), file.open() as content:
            tables = json_rows.JsonReader(file.name).file(content)
            return arrow_tables.load_parts(connection, file.name, tables, headings, "json")
    return (table_formats.orc_parts if file.format == "orc" else table_formats.arrow_parts)(connection, file, headings)


def _in_folders(part: SourcePart, file: LogFile) -> SourcePart:
    """A file's own column goes before a folder's of the same name."""
    return part.with_columns({key: folder_value(value) for key, value in file.folders if part.lacks(key)})


def scanning(part: SourcePart, work: Callable[[SourcePart], T]) -> T:
    """Do work that reads a part's rows for the first time. If DuckDB refuses a CSV file, it is repaired first."""
    with reading(part.name):
        try:
            return work(part)
        except duckdb.InvalidInputException:
            if part.alternative is None:
                raise
        return work(part.alternative())


def rereadable(source: Any) -> Any:
    """A source that gives the same rows each time it is read, also where it is a pipe or a stream of batches."""
    if (files := files_of(source)) is not None:
        return list(map(spooled, files))
    from clickcal.storage.logs.frames import rereadable_frame

    return rereadable_frame(source)


def is_pandas(source: Any) -> bool:
    """Told without the half second that importing pandas takes."""
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)
