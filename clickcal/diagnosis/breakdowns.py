"""A finding's ratio along each of its columns, which shows where the error starts and ends."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from clickcal.calibration.ranges import range_name
from clickcal.calibration.ratios import Ratios
from clickcal.calibration.segments import Ints
from clickcal.diagnosis.cells import edges_of
from clickcal.diagnosis.conditions import Between, Condition, Missing, OneOf, rows_meeting
from clickcal.diagnosis.evidence import Evidence, Totals
from clickcal.diagnosis.results import Breakdown, Slice
from clickcal.diagnosis.rows import Numbers, SearchedRows
from clickcal.diagnosis.search import Cause
from clickcal.diagnosis.wording import edge_text, value_text

_SLICES = 8


def ratio_interval(totals: Totals, level: float = 0.95) -> tuple[float, float]:
    """The interval that reports give, with clicks counted in units of the dispersion."""
    low, high = Ratios(*(np.array([total]) for total in totals)).interval(level)
    return float(low[0]), float(high[0])


def breakdowns(cause: Cause, rows: SearchedRows, corrected: Evidence) -> list[Breakdown]:
    """The ratios are of the scores as they are. `corrected` gives their dispersions."""
    found, expected = [], rows.weight * rows.chance
    for place, condition in enumerate(cause.conditions):
        at = np.flatnonzero(rows_meeting(cause.conditions[:place] + cause.conditions[place + 1 :], len(rows)))
        slices = []
        for label, part in _parts(condition, at):
            if len(inside := at[part.holds(at)]):
                totals = corrected.totals(inside)._replace(expected=float(expected[inside].sum()))
                low, high = ratio_interval(totals)
                slices.append(
                    Slice(
                        label=label,
                        ratio=totals.expected / totals.clicks if totals.clicks else None,
                        low=low,
                        high=high if math.isfinite(high) else None,
                        clicks=totals.clicks,
                        in_finding=bool(cause.rows[inside].mean() > 0.5),
                    )
                )
        hourly = isinstance(condition.column, Numbers) and condition.column.unit == "hour"
        found.append(Breakdown(column="time of day" if hourly else condition.column.name, slices=slices))
    return found


def _parts(condition: Condition, at: Ints) -> Iterator[tuple[str, Condition]]:
    """The condition's own values or edges, and the column's largest values or its quantiles."""
    if isinstance(condition, OneOf):
        column = condition.column
        largest = np.argsort(-np.bincount(column.codes[at]), kind="stable")[:_SLICES].tolist()
        codes = tuple(dict.fromkeys([*condition.codes, *largest]))
        for code in codes:
            yield value_text(column.values[code]), OneOf(column, (code,))
        yield "(other values)", OneOf(column, codes, negated=True)
        return
    numbers = condition.column
    edges = edges_of(numbers, at, _SLICES)[slice(2, None, 3) if numbers.unit == "hour" else slice(None)]
    own = (condition.low, condition.high) if isinstance(condition, Between) else ()
    for low, high in itertools.pairwise(sorted({-math.inf, *edges.tolist(), *own, math.inf})):
        yield _range_label(numbers, low, high), Between(numbers, low, high)
    yield "missing", Missing(numbers)


def _range_label(column: Numbers, low: float, high: float) -> str:
    if column.unit == "number":
        return range_name(low, high)
    if column.unit == "hour":
        return f"{edge_text(column, low)} to {edge_text(column, high)}"
    if math.isinf(low) and math.isinf(high):
        return "any time"
    return f"before {edge_text(column, high)}" if math.isinf(low) else f"from {edge_text(column, low)}"
