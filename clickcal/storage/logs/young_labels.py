"""Allowing for the clicks that had not yet come when a click log ended.

An impression of age a at that time has shown its click with probability F(a), its `exposure`, where F is the
distribution of delays. So it predicts score × F(a) clicks. F is learned from the matched clicks, as in the service.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clickcal.calibration.sample import coded
from clickcal.calibration.segments import Floats
from clickcal.calibration.vocabulary import coded_column
from clickcal.storage.logs.cluster import AnyLog
from clickcal.storage.sql import Connection, add_up, gather
from clickcal.times import DAY

if TYPE_CHECKING:
    import pyarrow as pa

    from clickcal.calibration.delays import Delays

MIN_AWAITED_CLICKS = 4
"""A complete click log seems to await m more clicks with probability exp(-1 - m). Fewer than this show no cut."""
LATE_SHARE = 0.03
"""Delays are known if at most this share of clicks can lie in the later half of the delays that the log could show."""
MIN_EXPOSURE = 1e-6
"""Of a row that was clicked, which may be younger than any other click's delay."""
_LAST_CLICKS = 20
"""How many of the last clicks tell the gap between two."""
_SHARE_BINS = 10


class LabelDelays(NamedTuple):
    delays: "Delays"
    end: float
    """When the click log was cut: on average one gap after its last click. One that did not match may be a stray."""
    clicks: int
    settled: bool
    too_short: bool
    """Whether the log spans too little of a long window to show the delays, even if no click seems to be awaited."""

    def arrived(self, age: Floats) -> Floats:
        """F on the overall curve."""
        return self.delays.arrived(np.zeros(len(age), np.intp), age)


def learn_arrivals(connection: Connection, matches: str, columns: Sequence[str], window: float) -> LabelDelays | None:
    """From clicked rows with `ts`, `_click` and each column's `_segment_N`. `None` where there are none."""
    from clickcal.calibration.delays import estimate_delays

    segments = "".join(f", _segment_{place}" for place in range(len(columns)))
    table = connection.sql(f"SELECT epoch(ts), epoch(_click){segments} FROM {matches} ORDER BY _row").to_arrow_table()
    if not len(table):
        return None
    shown, clicked = (np.from_dlpack(table[at].combine_chunks()).astype(float) for at in (0, 1))  # without pandas
    last = np.sort(clicked)[-_LAST_CLICKS:]
    end = max(last[-1] + np.ptp(last) / len(last), shown.max())
    dimensions = {name: coded_column(coded(column)) for name, column in zip(columns, table.columns[2:], strict=True)}
    delays = estimate_delays(np.maximum(clicked - shown, 0), end - shown, dimensions, window=window)
    ages = end - shown
    settled = _is_settled(delays, ages, window)
    # A tail can pause and go on, so half of the window past its first day must be seen, as in the service. But events
    # that go on long after the last impression were not cut off with the impressions.
    too_short = not settled and ages.min() < ages.max() / 2 and ages.max() < (window - DAY) / 2
    return LabelDelays(delays, float(end), len(table), settled, bool(too_short))


def _is_settled(delays: "Delays", ages: Floats, window: float) -> bool:
    """Only clicks on old rows can show a long delay. If none of n does, its share may still be 3 / n."""
    span = ages.max()
    half, whole = delays.arrived(np.zeros(2, np.intp), np.array([span / 2, span]))
    late = 1 - half / max(whole, MIN_EXPOSURE) + 3 / np.count_nonzero(ages >= span / 2)
    return bool(span >= 0.9 * window or late <= LATE_SHARE)


def awaited_share(log: AnyLog, where: str, arrivals: LabelDelays) -> float:
    """The share of the rows' predicted clicks that is still to come, or 0 if the click log may well be complete."""
    age = f"({arrivals.end:.17e} - epoch(ts))"
    second = f"least(floor({age}), {np.ceil(arrivals.delays.edges[-1])})"
    terms = {"predicted": "weight * score", "ages": f"weight * score * {age}"}
    sums = log.connection.execute(
        add_up(log.relation, terms, {"second": second}, f"score > 0 AND {where}")
    ).fetchnumpy()
    predicted = np.asarray(sums["predicted"])
    due = predicted @ arrivals.arrived(np.asarray(sums["ages"]) / predicted)
    awaited = predicted.sum() - due
    return float(awaited / predicted.sum()) if awaited * arrivals.clicks > MIN_AWAITED_CLICKS * due else 0.0


def exposure(arrivals: Mapping[str, LabelDelays], columns: Mapping[str, "pa.Array"]) -> Floats:
    """Each row's F(age). `_awaited` is the outcome that it waits for, and null if it came with its label."""
    import pyarrow.compute as pc

    times = columns["ts"].cast("int64").to_numpy() / 1e6
    shares = np.ones(len(times))
    for outcome, (delays, end, *_) in arrivals.items():
        drivers = {
            name: coded_column(coded(columns[name])) for dimension in delays.drivers for name in dimension.split("+")
        }
        arrived = delays.arrived(delays.rows_of_impressions(drivers, len(times)), end - times)
        waits = pc.equal(columns["_awaited"], outcome).fill_null(False).to_numpy(zero_copy_only=False)
        shares[waits] = arrived[waits]
    return np.maximum(shares, MIN_EXPOSURE * columns["clicked"].to_numpy())


def lost_clicks(log: AnyLog, shown: str, clicks: str, arrivals: LabelDelays | None) -> float:
    """The unmatched clicks that probably belong to the log's impressions, over the clicks whose id is in `shown`.

    A click log usually also has clicks on impressions from before and after the log. Under steady traffic, a click at
    time t belongs to the log with probability P = F(t - first) - F(t - last). Among clicks with about the same P, the
    log should account for ΣP, and what the known clicks leave of that is lost. A known click counts by its impression's
    weight, so that sampling explains the clicks that it left out.
    """
    connection = log.connection
    found = connection.execute(
        f"SELECT epoch(ts) AS time, coalesce(weight, 0) AS known FROM {clicks}"
        f" LEFT JOIN (SELECT id, max(weight) AS weight FROM {shown} GROUP BY id) USING (id)"
    ).fetchnumpy()
    times, known = np.asarray(found["time"]), np.asarray(found["known"])
    if known.all() or not known.any():
        return 0.0
    ends = gather(log.relation, "SELECT min(ts) AS first, max(ts) AS last FROM _log")
    ((first, last),) = connection.execute(f"SELECT epoch(min(first)), epoch(max(last)) FROM {ends}").fetchall()
    arrived = arrivals.arrived if arrivals else lambda age: (age >= 0).astype(float)
    share = arrived(times - first) - arrived(times - last)
    bins = np.ceil(share * _SHARE_BINS).astype(np.intp) * 2 + (times > last)
    expected, counted, unmatched = (np.bincount(bins, each) for each in (share, known, known == 0))
    # Far more known clicks than expected: the click log has no clicks from outside, so none is explained by them.
    lost = np.where(counted > 2 * expected, counted, np.maximum(expected - counted, 0))
    return float(np.minimum(lost, unmatched).sum() / known.sum())
