"""A live window as the search for causes takes it."""

from clickcal.calibration.segments import Dimension, Segment
from clickcal.storage.aggregates.searchable import SAMPLE_ROWS, SampledLog
from clickcal.storage.events.traffic import SCORE_COLUMNS
from clickcal.storage.events.windows import WindowRows
from clickcal.storage.logs.log import RawColumn
from clickcal.storage.sql import column_names, literal, segment_sql

_MOST_ALERT_ROWS = 10_000_000
"""The jobs wait for the search of an alert's cause, and during a backfill the alert may have begun weeks ago."""


def sample_window(
    window: WindowRows, *, where: str = "true", alerted: Segment | None = None, limit: int = SAMPLE_ROWS
) -> SampledLog:
    """A live window, with conditions on the columns of an export.

    With an `alerted` segment, its rows are marked and time is not searched, since an alert has its own start. Of
    very many rows, only the newest are then searched.
    """
    if alerted is not None:
        window = window.newest(_MOST_ALERT_ROWS)
    traffic, relation = window.traffic, window.relation(where)
    hidden = ("id", "exposure", *["ts"] * (alerted is not None))
    raw = [
        RawColumn(name, SCORE_COLUMNS[window.scores] if name == "score" else name, name)
        for name in column_names(traffic.cursor, relation)
        if name not in hidden and not name.startswith("_")
    ]
    mark = "true"
    if alerted is not None:
        specs = {Dimension.parse(spec).name: spec for spec in traffic.dimensions}
        mark = f"{segment_sql(specs.get(alerted.dimension, alerted.dimension))} = {literal(alerted.value)}"
    return SampledLog(traffic.cursor, relation, raw, limit=limit, mark=mark)
