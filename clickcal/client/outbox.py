"""Logged rows on their way to the service. A row leaves the buffer only when the service has answered for it."""

import atexit
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import orjson

from clickcal.client.transport import DeniedError, Transport, logger, repeat_in_background
from clickcal.errors import ClickcalError, NotFoundError, UnavailableError

_BATCH_BYTES = 16 * 2**20
_BATCH_CELLS = 2_000_000
_ROW_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE


@dataclass
class Receipt:
    accepted: int = 0
    duplicates: int = 0
    rejected: int = 0
    errors: list[dict[str, Any]] = field(default_factory=list)
    """The first hundred rejected rows, by id and reason. The service keeps them all."""

    def add(self, answer: dict[str, Any]) -> None:
        self.accepted += answer["accepted"]
        self.duplicates += answer["duplicates"]
        self.rejected += answer["rejected"]
        self.errors = (self.errors + answer["errors"])[:100]


class _Piece(NamedTuple):
    """Rows already encoded, so that the caller may go on to change its own. Pieces with one schema can be joined."""

    schema: bytes
    """The start of an Arrow stream; empty for NDJSON."""
    rows: int
    cells: int
    content: bytes


class Outbox:
    def __init__(
        self, transport: Transport, closed: threading.Event, flush_every: float, batch_rows: int, buffer_rows: int
    ) -> None:
        self._transport, self._closed, self._flush_every = transport, closed, flush_every
        self._batch_rows, self._buffer_rows = batch_rows, buffer_rows
        # Impressions go first, since the service takes a click's arrival to mean that it has the traffic up to then.
        self._queues: dict[str, deque[_Piece]] = {"impressions": deque(), "clicks": deque()}
        self._waiting = 0
        self._started = False
        self._receipt = Receipt()
        self._refusals: list[str] = []
        self._adding, self._sending = threading.Lock(), threading.RLock()

    def add(self, kind: str, rows: Any) -> None:
        if self._closed.is_set():
            raise ClickcalError("The client is closed.")
        pieces = list(_encode(rows, self._batch_rows))
        if self._waiting >= self._buffer_rows:
            self.send_all()
        with self._adding:
            self._queues[kind].extend(pieces)
            self._waiting += sum(piece.rows for piece in pieces)
            if not self._started:
                self._started = True
                atexit.register(self.flush)
                repeat_in_background(self.send_all, self._flush_every, self._closed, "They will be sent again.")

    def flush(self) -> Receipt:
        with self._sending:
            self.send_all()
            if self._refusals:
                refusals, self._refusals = self._refusals, []
                raise ClickcalError(" ".join(refusals))
            receipt, self._receipt = self._receipt, Receipt()
        return receipt

    def send_all(self) -> None:
        with self._sending:
            with self._adding:
                due = {kind: len(queue) for kind, queue in self._queues.items()}
            for kind, count in due.items():
                while count:
                    count -= self._send_next(kind, count)

    def _send_next(self, kind: str, most: int) -> int:
        """Send one batch from the first `most` pieces, and return how many it took."""
        queue = self._queues[kind]
        pieces: list[_Piece] = []
        rows = cells = size = 0
        with self._adding:
            for piece in queue:
                full = rows + piece.rows > self._batch_rows or size > _BATCH_BYTES or cells > _BATCH_CELLS
                if pieces and (full or len(pieces) == most or piece.schema != pieces[0].schema):
                    break
                pieces.append(piece)
                rows, cells, size = rows + piece.rows, cells + piece.cells, size + len(piece.content)
        self._post(kind, pieces, rows)
        with self._adding:
            for _ in pieces:
                queue.popleft()
            self._waiting -= rows
        return len(pieces)

    def _post(self, kind: str, pieces: list[_Piece], rows: int) -> None:
        schema = pieces[0].schema
        content = b"".join([schema, *(piece.content for piece in pieces)])
        headers = {"Content-Type": "application/vnd.apache.arrow.stream" if schema else "application/x-ndjson"}
        try:
            answer = self._transport.call("POST", f"/v1/{kind}", content=content, headers=headers).json()
        except (UnavailableError, DeniedError, NotFoundError) as error:
            raise type(error)(f"{error} {self._waiting:,} rows are not sent yet.") from None
        except ClickcalError as error:  # sending it again would get the same answer, and hold up every later row
            refusal = f"{rows:,} {kind} were refused and not stored: {error}"
            logger.error("%s", refusal)
            self._refusals = [*self._refusals[:9], refusal]
            return
        if answer["rejected"]:
            logger.warning(
                "%s %s were rejected; the first: %s", answer["rejected"], kind, answer["errors"][0]["reason"]
            )
        self._receipt.add(answer)


def _encode(rows: Any, batch_rows: int) -> Iterator[_Piece]:
    if isinstance(rows, Mapping) and not any(np.ndim(value) for value in rows.values()):
        rows = [rows]
    if not isinstance(rows, list | tuple | Iterator):
        rows = _as_table(rows)
        if not isinstance(rows, list):
            yield from _encode_table(rows, batch_rows)
            return
    for row in rows:
        try:
            yield _Piece(b"", 1, len(row), orjson.dumps(dict(row), default=_plain_value, option=_ROW_OPTIONS))
        except (TypeError, ValueError) as error:
            raise ClickcalError(f"A row must be a dict of texts, numbers and times: {error}.") from None


def _plain_value(value: Any) -> str | None:
    """Of what orjson does not know, such as pandas' times and its markers for a missing value."""
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def _as_table(rows: Any) -> Any:
    """An Arrow table or, where a column mixes types, as with text and NaN, a list of dicts."""
    import pyarrow as pa

    mixed = suppress(pa.ArrowInvalid, pa.ArrowTypeError)
    try:
        if hasattr(rows, "iloc"):
            with mixed:
                return pa.Table.from_pandas(rows, preserve_index=False, nthreads=1).replace_schema_metadata()
            return rows.to_dict("records")
        if isinstance(rows, Mapping):
            count = max(len(values) for values in rows.values() if np.ndim(values))
            rows = {name: values if np.ndim(values) else [values] * count for name, values in rows.items()}
            with mixed:
                return pa.table(rows)
            return [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
        return pa.table(rows)
    except (pa.ArrowException, AttributeError, TypeError, ValueError, OverflowError) as error:
        raise ClickcalError(f"These rows are not a table with columns of one length: {error}") from None


def _encode_table(table: Any, batch_rows: int) -> Iterator[_Piece]:
    """An Arrow stream is its schema and then its batches, so long as no column needs a dictionary."""
    import pyarrow as pa

    plain = (
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in table.schema
    )
    table = table.cast(pa.schema(plain))
    pieces = max(1, table.nbytes // _BATCH_BYTES + 1, len(table) * table.num_columns // _BATCH_CELLS + 1)
    schema = table.schema.serialize().to_pybytes()
    for batch in table.to_batches(max(1, min(batch_rows, len(table) // pieces))):
        yield _Piece(schema, len(batch), len(batch) * batch.num_columns, batch.serialize().to_pybytes())
