"""A segment's newest impressions, on which to try a map."""

from collections.abc import Sequence

import numpy as np

from clickcal.calibration.sample import Sample, coded
from clickcal.storage.events.traffic import StoredTraffic
from clickcal.storage.sql import literal, segment_sql

ROWS = 2000


def newest_rows(
    traffic: StoredTraffic, start: float, dimension: str, values: Sequence[str], columns: Sequence[str]
) -> Sample:
    """Raw scores and `columns`, without labels, of the rows since `start` that have one of a dimension's values."""
    segments = "".join(f", {segment_sql(name)} AS _{at}" for at, name in enumerate(columns))
    among = f"{segment_sql(dimension)} IN ({', '.join(map(literal, values)) or 'NULL'})"
    table = traffic.cursor.sql(
        f"SELECT score::DOUBLE AS score, weight::DOUBLE AS weight{segments} FROM impressions"
        f" WHERE {traffic.kept(start)} AND {among} ORDER BY ts DESC LIMIT {ROWS}"
    ).to_arrow_table()
    return Sample(
        table["score"].to_numpy(),
        np.zeros(len(table)),
        table["weight"].to_numpy(),
        {name: coded(table[f"_{at}"]) for at, name in enumerate(columns)},
    )
