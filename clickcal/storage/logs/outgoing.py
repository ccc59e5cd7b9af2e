"""A log's rows as the batches that `send` posts to a service."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from clickcal.storage.logs.columns import NEEDED, RULES, TEXT
from clickcal.storage.logs.parts import reading
from clickcal.storage.logs.reader import Log, open_log
from clickcal.storage.resources import AUTOMATIC, Resources
from clickcal.storage.sql import literal, quote

BATCH_ROWS = 50_000


class SendOptions(NamedTuple):
    model: str | None = None
    """The model of every impression."""
    outcome: str | None = None
    """The outcome of the rows that name none."""
    column: Mapping[str, str] = {}
    resources: Resources = AUTOMATIC


class OutgoingLog(NamedTuple):
    kind: str
    log: Log
    options: SendOptions

    @property
    def has_arrivals(self) -> bool:
        """A log may also have a column of its own by that name, which is read as text."""
        rows = self.log.connection.sql(f"FROM {self.log.relation}")
        return ("arrived", "TIMESTAMP") in zip(rows.columns, map(str, rows.types), strict=True)

    def row_count(self) -> int:
        return self.log.connection.execute(f"SELECT count(*) FROM {self.log.relation}").fetchall()[0][0]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """In the source's order."""
        return self._read(f"SELECT {self._columns()} FROM {self.log.relation}")

    def batches_by_arrival(self) -> Iterator[pa.RecordBatch]:
        """Ordered by their column `arrived`: the log's own where that is a time from `ts` on, and otherwise `ts`."""
        arrived = "greatest(ts, arrived)" if self.has_arrivals else "ts"
        rows = f"SELECT {self._columns()}, {arrived} AS arrived FROM {self.log.relation}"
        return self._read(f"FROM ({rows}) ORDER BY arrived")

    def _columns(self) -> str:
        values = {name: quote(name) for name in self.log.columns if name != "arrived"}
        if self.options.model is not None and self.kind == "impressions":
            values["model"] = literal(self.options.model)
        if self.options.outcome is not None:
            values["outcome"] = f"coalesce({values.get('outcome', 'NULL')}, {literal(self.options.outcome)})"
        return ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())

    def _read(self, query: str) -> Iterator[pa.RecordBatch]:
        with reading("The log"):
            yield from filter(len, self.log.connection.sql(query).to_arrow_reader(BATCH_ROWS))


@contextmanager
def open_outgoing(source: Any, kind: str, options: SendOptions, *, checked: bool = True) -> Iterator[OutgoingLog]:
    """A log of `impressions` or `clicks`. Unless it is `checked`, its values are text, for the service to judge."""
    optional = ("outcome", "arrived", *(RULES if kind == "impressions" else ()))
    with open_log(
        pa.table({}) if source is None else source,
        need=NEEDED[kind] if checked else (),
        optional=(*NEEDED[kind], *optional),
        keep_others=kind == "impressions",
        rules=None if checked else dict.fromkeys({*RULES, "arrived"} - {"id"}, TEXT),
        column=options.column,
        resources=options.resources,
    ) as log:
        yield OutgoingLog(kind, log, options)
