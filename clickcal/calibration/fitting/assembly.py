"""From fitted effects to the terms of a map."""

import numpy as np

from clickcal.calibration.fitting.curves import Curve
from clickcal.calibration.fitting.rows import Groups, Rows
from clickcal.calibration.fitting.search import Search
from clickcal.calibration.maps import expit
from clickcal.calibration.segments import Floats
from clickcal.calibration.terms import Term

DECIMALS = 5
SMALLEST_CHANGE = 0.002
"""A segment whose logits would move less than this is left out, which keeps maps small and quick."""
LISTED_SEGMENTS = 50
"""The largest segments of a named dimension are listed even with no curve of their own, for `explain`."""


def terms_of(search: Search, *, pivot: float, offset: float) -> list[Term]:
    """A Platt term for each dimension that was named or moved, and an isotonic one where it has curves.

    `offset` is a known shift of all logits, which the rows started from.
    """
    rows, shifts = search.rows, search.shifts
    raw = rows.sample.weight * rows.sample.score
    calibrated = rows.sample.weight * expit(rows.logits - (shifts.bygone() if shifts else 0))
    ends = rows.spread[0] + rows.spread[1] * np.array([-2, 2])
    terms = []
    for groups in dict.fromkeys([*search.dimensions, *(effect.groups for effect in search.active)]):
        corrections = np.divide(groups.sum(calibrated), groups.sum(raw), np.ones(groups.count), where=groups.occupied)
        nodes = np.array([pivot, *ends])
        heights = np.full((groups.count, len(nodes)), 0.0 if groups.columns else offset)
        if shifts:
            heights += shifts.served(groups)[:, None]
        for effect in (effect for effect in search.active if effect.groups is groups):
            if isinstance(effect, Curve):
                bends = np.array([pivot, *effect.grid.nodes])
                terms.append(_term(rows, groups, bends, effect.at(bends), corrections, 0))
            else:
                heights += effect.at(nodes)
        terms.append(_term(rows, groups, nodes, heights, corrections, LISTED_SEGMENTS * (groups in search.dimensions)))
    return [term for term in terms if len(term.offsets)]


def values_of(rows: Rows, groups: Groups, segments: list[int]) -> dict[str, tuple[str, ...]]:
    """For each column of a dimension, its value in each of these segments."""
    columns = {name: rows.sample.segments[name] for name in groups.columns}
    examples = groups.examples[segments]
    return {name: tuple(values[code] for code in codes[examples].tolist()) for name, (codes, values) in columns.items()}


def _term(rows: Rows, groups: Groups, nodes: Floats, heights: Floats, corrections: Floats, listed: int) -> Term:
    """The term with these heights at the pivot, which comes first, and at the other nodes."""
    moves = np.abs(heights[:, 1:]).max(axis=1) >= SMALLEST_CHANGE
    order = np.argsort(-groups.clicks, kind="stable")
    order = order[groups.occupied[order]]
    chosen = order[moves[order] | (np.arange(len(order)) < listed)]
    heights = np.where(moves[chosen, None], heights[chosen], 0.0)
    return Term(
        values=values_of(rows, groups, chosen.tolist()),
        knots=nodes[2:-1],
        offsets=np.round(heights[:, 0], DECIMALS),
        slopes=np.round(np.diff(heights[:, 1:]) / np.diff(nodes[1:]), DECIMALS),
        clicks=np.round(groups.clicks[chosen], 2),
        corrections=np.round(corrections[chosen], 4),
    )
