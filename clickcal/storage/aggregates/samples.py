"""A bounded, weighted sample of whole rows that keeps the clicks: what a fit learns from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clickcal.calibration.sample import Coded, Sample, Values
from clickcal.calibration.segments import MISSING, Floats, Part
from clickcal.calibration.spelling import segment_text
from clickcal.storage.aggregates.grouping import Grouper
from clickcal.storage.sql import FREQUENCY, Connection, Relation, add_up, gather, quote

if TYPE_CHECKING:
    import pyarrow as pa

SAMPLE_ROWS = 400_000
ROWS_PER_CLICK = 8
"""Of a larger log, this many rows for each click are enough: more non-clicks would cut the variance by under 1/8."""
COUNTS_FACTOR = 4
"""Leaving out a row of counts loses more than leaving out a single row, so this many times more are kept."""


class _Totals(NamedTuple):
    rows: float
    clicked_rows: float
    clicks: float
    misses: float
    miss_scores: float


def sample_rows(
    connection: Connection, relation: Relation, columns: Sequence[str], *, limit: int = SAMPLE_ROWS
) -> Sample:
    """All rows of a relation if it has at most `limit`, else from half to all of that many. Always the same ones.

    Rows are kept independently, and weighted by the inverse of their chance (Horvitz and Thompson).
    """
    grouper = Grouper.of(connection, relation)
    present, counts = grouper.types, FREQUENCY in grouper.types
    weight, limit = (f"(weight * {FREQUENCY})", limit * COUNTS_FACTOR) if counts else ("weight", limit)
    keys = [grouper.key(Part(name)) for name in columns]
    values = ["score", "clicked::DOUBLE AS clicked", *(f"{key}::VARCHAR AS _{at}" for at, key in enumerate(keys))]
    values += ["epoch(ts) AS ts"] * ("ts" in present) + ["exposure::DOUBLE AS exposure"] * ("exposure" in present)
    totals = _totals(connection, relation, weight)
    if totals.rows <= limit:
        query = f"SELECT {', '.join(values + [FREQUENCY] * counts)}, {weight} AS weight FROM _log WHERE weight > 0"
    else:
        size = limit if counts else min(limit, max(limit // 2, round(ROWS_PER_CLICK * totals.clicked_rows)))
        # A row of counts that might have been left out is as uncertain as one heavy row.
        values += [f"if(_chance < 1, 1, {FREQUENCY}) AS {FREQUENCY}"] * counts
        # A row's values alone would keep or drop all rows with one score together.
        identity = "id, ts, score" if {"id", "ts"} <= {*present} else "row_number() OVER (), score"
        query = (
            f"SELECT {', '.join(values)}, {weight} / _chance AS weight FROM (SELECT *,"
            f" {_chance_sql(totals, size, weight)} AS _chance, hash(hash({identity})) / {2**64:e} AS _draw FROM _log)"
            " WHERE _draw < _chance"
        )
    table = connection.sql(f"FROM {gather(relation, query)}").to_arrow_table()
    segments = {
        name: _coded(table[f"_{at}"], spelled=key == quote(name))
        for at, (name, key) in enumerate(zip(columns, keys, strict=True))
    }
    sample = _as_sample(table, segments)
    return _with_totals(sample, totals) if totals.rows > limit else sample


def _with_totals(sample: Sample, totals: _Totals) -> Sample:
    """The weights, scaled so that clicks and non-clicks add up to the log's own (post-stratification)."""
    clicked = sample.clicked.astype(np.intp)
    drawn = np.bincount(clicked, sample.weight, 2)
    factors = np.array([totals.misses, totals.clicks]) / np.where(drawn > 0, drawn, 1)
    return replace(sample, weight=sample.weight * factors[clicked])


def _totals(connection: Connection, relation: Relation, weight: str) -> _Totals:
    click, miss = f"{weight} * clicked::INTEGER", f"{weight} * (1 - clicked::INTEGER)"
    terms = ["1", "clicked::INTEGER", click, miss, f"{miss} * score"]
    query = add_up(relation, {f"_{name}": term for name, term in zip(_Totals._fields, terms, strict=True)})
    return _Totals(*connection.execute(query).fetchall()[0])


def _chance_sql(totals: _Totals, limit: int, weight: str) -> str:
    """A row's chance of being kept.

    Clicks get up to half of the sample. Half of the non-clicks' share is spent in proportion to the score, because
    a non-click tells the more the likelier a click was, and half evenly, in case the scores are wrong.
    """
    for_clicks = min(totals.clicked_rows, max(limit / 2, limit - (totals.rows - totals.clicked_rows)))
    click = "1" if for_clicks == totals.clicked_rows else f"{weight} * {for_clicks / totals.clicks:e}"
    half = (limit - for_clicks) / 2
    miss = f"{weight} * ({half / (totals.misses or 1):e} + score * {half / max(totals.miss_scores, 1e-9):e})"
    return f"least(1, CASE WHEN clicked::BOOLEAN THEN {click} ELSE {miss} END)"


def _coded(texts: "pa.ChunkedArray", *, spelled: bool) -> Coded:
    """A column with its values in sorted order. Each distinct one is spelled once, if the reader has not done that."""
    import pyarrow as pa
    import pyarrow.compute as pc

    encoded = texts.fill_null(MISSING).combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    if not spelled:
        encoded = pa.array(map(segment_text, encoded.dictionary.to_pylist()), texts.type).dictionary_encode()
        codes = encoded.indices.to_numpy().take(codes)
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    return Coded(order.argsort().take(codes), Values(encoded.dictionary.take(order).to_numpy(zero_copy_only=False)))


def _as_sample(table: "pa.Table", segments: dict[str, Coded]) -> Sample:
    """Drawn rows as arrays, in order of time where there is one."""

    def numbers(name: str) -> Floats:
        return table[name].to_numpy().astype(float)

    timed = "ts" in table.column_names and not table["ts"].null_count
    sample = Sample(
        numbers("score"),
        numbers("clicked"),
        numbers("weight"),
        segments,
        numbers("ts") if timed else None,
        numbers("exposure") if "exposure" in table.column_names else None,
        numbers(FREQUENCY) if FREQUENCY in table.column_names else None,
    )
    return sample if sample.ts is None else sample.take(np.argsort(sample.ts, kind="stable"))
