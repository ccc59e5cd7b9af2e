"""Files as DuckDB can read them: on this machine, and compressed with gzip at most.

DuckDB's own readers of buckets are extensions that it downloads at run time, which a locked-down host cannot do.
"""

import shutil
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, TYPE_CHECKING, NamedTuple

from clickcal.errors import ClickcalError
from clickcal.locations import accessing, download, filesystem, is_http, parse_url
from clickcal.storage.logs.formats import START_BYTES, compression_of, format_of, named_format, open_decompressed
from clickcal.storage.logs.listing import STDIN, LogFile
from clickcal.storage.logs.parts import Headings, path_sql, reading
from clickcal.storage.resources import Resources
from clickcal.storage.sql import connect

if TYPE_CHECKING:
    import pyarrow as pa

REQUESTS_AT_ONCE = 8
REQUEST_BYTES = 8 * 2**20
SMALL_BYTES = 2**16
"""Fewer bytes than this cost less than a request of their own."""


class TemporaryCopy:
    """The path of a file that is deleted with this object."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="clickcal-"), "copy")
        weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)


class LocalFile(NamedTuple):
    name: str
    path: Path
    format: str
    compression: str | None = None
    copy: object = None

    def open(self) -> IO[bytes]:
        return open_decompressed(self.path, self.compression)


def spooled(file: LogFile) -> LogFile:
    """A pipe's content, saved so that it can be read again. Any other file as it is."""
    if not file.stream:
        return file
    copy = TemporaryCopy()
    with copy.path.open("wb") as target:
        if file.location != STDIN:
            download(file.location, target)
        elif sys.stdin is None or sys.stdin.isatty():
            raise ClickcalError("`-` reads a log from standard input, but nothing is piped into it.")
        else:
            shutil.copyfileobj(sys.stdin.buffer, target)
    return replace(file, location=str(copy.path), stream=False, copy=copy)


def downloaded(files: Sequence[LogFile], headings: Headings) -> list[LogFile]:
    """The files, each remote one replaced by a temporary copy. A Parquet file's copy has only the used columns."""
    remote = [file for file in files if not file.table and parse_url(file.location)]
    if not remote:
        return list(map(spooled, files))
    stores = cache(filesystem)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as whole_files, ThreadPoolExecutor(REQUESTS_AT_ONCE) as ranges:

        def fetch(file: LogFile) -> LogFile:
            url, copy = parse_url(file.location), TemporaryCopy()
            with accessing(file.location), copy.path.open("wb") as target:
                if url is None or is_http(url):
                    download(file.location, target)
                else:
                    container, _, key = url.path.partition("/")
                    store, root = stores(url._replace(path=container))
                    with store.open_input_file(f"{root}/{key}") as source:
                        _copy_ranges(source, copy.path, file.name, headings, ranges)
            return replace(file, location=str(copy.path), copy=copy)

        copies = dict(zip(remote, whole_files.map(fetch, remote), strict=True))
    return [copies.get(file) or spooled(file) for file in files]


def _copy_ranges(source: "pa.NativeFile", path: Path, name: str, headings: Headings, pool: ThreadPoolExecutor) -> None:
    """Each range goes to its own offset, so what is left out is a hole that takes no disk and is never read."""

    def copy(start: int, end: int) -> bytes:
        content = source.read_at(end - start, start)
        with path.open("r+b") as target:
            target.seek(start)
            target.write(content)
        return content

    size = source.size()
    fetched = max(0, size - SMALL_BYTES)
    tail, skipped = copy(fetched, size), []
    if fetched and tail.endswith(b"PAR1") and headings.used is not None:
        footer = max(0, size - 8 - int.from_bytes(tail[-8:-4], "little"))
        if footer < fetched:
            copy(footer, fetched)
            fetched = footer
        skipped = _unused_chunks(path, name, headings)
    list(pool.map(lambda piece: len(copy(*piece)), _between(skipped, fetched)))


class ColumnChunk(NamedTuple):
    steps: list[str]
    """The column's name, and those of the fields inside it."""
    start: int
    size: int
    values: int

    def is_in(self, wanted: Callable[[str], bool]) -> bool:
        return any(wanted(", ".join(self.steps[: length + 1])) for length in range(len(self.steps)))


def column_chunks(path: Path, name: str) -> list[ColumnChunk]:
    """From a Parquet file's footer. PyArrow aborts the process on some damaged ones, so DuckDB reads it."""
    with reading(name), connect(resources=Resources(threads=1)) as connection:
        found = connection.execute(
            "SELECT string_split(path_in_schema, ', '), least(nullif(dictionary_page_offset, 0), data_page_offset),"
            f" total_compressed_size, num_values FROM parquet_metadata({path_sql(path)}) ORDER BY 2"
        ).fetchall()
    return [ColumnChunk(steps, *(max(each or 0, 0) for each in numbers)) for steps, *numbers in found]


def _unused_chunks(path: Path, name: str, headings: Headings) -> list[tuple[int, int]]:
    chunks: list[tuple[int, int]] = []
    for chunk in column_chunks(path, name):
        if chunk.start and not chunk.is_in(headings.uses):
            start = chunks.pop()[0] if chunks and chunks[-1][1] == chunk.start else chunk.start
            chunks.append((start, chunk.start + chunk.size))
    return sorted(chunk for chunk in chunks if chunk[1] - chunk[0] >= SMALL_BYTES // 8)


def _between(skipped: Sequence[tuple[int, int]], size: int) -> Iterator[tuple[int, int]]:
    """The ranges of the first `size` bytes that are not skipped, cut to the size of a request."""
    position = 0
    for start, end in [*skipped, (size, size)]:
        for first in range(position, min(start, size), REQUEST_BYTES):
            yield first, min(first + REQUEST_BYTES, start, size)
        position = max(position, end)


def local_file(file: LogFile) -> LocalFile:
    """A file that is on this machine, with its format. What DuckDB cannot decompress is decompressed first."""
    path = Path(file.location)
    with reading(file.name):
        with path.open("rb") as raw:
            compression = compression_of(start := raw.read(START_BYTES))
        if compression:
            with open_decompressed(path, compression) as content:
                start = content.read(START_BYTES)
        kind = format_of(start, file.name, named_format(file.name))
        local = LocalFile(file.name, path, kind, compression, file.copy)
        if not compression or kind == "json" or (kind, compression) == ("csv", "gzip"):
            return local
        copy = TemporaryCopy()
        with local.open() as content, copy.path.open("wb") as target:
            shutil.copyfileobj(content, target, 2**20)
    return LocalFile(file.name, copy.path, kind, None, copy)
