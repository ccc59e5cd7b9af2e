"""The queries of a model's recent traffic that reports and verdicts need."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

import numpy as np
import pyarrow as pa

from clickcal.calibration.maps import Calibrator
from clickcal.calibration.sample import Coded, coded
from clickcal.calibration.segments import BAND, OVERALL, Floats, Ints, Segment, dimension_name
from clickcal.calibration.summary import Summary
from clickcal.storage.aggregates.design_effects import design_effects
from clickcal.storage.aggregates.fingerprints import holds_seen_rows
from clickcal.storage.aggregates.relations import RelationSource
from clickcal.storage.aggregates.summaries import summarise
from clickcal.storage.events.matches import timestamp
from clickcal.storage.events.slot_sums import BINS, SUMS, slot_sql
from clickcal.storage.events.traffic import SCORE_COLUMNS, StoredTraffic
from clickcal.storage.sql import (
    CLICK_SUMS,
    IMPRESSION_SUMS,
    add_up,
    column_names,
    literal,
    number_sql,
    quote,
    segment_sql,
)
from clickcal.times import CLOCK_SKEW, SLOT

DIRECTION = "_direction"
_MEASURED = ("score", "clicked", "weight", "exposure", "user", "baseline", "bid")

Exposure = Callable[[Mapping[str, Coded], Ints], Floats]
"""From impressions' columns and slots to the share of their clicks that has had the time to arrive."""


@dataclass(frozen=True)
class WindowSums:
    """The rollup's sums of one kind of scores, from the slot `first` on."""

    traffic: StoredTraffic
    first: int
    scores: str
    dimensions: Sequence[str] | None = None
    """By default all of them. The whole, the bands and the fine bins are always there."""

    def _relation(self, first: int) -> str:
        where = f"calibrated = {self.scores == 'calibrated'}"
        if self.dimensions is not None:
            names = [OVERALL.dimension, BAND, BINS, *map(dimension_name, self.dimensions)]
            where += f" AND {_among('dimension', names)}"
        return f"{self.traffic.sums(first)} WHERE {where}"

    def totals(self) -> pa.Table:
        """Per segment and per fine bin."""
        sums = ", ".join(f"sum({name}) AS {name}" for name in SUMS)
        query = f"SELECT dimension, value, {sums} FROM {self._relation(self.first)} GROUP BY ALL"
        return self.traffic.cursor.sql(f"{query} ORDER BY dimension, value").to_arrow_table()

    def unlabelled(self, first: int, segments: pa.Table) -> tuple[Ints, Ints, Floats]:
        """From this slot on, the predicted clicks of rows without a label: by place in `segments`, and by slot."""
        cursor = self.traffic.cursor
        places = pa.array(np.arange(len(segments)))
        cursor.register("places", segments.select(["dimension", "value"]).append_column("place", places))
        cells = f"(FROM {self._relation(max(first, self.first))} AND unlabelled != 0 AND dimension != '{BINS}')"
        found = cursor.sql(f"SELECT place, slot, unlabelled FROM {cells} JOIN places USING (dimension, value)")
        place, slot, unlabelled = (column.to_numpy() for column in found.to_arrow_table().columns)
        return place, slot, unlabelled

    def by_slot(self, dimension: str, values: Sequence[str], names: Sequence[str]) -> pa.Table:
        """The named sums of some values of a dimension, by `value` and `slot`. A key can occur more than once."""
        where = f"dimension = {literal(dimension)} AND {_among('value', values)}"
        query = f"SELECT value, slot, {', '.join(names)} FROM {self._relation(self.first)} AND {where}"
        return self.traffic.cursor.sql(query).to_arrow_table()


@dataclass(frozen=True)
class WindowRows:
    """A model's impressions since `start`, with their labels so far and their exposure."""

    traffic: StoredTraffic
    start: float
    scores: str
    exposure: Exposure
    exposure_columns: Sequence[str]
    """The columns that `exposure` reads."""

    def has(self, column: str) -> bool:
        """Whether any row has a value in this column."""
        query = f'SELECT 1 FROM impressions WHERE {self.traffic.kept(self.start)} AND "{column}" IS NOT NULL LIMIT 1'
        return bool(self.traffic.cursor.execute(query).fetchall())

    def newest(self, rows: int) -> "WindowRows":
        """The fewest of its last slots that hold this many rows, or all of it."""
        slots = f"SELECT {slot_sql()} AS slot, count(*) AS size FROM impressions WHERE {self.traffic.kept(self.start)}"
        query = f"SELECT slot FROM ({slots} GROUP BY 1) QUALIFY sum(size) OVER (ORDER BY slot DESC) >= {rows}"
        [(first,)] = self.traffic.cursor.execute(f"SELECT coalesce(max(slot), 0) FROM ({query})").fetchall()
        return replace(self, start=max(self.start, first * SLOT))

    def relation(self, where: str = "true") -> str:
        traffic, columns = self.traffic, self.exposure_columns
        keys = {"_slot": slot_sql()} | {f"_{at}": segment_sql(name) for at, name in enumerate(columns)}
        groups = traffic.cursor.sql(
            f"SELECT DISTINCT {', '.join(f'{value} AS {key}' for key, value in keys.items())} FROM impressions"
            f" WHERE {traffic.kept(self.start)} AND {where} AND {traffic.unlabelled}"
        ).to_arrow_table()
        values = {name: coded(groups[f"_{at}"]) for at, name in enumerate(columns)}
        exposure = self.exposure(values, groups["_slot"].to_numpy())
        traffic.cursor.register("exposures", groups.append_column("_share", pa.array(exposure)))
        unused = "".join(f', "{name}"' for name in ("user", "baseline", "bid") if not self.has(name))
        return (
            f"(SELECT * EXCLUDE (_share{unused}), if(_final, 1, _share) AS exposure"
            f" FROM {traffic.rows(self.start, scores=self.scores, where=where)}"
            f" LEFT JOIN exposures ON {' AND '.join(f'{key} = {value}' for key, value in keys.items())})"
        )

    def design_effects(self) -> dict[Segment, float]:
        return design_effects(self.traffic.cursor, self.relation(), self.traffic.dimensions)

    def segment(self, dimension: str, values: Sequence[str]) -> str:
        """The condition for the rows that have one of these values."""
        return _among(segment_sql(dimension, SCORE_COLUMNS[self.scores]), values)

    def segment_summary(self, dimension: str, values: Sequence[str]) -> Summary:
        return summarise(self.traffic.cursor, self.relation(self.segment(dimension, values)), (), detail=False)

    def by_slot(self, dimension: str, values: Sequence[str]) -> dict[str, np.ndarray]:
        """For a segment that is not in the rollup: the sums of a timeline, by `slot`."""
        terms = {name: IMPRESSION_SUMS[name] for name in ("impressions", "predicted")}
        terms |= {name: f"{CLICK_SUMS[name]} * clicked::INTEGER" for name in ("clicks", "click_squares")}
        terms["expected"] = "weight * score * exposure"
        query = add_up(self.relation(self.segment(dimension, values)), terms, {"slot": slot_sql()})
        found = self.traffic.cursor.sql(query).to_arrow_table()
        return {name: found[name].to_numpy() for name in found.column_names}

    def source(
        self, columns: Iterable[str], *, baseline: str | None = None, calibrator: Calibrator | None = None
    ) -> RelationSource:
        """The rows in a temporary table, with these segment columns. One that was never sent is empty.

        With a `baseline` model, its scores of the same impressions take the place of the column `baseline`. With a
        `calibrator`, the scores are what it makes of the raw ones.
        """
        cursor = self.traffic.cursor
        rows = replace(self, scores="raw").relation() if calibrator else self.relation()
        kept = dict.fromkeys(columns, "NULL::VARCHAR")
        wanted = {*_MEASURED, *kept, *(calibrator.columns if calibrator else ())}
        kept |= {name: quote(name) for name in column_names(cursor, rows) if name in wanted}
        if baseline is not None:
            kept["baseline"] = f"coalesce(_rival, {kept.get('baseline', 'NULL')})"
            rows += (
                f" LEFT JOIN (SELECT id, arg_max({SCORE_COLUMNS[self.scores]}, ts) AS _rival FROM impressions"
                f" WHERE model = {literal(baseline)} AND ts >= {timestamp(self.start - CLOCK_SKEW)}"
                " GROUP BY id) USING (id)"
            )
        table = self._keep(f"SELECT {', '.join(f'{sql} AS {quote(name)}' for name, sql in kept.items())} FROM {rows}")
        if calibrator:
            names = [name for name in calibrator.columns if name in kept]
            given = cursor.sql(f"SELECT {', '.join(map(quote, ['score', *names]))} FROM {table}").to_arrow_table()
            scores = calibrator.apply_available(given["score"].to_numpy(), {name: given[name] for name in names}).scores
            cursor.register("rescored", pa.table({"score": scores}))
            table = self._keep(f"FROM (SELECT * EXCLUDE (score) FROM {table}) POSITIONAL JOIN rescored")
        return RelationSource(cursor, table)

    def was_fitted_on(self, calibrator: Calibrator) -> bool:
        """Whether a map from a file knows some of these rows."""
        if "fingerprint" not in calibrator.fitted_on:
            return False
        source = replace(self, scores="raw").source(calibrator.columns)
        return holds_seen_rows(source.connection, source.relation, calibrator.fitted_on["fingerprint"])

    def by_direction(self) -> tuple[Summary, Floats, Floats]:
        """The rows that were served higher or lower than their raw scores, under the dimension `DIRECTION`.

        Beside the summary, in the order of its two segments, are the served scores' expected clicks and value.
        """
        cursor, rows = self.traffic.cursor, replace(self, scores="raw").relation("served != score")
        kept = ", ".join(quote(name) for name in column_names(cursor, rows) if name in _MEASURED and name != "baseline")
        table = self._keep(f"SELECT {kept}, served, if(served > score, 'raised', 'lowered') AS {DIRECTION} FROM {rows}")
        summary = summarise(cursor, table, [DIRECTION], detail=False)
        bid = f"greatest({number_sql('bid')}, 0)" if '"bid"' in kept else "0"
        terms = {"served_clicks": "weight * served * exposure", "served_value": f"weight * served * exposure * {bid}"}
        served = cursor.sql(f"{add_up(table, terms, {'direction': DIRECTION})} ORDER BY 1").to_arrow_table()
        return summary, served["served_clicks"].to_numpy(), served["served_value"].to_numpy()

    def _keep(self, query: str) -> str:
        """A table that lasts as long as the cursor."""
        table = f"rows_{uuid4().hex}"
        self.traffic.cursor.execute(f"CREATE TEMPORARY TABLE {table} AS {query}")
        return table


def _among(expression: str, values: Sequence[str]) -> str:
    if len(values) == 1:
        return f"{expression} = {literal(values[0])}"
    return f"{expression} IN (SELECT unnest([{', '.join(map(literal, values))}]::VARCHAR[]))"
