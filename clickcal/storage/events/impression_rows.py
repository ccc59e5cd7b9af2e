"""Stored impressions as the arrays that the monitor reads."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from clickcal.calibration.impressions import ClickArrivals, Impressions, sampling_rates
from clickcal.calibration.sample import coded
from clickcal.calibration.segments import Floats, Segment, columns_of
from clickcal.storage.events.matches import timestamp
from clickcal.storage.events.slot_sums import slot_sql
from clickcal.storage.events.traffic import StoredTraffic
from clickcal.storage.sql import literal, segment_sql
from clickcal.times import HOUR, SLOT

_READ_AROUND = 200_000
"""A read takes up to this many later rows along, and some earlier ones, since the monitor will want them next."""


def impression_sql(columns: Sequence[str], awaited: str, *, served: str = "served") -> str:
    """The values that `as_impressions` takes."""
    hashes = (f"if({name} IS NULL, 0, hash({name})) AS _{name.strip(chr(34))}" for name in ('"user"', "version"))
    values = [f"epoch(ts) AS _ts, score AS _score, {served} AS _served, weight AS _weight, {awaited} AS _awaited"]
    values += ["clicked IS TRUE AS _labelled_click", *hashes]
    return ", ".join(values + [f"{segment_sql(name)} AS _{at}" for at, name in enumerate(columns)])


def as_impressions(table: pa.Table, columns: Sequence[str], click: Floats) -> Impressions:
    """In the table's order."""
    ts, score, served, weight = (
        np.require(table[name].to_numpy(), float, "W") for name in ("_ts", "_score", "_served", "_weight")
    )
    user, version = (table[name].to_numpy().astype(np.uint64, copy=False) for name in ("_user", "_version"))
    segments = {name: coded(table[f"_{at}"]) for at, name in enumerate(columns)}
    return Impressions(ts, score, served, weight, click, table["_awaited"].to_numpy(), user, version, segments)


@dataclass
class StoredImpressions:
    """`calibration.impressions.Traffic` on one snapshot of the event store."""

    stored: StoredTraffic
    first: float
    """The time of the oldest impression."""
    now: float
    """Rows ahead of the model's event time are strays, and are not read."""
    alike: Sequence[str]
    """The models of the same outcome, whose clicks all tell the delays."""
    old_segments: Callable[[float], Collection[Segment]]

    def __post_init__(self) -> None:
        self._columns = columns_of(self.stored.dimensions)
        self._loaded: tuple[float, float, Impressions] | None = None

    def seen_before(self, time: float) -> Collection[Segment]:
        return self.old_segments(time)

    def rows(self, start: float, end: float, limit: int) -> Impressions:
        end = min(end, self.now + 1e-3)
        loaded = self._loaded
        if loaded and loaded[0] <= start and end <= loaded[1] and len(rows := loaded[2].during(start, end)) <= limit:
            return rows
        if (count := self._count("impressions", start, end)) > limit:
            return self._read(start, end, sampling_rates(count, self._count("matches", start, end), limit))
        # Counting all the later rows would take a pass over a backlog for each step through it.
        horizon = min(end + (end - start) * _READ_AROUND / max(count, 1), self.now)
        later = self._count("impressions", end, horizon) if horizon > end else 0
        earlier = start - min(HOUR, (horizon - start) * _READ_AROUND / 4 / max(count + later, 1))
        through = max(min(end + (horizon - end) * _READ_AROUND / max(later, 1), horizon) + 1e-3, end)
        self._loaded = earlier, through, self._read(earlier, through, (1.0, 1.0))
        return self._loaded[2].during(start, end)

    def _count(self, table: str, start: float, end: float) -> int:
        query = f"SELECT count(*) FROM {table} WHERE {self.stored.kept(start, end)}"
        return self.stored.cursor.execute(query).fetchall()[0][0]

    def _read(self, start: float, end: float, rates: tuple[float, float]) -> Impressions:
        kept = f"{self.stored.kept(start, end)} AND weight > 0"
        clicked, other = (kept + f" AND hash(id, ts) < {rate * 2**64:e}" * (rate < 1) for rate in rates)
        values = impression_sql(self._columns, self.stored.unlabelled)
        return self._fetch(
            f"SELECT {values}, 'inf'::DOUBLE AS _click, {rates[1]:e} AS _rate FROM (FROM impressions WHERE {other})"
            f" ANTI JOIN (SELECT id, ts FROM matches WHERE {kept}) USING (id, ts)"
            f" UNION ALL SELECT {values}, epoch(_click), {rates[0]:e} FROM matches WHERE {clicked}"
        )

    def _fetch(self, query: str) -> Impressions:
        table = self.stored.cursor.sql(query).to_arrow_table()
        click = np.where(table["_labelled_click"].to_numpy(), -np.inf, table["_click"].to_numpy())
        rows = as_impressions(table, self._columns, click)
        np.divide(rows.weight, table["_rate"].to_numpy(), out=rows.weight)
        return rows.take(np.lexsort((rows.score, rows.ts)))

    def clicked_rows(self, start: float, limit: int) -> Impressions:
        cursor, models = self.stored.cursor, ", ".join(map(literal, self.alike))
        where = f"clicked IS NOT TRUE AND list_contains([{models}], model) AND ts >= {timestamp(start)}"
        [(count,)] = cursor.execute(f"SELECT count(*) FROM matches WHERE {where}").fetchall()
        if count > limit:
            where += f" AND hash(id) < {limit / count * 2**64:e}"
        once = "DISTINCT ON (id, _click)" * (len(self.alike) > 1)
        values = impression_sql(self._columns, "true")
        return self._fetch(
            f"SELECT {values}, epoch(_click) AS _click, 1e0 AS _rate FROM (SELECT {once} * FROM matches WHERE {where})"
        )

    def next_time(self, start: float) -> float | None:
        if self._loaded and self._loaded[0] <= start and len(rows := self._loaded[2].during(start, np.inf)):
            return float(rows.ts[0])
        for end in sorted({min(start + SLOT, self.now), self.now}):  # near by first, since the rest may be a backlog
            query = f"SELECT epoch(min(ts)) FROM impressions WHERE {self.stored.kept(start, end + 1e-3)}"
            if (time := self.stored.cursor.execute(query).fetchall()[0][0]) is not None:
                return time
        return None

    def _since(self, batch: int) -> str:
        return f"{self.stored.kept(0, self.now + 1e-3)} AND _batch > {batch}"

    def new_clicks(self, batch: int) -> ClickArrivals:
        """Those matched after this batch, that were sent apart from their impressions."""
        query = (
            f"SELECT epoch(ts), epoch(_click), _batch FROM matches WHERE {self._since(batch)} AND clicked IS NOT TRUE"
        )
        return ClickArrivals(
            *(np.asarray(each, float) for each in self.stored.cursor.sql(query).to_arrow_table().columns)
        )

    def new_impressions(self, batch: int) -> tuple[Floats, Floats]:
        """Of those stored after this batch: their slots' middles, and the predicted clicks in each."""
        middle = f"({slot_sql()} + 0.5) * {SLOT}"
        query = f"SELECT {middle}, sum(weight * score) FROM impressions WHERE {self._since(batch)} GROUP BY 1"
        times, predicted = (np.asarray(each, float) for each in self.stored.cursor.sql(query).to_arrow_table().columns)
        return times, predicted
