"""Join clicks to their impressions, batch by batch, in whichever order the two arrive.

`matches` has a copy of each clicked impression, whose `clicked` stays as it was sent. `_click` is the click's own
time, and `_batch` is the batch by which both had arrived and were joined.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickcal.calibration.impressions import Hashes
from clickcal.storage.aggregates.click_join import RETRY_WINDOW, join_key_sql, match_clicks, retries, spellings_sql
from clickcal.storage.events.ingest import segment_columns
from clickcal.storage.sql import Connection, literal, quote
from clickcal.times import CLOCK_SKEW

_FEW_CONFLICTS = 10
_MOST_HASHES = 10_000_000
_KEY = join_key_sql()


class Joined(NamedTuple):
    """How far one model's impressions have been joined."""

    batch: int = 0
    max_event_time: float | None = None
    """The model's, at that batch."""
    last_unlabelled: float | None = None
    """The newest impression, up to then, that came without its label."""
    labelled_clicks: int = 0
    """Rows sent with `clicked` = 1."""
    conflicts: int = 0
    """Rows sent with `clicked` = 0 that got a click."""
    zero_is_label: bool = True
    """False once `clicked` = 0 has turned out to be a sender's default, so that such rows await clicks too."""

    @property
    def unlabelled(self) -> str:
        """The condition for the rows that await their clicks."""
        return "clicked IS NULL" if self.zero_is_label else "clicked IS NOT TRUE"

    @property
    def zero_looks_like_default(self) -> bool:
        return zero_is_default(self.conflicts, self.labelled_clicks)


def zero_is_default(conflicts: int, labelled_clicks: int) -> bool:
    """Whether more clicks came for rows sent with `clicked` = 0 than came as `clicked` = 1."""
    return conflicts > max(labelled_clicks, _FEW_CONFLICTS)


def timestamp(time: float) -> str:
    return f"make_timestamp({round(time * 1e6)})"


def join_clicks(
    cursor: Connection, model: str, done: Joined, batch: int, now: float, outcome: str, window: float
) -> Joined:
    """Go through the batches after `done` up to `batch`, at which the model's event time was `now`.

    Retries are marked, and the impressions newly found to be clicked are copied into `matches`.
    """
    own, new = f"model = {literal(model)}", f"_batch > {done.batch} AND _batch <= {batch}"
    events = f"outcome = {literal(outcome)}"
    [(first, last, labelled, last_unlabelled, first_click, last_click)] = cursor.execute(
        "FROM (SELECT epoch(min(ts)), epoch(max(ts)), bool_or(clicked),"
        f" epoch(max(ts) FILTER ({done.unlabelled} AND ts <= {timestamp(now)}))"
        f" FROM impressions WHERE {own} AND {new}),"
        f" (SELECT epoch(min(ts)), epoch(max(ts)) FROM clicks WHERE {events} AND {new})"
    ).fetchall()
    last_unlabelled = max(filter(None, (done.last_unlabelled, last_unlabelled)), default=None)
    joined = done._replace(batch=batch, max_event_time=now, last_unlabelled=last_unlabelled)
    if first is not None:
        _mark_retries(cursor, f"{own} AND _batch <= {batch}", new, first, last)
    if labelled:
        [(count,)] = cursor.execute(
            f"INSERT INTO matches BY NAME SELECT * REPLACE ({batch} AS _batch), ts AS _click"
            f" FROM impressions WHERE {own} AND {new} AND clicked AND NOT _retry"
        ).fetchall()
        joined = joined._replace(labelled_clicks=done.labelled_clicks + count)

    # The clicks that a new pair can hold: new ones, and those that were waiting for a new impression.
    times = [] if first_click is None else [first_click, last_click]
    times += [] if first is None else [first - CLOCK_SKEW, last + window]
    if not times:
        return joined
    clicks = f"{events} AND _batch <= {batch} AND ts BETWEEN {timestamp(min(times))} AND {timestamp(max(times))}"
    [(start, end)] = cursor.execute(f"SELECT epoch(min(ts)), epoch(max(ts)) FROM clicks WHERE {clicks}").fetchall()
    if start is None:
        return joined
    near = f"{own} AND ts BETWEEN {timestamp(start - window)} AND {timestamp(end + CLOCK_SKEW)}"
    return joined._replace(conflicts=joined.conflicts + _add_matches(cursor, near, clicks, batch, window))


def same_in_retries(segments: Iterable[str]) -> list[str]:
    """As SQL, what a retry shares with its impression besides the model, id and score."""
    return ["clicked IS TRUE", *map(quote, ("weight", "user", *segments))]


def repeated_hashes(hashes: Hashes) -> Hashes:
    """Those that occur more than once."""
    hashes = np.sort(hashes)
    return hashes[1:][hashes[1:] == hashes[:-1]]


def _mark_retries(cursor: Connection, stored: str, new: str, first: float, last: float) -> None:
    """Of an impression's copies, the first stored counts. Others may differ in `ts`, `served` and a default 0."""
    near = f"{stored} AND ts BETWEEN {timestamp(first - RETRY_WINDOW)} AND {timestamp(last + RETRY_WINDOW)}"
    if not (shared := _shared_ids(cursor, near)):
        return
    ids = f"SELECT id FROM impressions WHERE {stored} AND {new} AND {shared}"
    rows = f"(FROM impressions WHERE {near} AND id IN ({ids}))"
    same = same_in_retries(segment_columns(cursor.table("impressions").columns))
    found = cursor.sql(f"SELECT id, ts FROM {retries(rows, '_batch, ts', same)} WHERE {new}").to_arrow_table()
    if len(found):
        cursor.register("retried", found)
        cursor.execute(f"UPDATE impressions SET _retry = true WHERE {near} AND {new} AND (id, ts) IN (FROM retried)")


def _shared_ids(cursor: Connection, where: str) -> str | None:
    """A condition that holds wherever several of these impressions have one id; `None` if no two have.

    NumPy sorts the ids' hashes in a sixth of the time that DuckDB takes to join the ids, but cannot spill to disk.
    """
    query = f"SELECT hash(id) AS hash FROM impressions WHERE {where} LIMIT {_MOST_HASHES}"
    hashes = cursor.execute(query).fetchnumpy()["hash"]
    if len(hashes) == _MOST_HASHES:
        return "true"
    if not len(shared := repeated_hashes(hashes)):
        return None
    cursor.register("shared_ids", pa.table({"hash": shared}))
    return "hash(id) IN (FROM shared_ids)"


def _add_matches(cursor: Connection, near: str, clicks: str, batch: int, window: float) -> int:
    """Match the clicks that meet `clicks` with the impressions that meet `near`, and count the conflicts."""
    used = f"FROM matches WHERE {near} AND clicked IS NOT TRUE AND _click IN (SELECT ts FROM sent)"
    pairs = cursor.sql(
        f"""WITH sent AS (SELECT {_KEY} AS id, id AS _sent, ts, _batch FROM clicks WHERE {clicks}),
        unused AS MATERIALIZED (FROM sent ANTI JOIN (SELECT {_KEY} AS id, _click AS ts {used}) USING (id, ts)),
        named AS MATERIALIZED (
            SELECT model, id, ts FROM impressions WHERE {near} AND _batch <= {batch} AND NOT _retry
            AND id IN (SELECT unnest({spellings_sql("_sent")}) FROM unused)
        ),
        shown AS MATERIALIZED (SELECT model, {_KEY} AS id, id AS _stored, ts FROM named)
        FROM (
            SELECT min(_stored) AS id, ts, _click FROM {match_clicks("shown", "unused", window, "_batch, _click")}
            JOIN shown USING (id, ts) GROUP BY shown.id, ts, _click
        ) ANTI JOIN (SELECT id, ts FROM matches WHERE {near}) USING (id, ts)"""
    ).to_arrow_table()
    if not len(pairs):
        return 0
    cursor.register("pairs", pairs)
    # The other columns are fetched apart, since reading them for the whole attribution window would triple the search.
    oldest = f"make_timestamp({pc.min(pairs['ts']).value})"
    labels = cursor.execute(
        f"INSERT INTO matches BY NAME SELECT * REPLACE ({batch} AS _batch)"
        f" FROM (FROM impressions WHERE {near} AND ts >= {oldest}) JOIN pairs USING (id, ts) RETURNING clicked"
    ).fetchall()
    return labels.count((False,))
