"""The event store: impressions, clicks and rejected rows in DuckDB, each event once."""

import math
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickcal.errors import UnavailableError
from clickcal.storage.events import exports, ingest, rejects
from clickcal.storage.events.catalog import Catalog, ModelFacts, Position, Span
from clickcal.storage.events.database import EVENTS_FILE, Database, release_free_memory
from clickcal.storage.events.staging import Staging
from clickcal.storage.resources import AUTOMATIC, Resources
from clickcal.storage.sql import Connection, literal, quote

_LOG_WORTH_MOVING, _LOG_PRESSING = 8 * 2**20, 64 * 2**20
"""DuckDB's own checkpoint comes later still."""
_SAMPLED_VALUES = 30_000
_NO_ROWS = ModelFacts()


class EventStore:
    """Safe to share between threads. It owns its folder until it is closed; `folder=None` keeps all in memory.

    `dimension_columns` exist from the start, so that a query may name them, and their values are limited in number.
    Without any, each model's dimensions are found, starting from those in `found`.
    """

    def __init__(
        self,
        folder: Path | None,
        dimension_columns: Sequence[str] = (),
        resources: Resources = AUTOMATIC,
        found: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._dimension_columns = tuple(dimension_columns)
        self._write_lock, self._derive_lock = threading.Lock(), threading.Lock()
        self._database = Database(folder, resources)
        self._staging = Staging(self._database, folder)
        with ExitStack() as on_error:
            on_error.callback(self._database.close)
            self.scratch = None if folder is None else folder / f"{EVENTS_FILE}.copies"
            """Where backups and exports are put together. A killed service may have left one there."""
            if self.scratch:
                shutil.rmtree(self.scratch, ignore_errors=True)
                self.scratch.mkdir(exist_ok=True)
            with self.write() as cursor:
                ingest.add_columns(cursor, self._dimension_columns)
            self._load_catalog(found or {})
            on_error.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._staging.close()
        with suppress(UnavailableError):  # the next start does it
            self._staging.move()
        self._database.close()

    # Transactions. Each sees every row that was acknowledged before it.

    def read(self) -> AbstractContextManager[Connection]:
        self._staging.move()
        return self._database.cursor()

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction on the event tables."""
        self._staging.move()
        return self._database.transaction(self._write_lock)

    def derive(self) -> AbstractContextManager[Connection]:
        """A transaction on the tables derived from the events. It never holds up ingest."""
        self._staging.move()
        return self._database.transaction(self._derive_lock)

    def cursor(self) -> AbstractContextManager[Connection]:
        """For work that reads no impressions, or only those that the rollups have reached."""
        return self._database.cursor()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing is written meanwhile, and the tables hold every acknowledged row."""
        with self._derive_lock:
            self._staging.move()  # the bulk, while batches are still taken
            with self._write_lock, self._staging.lock:
                self._staging.move()
                yield

    def ping(self) -> None:
        """Raise `UnavailableError` unless the database answers."""
        with self.cursor() as cursor:
            cursor.execute("FROM meta").fetchall()

    def checkpoint(self, *, only_if_pressing: bool = False) -> None:
        """Move a large write-ahead log into the compressed file, which frees disk and memory."""
        if self._database.log_bytes() > (_LOG_PRESSING if only_if_pressing else _LOG_WORTH_MOVING):
            with self._derive_lock, self._write_lock, self._staging.lock, self.cursor() as cursor:
                cursor.execute("CHECKPOINT")
            self._database.trim_cache()
            release_free_memory()

    # What is stored, answered from memory

    @property
    def batch(self) -> int:
        """The highest committed `_batch`. Impressions and clicks share the sequence, and no number is used twice."""
        return self._catalog.position.batch

    @property
    def position(self) -> Position:
        """`batch` and `spans()` as they were at one moment."""
        return self._catalog.position

    @property
    def columns(self) -> tuple[str, ...]:
        """The segment columns of `impressions`."""
        return self._catalog.columns

    @property
    def newest_click(self) -> float | None:
        return self._catalog.newest_click

    def spans(self) -> dict[str, Span]:
        """Of every model that has impressions."""
        return self._catalog.position.spans

    def _facts(self, model: str) -> ModelFacts:
        return self._catalog.models.get(model, _NO_ROWS)

    def rows(self, model: str) -> int:
        return self._facts(model).rows

    def columns_of(self, model: str) -> tuple[str, ...]:
        """The segment columns in which the model has values."""
        return tuple(name for name in self.columns if name in self._facts(model).filled)

    def found_dimensions(self, model: str) -> tuple[str, ...]:
        return self._facts(model).found.names

    def names_outcomes(self, model: str) -> bool:
        """Whether the model had rows with an `outcome` other than `click` when the store was opened."""
        return self._facts(model).names_outcomes

    def unsent_columns(self) -> list[str]:
        return self._catalog.unsent_columns()

    def check_limits(self, impressions: pa.Table) -> None:
        self._catalog.check_limits(impressions)

    def reload_catalog(self) -> None:
        """Read anew what the tables hold, as after rows were deleted."""
        with self._write_lock:
            self._load_catalog()

    def _load_catalog(self, found: Mapping[str, Sequence[str]] | None = None) -> None:
        if found is None:
            found = {model: self.found_dimensions(model) for model in self.spans()}
        self._staging.recover()
        with self.read() as cursor:
            self._catalog = Catalog(cursor, self._dimension_columns, found)
        self._catalog_stale = False

    # Ingest

    def add_impressions(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Store the new ones among rows from `ingest.as_impressions`, and say which. They are on disk on return."""
        if not set(ingest.segment_columns(rows.column_names)) <= set(self.columns):
            self._add_columns(rows)
        with self._ingesting() as catalog:
            models = pc.unique(rows["model"]).to_pylist()
            newest = max((span.last for span in map(self.spans().get, models) if span), default=-math.inf)
            self._staging.make_room()
            staged, batch = self._staging.tables(), self.batch + 1
            with self._database.cursor() as cursor:
                if not (new := ingest.new_events(cursor, rows, "impressions", newest, staged)).any():
                    return new
                rows = rows if new.all() else rows.filter(new)
                clocks = catalog.clocks_after(rows)
                rows = ingest.with_arrivals(
                    rows, catalog.event_times(), {model: clock.time for model, clock in clocks.items()}
                )
                if self._staging.takes(rows):
                    self._staging.write(rows, batch)
                else:
                    ingest.append(cursor, rows, "impressions", batch)
            catalog.note_impressions(rows, clocks)
        return new

    def add_clicks(self, rows: pa.Table) -> NDArray[np.bool_]:
        """The same, for rows from `ingest.as_clicks`."""
        with self._ingesting() as catalog:
            newest = -math.inf if catalog.newest_click is None else catalog.newest_click
            with self._database.transaction() as cursor:
                if not (new := ingest.new_events(cursor, rows, "clicks", newest)).any():
                    return new
                rows = ingest.with_click_arrivals(rows.filter(new), catalog.times_at_last_clicks, catalog.event_times())
                ingest.append(cursor, rows, "clicks", self.batch + 1)
            catalog.note_clicks(rows)
        return new

    def _add_columns(self, rows: pa.Table) -> None:
        """It waits for the rollups and for a move of staged rows, which would conflict with a change of the table."""
        with self._derive_lock, self._ingesting() as catalog:
            catalog.check_limits(rows)
            new = [name for name in ingest.segment_columns(rows.column_names) if name not in catalog.columns]
            with self._staging.lock, self._database.transaction() as cursor:
                ingest.add_columns(cursor, new)
            catalog.columns += tuple(new)

    @contextmanager
    def _ingesting(self) -> Iterator[Catalog]:
        with self._write_lock:
            if self._catalog_stale:
                self._load_catalog()
            try:
                yield self._catalog
            except UnavailableError:
                self._catalog_stale = True  # a commit that reported a fault may have reached the disk all the same
                raise

    def add_rejected(self, kind: str, rejected: pa.Table) -> None:
        with self._database.transaction(self._write_lock) as cursor:
            rejects.append(cursor, kind, rejected)

    # Reading rows back

    def rejected(self, limit: int) -> list[rejects.RejectedRow]:
        """The newest rejected rows."""
        with self.cursor() as cursor:
            return rejects.newest(cursor, limit)

    def count_clicks(self, start: float, end: float) -> int:
        with self.read() as cursor:
            query = "SELECT count(*) FROM clicks WHERE ts >= make_timestamp(?) AND ts < make_timestamp(?)"
            return cursor.execute(query, [round(start * 1e6), round(end * 1e6)]).fetchall()[0][0]

    def value_counts(self, model: str, column: str) -> tuple[dict[str, int], int]:
        """How often each value occurs in a sample of the model's rows that have one, and how many rows have one."""
        filled = f"FROM impressions WHERE model = {literal(model)} AND {quote(column)} IS NOT NULL"
        with self.read() as cursor:
            [(rows,)] = cursor.execute(f"SELECT count(*) {filled}").fetchall()
            sampled = f"hash(rowid) % {max(rows // _SAMPLED_VALUES, 1)} = 0"
            counts = cursor.execute(f"SELECT {quote(column)}, count(*) {filled} AND {sampled} GROUP BY 1").fetchall()
        return dict(counts), rows

    def export(self, table: str, folder: Path, *, model: str | None = None, since: float | None = None) -> Path:
        """One table's rows as a Parquet file in `folder`, in the form that `send`, `report` and `backtest` read."""
        with self.read() as cursor:
            return exports.write_table(cursor, table, folder, model=model, since=since)
