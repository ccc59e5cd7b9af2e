"""Appending events, each one once.

The tables have no key, which would cost four times the disk. A batch is compared instead with the stored rows of the
few stretches of time that it touches, which DuckDB finds from its row groups' minima and maxima.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection as Cursor
from numpy.typing import NDArray

from clickcal.calibration.read_stats import DEFAULT_OUTCOME
from clickcal.storage.sql import quote

KEYS = {"impressions": ("model", "id", "ts"), "clicks": ("id", "ts", "outcome")}
"""What makes a row of each table the same event as another."""
_VALUES = dict.fromkeys(("score", "served", "baseline"), pa.float64()) | {"clicked": pa.bool_(), "user": pa.string()}
"""Each has one type, whatever was sent, so that any batches can be concatenated."""
CANONICAL = ("model", "id", "ts", "weight", *_VALUES)
DEFAULT_MODEL = "default"

_RESERVED = {*CANONICAL, "arrived", "band", "exposure", "overall", "rowid", ""}
_CLAIMED = "_claimed_arrival"
_MAX_STRETCHES = 8
_STRETCH_GAP_US = 60_000_000


def segment_columns(names: Iterable[str]) -> tuple[str, ...]:
    """Those of a batch's columns that are stored as text, beside the canonical ones."""
    return tuple(name for name in names if name not in _RESERVED and not name.startswith("_"))


def as_impressions(table: pa.Table, *, replayed: bool = False) -> pa.Table:
    """A validated batch with the stored columns only, and the defaults filled in.

    The rows of a `replayed` log arrive at their `arrived`, or at their `ts` where they have none. Other rows arrive at
    their model's event time. A backfill's batch can span hours, so a column `arrived` of timestamps spreads its rows
    over the event time that has passed since the batch before. It can never make a late row look punctual.
    """
    columns = {name: table[name].cast(kind) for name, kind in _VALUES.items() if name in table.column_names}
    columns |= {name: table[name].cast(pa.string()) for name in segment_columns(table.column_names)}
    columns |= {"model": filled(table, "model", DEFAULT_MODEL), "weight": filled(table, "weight", 1.0)}
    return pa.table(columns | _id_and_times(table, replayed))


def as_clicks(table: pa.Table, *, replayed: bool = False) -> pa.Table:
    return pa.table({"outcome": filled(table, "outcome", DEFAULT_OUTCOME)} | _id_and_times(table, replayed))


def filled(table: pa.Table, name: str, default: str | float) -> pa.ChunkedArray:
    """A column with this value in its empty cells, or throughout if it is absent."""
    value = pa.scalar(default)
    if name not in table.column_names:
        return pa.chunked_array([pa.repeat(value, len(table))])
    return table[name].cast(value.type).fill_null(value)


def _id_and_times(table: pa.Table, replayed: bool) -> dict[str, pa.ChunkedArray]:
    columns = {"id": table["id"].cast(pa.string()), "ts": _as_times(table["ts"])}
    has_times = "arrived" in table.column_names and (replayed or pa.types.is_timestamp(table["arrived"].type))
    given = [_as_times(table["arrived"])] if has_times else []
    if replayed:
        columns["_arrived"] = pc.coalesce(*given, columns["ts"])
    elif given:
        columns[_CLAIMED] = pc.max_element_wise(*given, columns["ts"], skip_nulls=False)
    return columns


def _as_times(times: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_timestamp(times.type):  # epoch seconds
        times = pc.round(pc.multiply(times.cast(pa.float64()), 1e6)).cast(pa.int64())
    return times.cast(pa.timestamp("us"), safe=False)


def with_arrivals(rows: pa.Table, before: Mapping[str, float], after: Mapping[str, float]) -> pa.Table:
    """Impressions with `_arrived`, given their models' event times before and after the batch."""
    if "_arrived" in rows.column_names:
        return rows
    model = pc.index_in(rows["model"], pa.array(after)) if len(after) > 1 else None

    def of_rows(times: Mapping[str, float]) -> pa.Array:
        own = pa.array([round(max(times.get(name, 0), 0) * 1e6) for name in after], pa.timestamp("us"))
        return pa.repeat(own[0], len(rows)) if model is None else own.take(model)

    if _CLAIMED not in rows.column_names:
        return rows.append_column("_arrived", of_rows(after))
    claimed = pc.max_element_wise(rows[_CLAIMED], of_rows(before), skip_nulls=False)
    return rows.drop_columns(_CLAIMED).append_column("_arrived", pc.min_element_wise(claimed, of_rows(after)))


def with_click_arrivals(rows: pa.Table, before: Mapping[str, float], now: Mapping[str, float]) -> pa.Table:
    """Clicks with the `_arrived` that they claim, where that lies in the event time since the last batch of clicks."""
    if _CLAIMED not in rows.column_names:
        return rows
    claimed, rows = rows[_CLAIMED].cast(pa.int64()), rows.drop_columns(_CLAIMED)
    if not (moved := [model for model in now if now[model] != before.get(model)]):
        return rows
    start, end = min(before.get(model, 0) for model in moved), max(now[model] for model in moved)
    within = pc.and_(pc.greater_equal(claimed, round(start * 1e6)), pc.less_equal(claimed, round(end * 1e6)))
    return rows.append_column("_arrived", pc.if_else(within, claimed, None).cast(pa.timestamp("us")))


def microseconds(table: pa.Table) -> np.ndarray:
    return table["ts"].cast(pa.int64()).to_numpy()


def new_events(
    cursor: Cursor, table: pa.Table, kind: str, newest: float, staged: Sequence[pa.Table] = ()
) -> NDArray[np.bool_]:
    """Which rows are the first copy of an event that is neither stored nor `staged`. Those end at `newest`."""
    times = microseconds(table)
    new = _first_copies(table, kind, times)
    if (doubtful := new & (times <= newest * 1e6 + 1)).any():
        keys = ", ".join(KEYS[kind])
        stored = " UNION ALL ".join(
            f"SELECT {keys} FROM {kind} WHERE ts BETWEEN make_timestamp({start}) AND make_timestamp({end})"
            for start, end in _stretches(times[doubtful])
        )
        earliest = times[doubtful].min()
        if near := [each.select(KEYS[kind]) for each in staged if microseconds(each).max() >= earliest]:
            cursor.register("near", pa.concat_tables(near))
            stored += f" UNION ALL SELECT {keys} FROM near WHERE ts >= make_timestamp({earliest})"
        cursor.register("doubtful", _numbered(table, kind).filter(doubtful))
        new[cursor.execute(f"SELECT _row FROM ({stored}) JOIN doubtful USING ({keys})").fetchnumpy()["_row"]] = False
    return new


def _first_copies(table: pa.Table, kind: str, times: np.ndarray) -> NDArray[np.bool_]:
    """Only rows that share their time with another can be copies, and times are far quicker to compare than ids."""
    order = np.argsort(times, kind="stable")
    (ties,) = np.nonzero(np.diff(times[order]) == 0)
    first = np.ones(len(table), bool)
    first[order[ties]] = first[order[ties + 1]] = False
    tied = _numbered(table, kind).filter(~first)
    if pc.count_distinct(tied["id"]).as_py() == len(tied):
        return np.ones(len(table), bool)
    first[tied.group_by(KEYS[kind], use_threads=False).aggregate([("_row", "min")])["_row_min"].to_numpy()] = True
    return first


def _stretches(times: np.ndarray) -> Iterable[tuple[int, int]]:
    """A few ranges that cover the times, split at the widest gaps so that a straggler does not widen the search."""
    ordered = np.sort(times)
    gaps = np.diff(ordered)
    wide = np.flatnonzero(gaps > max(_STRETCH_GAP_US, (ordered[-1] - ordered[0]) // 50))
    cuts = np.sort(wide[np.argsort(gaps[wide])[1 - _MAX_STRETCHES :]])
    return zip(ordered[np.r_[0, cuts + 1]].tolist(), ordered[np.r_[cuts, -1]].tolist(), strict=True)


def _numbered(table: pa.Table, kind: str) -> pa.Table:
    return table.select(KEYS[kind]).append_column("_row", pa.array(np.arange(len(table))))


def add_columns(cursor: Cursor, names: Sequence[str]) -> None:
    for name in names:
        cursor.execute(f"ALTER TABLE impressions ADD COLUMN IF NOT EXISTS {quote(name)} VARCHAR")


def append(cursor: Cursor, table: pa.Table, kind: str, batch: int | None = None) -> None:
    """Without `batch`, the rows have their own `_batch`."""
    cursor.register("incoming", table)
    cursor.execute(
        f"INSERT INTO {kind} BY NAME SELECT *{'' if batch is None else f', {batch} AS _batch'} FROM incoming"
    )


def append_batches(cursor: Cursor, batches: Mapping[int, pa.Table]) -> None:
    """Impressions by their batches' numbers. DuckDB would compress rows twice that it gets in several chunks."""
    numbered = (rows.append_column("_batch", pa.repeat(batch, len(rows))) for batch, rows in batches.items())
    append(cursor, pa.concat_tables(numbered, promote_options="permissive").combine_chunks(), "impressions")
