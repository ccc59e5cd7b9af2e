"""The DuckDB file: its one owner, its transactions, and reopening it after a disk fault."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection as Cursor

from clickcal.errors import ClickcalError, ConflictError, UnavailableError
from clickcal.storage.events.schema import FORMAT, upgrade
from clickcal.storage.logs.reader import scratch_database
from clickcal.storage.resources import Resources
from clickcal.storage.sql import connect

EVENTS_FILE = "events.duckdb"

_CACHE_BYTES = 32 * 2**20
_FAULTS = (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException, duckdb.OutOfMemoryException)

# DuckDB's own lock keeps other processes out, but it would hand this process the same database twice.
_open_files: set[Path] = set()


class Database:
    """Hands out a cursor per use, so that any thread may call it. `folder=None` keeps everything in memory."""

    def __init__(self, folder: Path | None, resources: Resources) -> None:
        self._resources = resources
        self._path = None if folder is None else (folder / EVENTS_FILE).resolve()
        self._changed = threading.Condition()
        self._cursors = 0
        self._scratch = ExitStack()
        self._broken = self._closed = False
        in_use = ConflictError(f"The data folder {folder} is in use by another clickcal; stop it, or pass --data.")
        if self._path in _open_files:
            raise in_use
        try:
            self._connection = self._connect()
        except duckdb.Error as error:
            if "lock" in str(error).lower().split():
                raise in_use from None
            raise ClickcalError(f"Cannot open {self._path}: {_first_line(error)}") from None
        try:
            self._check_format()
        except BaseException:
            self._connection.close()
            raise
        if self._path:
            _open_files.add(self._path)

    def _connect(self) -> Cursor:
        if self._path:
            connection = connect(self._path, self._resources)
        else:
            connection = self._scratch.enter_context(scratch_database(self._resources))
        # Each checkpoint compresses the newest row group anew, which at the default 16 MB takes a third of ingest.
        # Row groups are written as they fill, and not at the commit, which holds up every other one.
        connection.execute("SET checkpoint_threshold = '256MB'; SET write_buffer_row_group_count = 1")
        connection.execute("SET allocator_background_threads = true")  # or freed memory stays with idle threads
        query = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
        self._memory_limit: int = connection.execute(query).fetchall()[0][0]
        return connection

    def _check_format(self) -> None:
        with self.transaction() as cursor:
            found = upgrade(cursor)
        if found > FORMAT:
            raise ClickcalError(f"{self._path} has format {found}, newer than this clickcal's {FORMAT}; upgrade it.")

    @contextmanager
    def cursor(self) -> Iterator[Cursor]:
        """A fault of the disk or of memory leaves as `UnavailableError`."""
        try:
            cursor = self._take()
            try:
                yield cursor
            except duckdb.Error:
                self._broken |= self._path is not None and _is_invalidated(self._connection)
                raise
            finally:
                self._give_back(cursor)
        except _FAULTS as error:
            raise UnavailableError(f"The event store is not available; try again. {_first_line(error)}") from error

    @contextmanager
    def transaction(self, lock: "threading.Lock | None" = None) -> Iterator[Cursor]:
        """Everything done with the cursor is on disk when the block ends, or none of it is."""
        with lock or nullcontext(), self.cursor() as cursor:
            cursor.begin()
            yield cursor  # closing the cursor rolls back
            cursor.commit()

    def _take(self) -> Cursor:
        with self._changed:
            if self._closed:
                raise UnavailableError("The event store is closed.")
            if self._broken:
                # A failed checkpoint leaves the database unusable until every cursor is gone and it is opened anew.
                if not self._changed.wait_for(lambda: not self._broken or self._cursors == 0, timeout=2):
                    raise UnavailableError("The event store is recovering from a disk fault; try again.")
                if self._broken:
                    self._connection.close()
                    self._connection = self._connect()
                    self._broken = False
                    self._changed.notify_all()
            cursor = self._connection.cursor()
            self._cursors += 1
            return cursor

    def _give_back(self, cursor: Cursor) -> None:
        with suppress(duckdb.Error):
            cursor.close()
        with self._changed:
            self._cursors -= 1
            self._changed.notify_all()

    def trim_cache(self) -> None:
        """Drop the least recently read blocks of the file. DuckDB would keep them all, up to its memory limit.

        Only a lower limit makes it do so, and that would fail a running query, so this is skipped while there is one.
        """
        with self.cursor() as cursor, self._changed, suppress(duckdb.OutOfMemoryException):
            if self._changed.wait_for(lambda: self._cursors == 1, timeout=0.5):
                used = "SELECT coalesce(sum(memory_usage_bytes), 0) FROM duckdb_memory() WHERE tag != 'BASE_TABLE'"
                [(others,)] = cursor.execute(used).fetchall()
                try:
                    cursor.execute(f"SET memory_limit = '{min(others + _CACHE_BYTES, self._memory_limit)}B'")
                finally:
                    cursor.execute(f"SET memory_limit = '{self._memory_limit}B'")

    def log_bytes(self) -> int:
        """The size of the write-ahead log."""
        with suppress(FileNotFoundError):
            return Path(f"{self._path}.wal").stat().st_size if self._path else 0
        return 0

    def close(self) -> None:
        with self._changed:
            if self._closed:
                return
            self._closed = True
            self._changed.wait_for(lambda: self._cursors == 0, timeout=30)
            self._connection.close()
            self._scratch.close()
            if self._path:
                _open_files.discard(self._path)


def release_free_memory() -> None:
    """Arrow's allocator and glibc's keep what each thread has freed, so the process would stay at its peaks."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _is_invalidated(connection: Cursor) -> bool:
    try:
        with connection.cursor() as probe:
            probe.execute("SELECT 1").fetchall()
    except duckdb.Error:
        return True
    return False


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
