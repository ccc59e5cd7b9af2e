"""Large batches of impressions are written to Arrow files, and moved into `impressions` many at a time.

DuckDB logs an ordinary insert value by value and compresses it again at a checkpoint, all while the sender waits. A
file is on disk in a tenth of that time, and an insert of whole row groups goes straight into the compressed tables, on
another core. A file is deleted only after its move has committed, and a batch that is in the table already is not
moved again, so a kill loses nothing and repeats nothing.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from clickcal.errors import ClickcalError, UnavailableError
from clickcal.storage.events import ingest
from clickcal.storage.events.database import Database

STAGED_FOLDER = "events.staged"
LEAST_ROWS = 5_000
"""A smaller batch is as quick to insert."""
_MOVED_ROWS = 240_000
"""Nearly two of DuckDB's row groups."""
_MOST_BYTES = 100 * 2**20
"""Past this, a sender waits for the move."""


class _Staged(NamedTuple):
    rows: pa.Table
    size: int
    """In bytes."""


class Staging:
    """One writer at a time stages. Any thread may `move`, and must do so before it reads `impressions`.

    Without a data folder, nothing is staged.
    """

    def __init__(self, database: Database, data: Path | None) -> None:
        self._database, self._data = database, data
        self._batches: dict[int, _Staged] = {}
        self._mover = ThreadPoolExecutor(1, "clickcal-staging")
        self.lock = threading.RLock()
        """Held during a move."""

    def takes(self, rows: pa.Table) -> bool:
        return self._data is not None and len(rows) >= LEAST_ROWS

    def tables(self) -> list[pa.Table]:
        """A transaction that begins after this call finds every earlier row either here or in `impressions`."""
        return [staged.rows for staged in list(self._batches.values())]

    def make_room(self) -> None:
        if sum(staged.size for staged in list(self._batches.values())) > _MOST_BYTES:
            self._move_through(min(dict(self._batches), default=0))

    def write(self, rows: pa.Table, batch: int) -> None:
        """The rows are on disk when this returns."""
        unfinished = self._folder / "unfinished"
        with _disk_faults():
            with unfinished.open("wb") as file:
                with pa.ipc.new_stream(file, rows.schema) as writer:
                    writer.write(rows)
                size = file.tell()
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self._file(batch))
            _sync_folder(self._folder)
        self._batches[batch] = _Staged(rows, size)
        if self._is_worth_moving():
            self._mover.submit(self._move_if_worth_it)  # if it fails, the next reader meets the same fault

    def recover(self) -> None:
        """Move what the folder holds, as at the start or after a write that reported a fault."""
        if self._data is None:
            return
        with self.lock:
            with _disk_faults():
                self._folder.mkdir(exist_ok=True)
                _sync_folder(self._data)
                (self._folder / "unfinished").unlink(missing_ok=True)
                self._batches = dict(sorted((int(file.stem), _read(file)) for file in staged_files(self._data)))
            self.move()

    def move(self) -> None:
        """Every batch that was staged before this call is in `impressions` after it."""
        if batches := list(self._batches):
            self._move_through(batches[-1])

    def _is_worth_moving(self) -> bool:
        return sum(map(len, self.tables())) >= _MOVED_ROWS

    def _move_if_worth_it(self) -> None:
        with self.lock:
            if self._is_worth_moving():
                self.move()

    def _move_through(self, needed: int) -> None:
        """Move all batches, unless another thread has meanwhile moved the one that is needed."""
        with self.lock:
            if needed not in (batches := dict(self._batches)):
                return
            with self._database.transaction() as cursor:
                # An earlier move may have been killed after its commit, or reported a fault although it committed.
                query = f"SELECT DISTINCT _batch FROM impressions WHERE _batch >= {min(batches)}"
                moved = {batch for (batch,) in cursor.execute(query).fetchall()}
                if new := {batch: staged.rows for batch, staged in batches.items() if batch not in moved}:
                    ingest.append_batches(cursor, new)
            for batch in batches:
                with _disk_faults():
                    self._file(batch).unlink(missing_ok=True)
                del self._batches[batch]

    @property
    def _folder(self) -> Path:
        assert self._data is not None
        return self._data / STAGED_FOLDER

    def _file(self, batch: int) -> Path:
        return self._folder / f"{batch}.arrows"

    def close(self) -> None:
        self._mover.shutdown(cancel_futures=True)


def staged_files(data: Path) -> list[Path]:
    """Those of a data folder. Each is named by its batch's number."""
    return [file for file in (data / STAGED_FOLDER).glob("*.arrows") if file.stem.isdecimal()]


def _read(file: Path) -> _Staged:
    content = file.read_bytes()
    try:
        rows = pa.ipc.open_stream(content).read_all()
        rows.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise ClickcalError(f"{file} is damaged; delete it to go on without that batch. {error}") from None
    return _Staged(rows, len(content))


def _sync_folder(folder: Path) -> None:
    """Put the names of its files on disk. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _disk_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"The event store is not available; try again. {error}") from error
