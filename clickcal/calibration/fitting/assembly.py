"""From fitted effects to the terms of a map."""

from collections.abc import Iterable, Sequence

import numpy as np

from clickcal.calibration.fitting.effects import Curve, Effect
from clickcal.calibration.fitting.rows import Groups, Rows
from clickcal.calibration.maps import expit
from clickcal.calibration.segments import Floats
from clickcal.calibration.terms import Term

DECIMALS = 5
SMALLEST_CHANGE = 0.002
"""A segment whose logits would move less than this is left out, which keeps maps small and quick."""
LISTED_SEGMENTS = 50
"""The largest segments of a named dimension are listed even with no curve of their own, for `explain`."""


def terms_of(
    rows: Rows, effects: Sequence[Effect], named: Iterable[tuple[str, ...]], *, pivot: float, offset: float
) -> list[Term]:
    """A Platt term for each dimension that was named or moved, and an isotonic one where it has curves.

    `offset` is a known shift of all logits.
    """
    listed = dict.fromkeys([(), *named], LISTED_SEGMENTS)
    active = [effect for effect in effects if effect.active]
    raw, calibrated = (rows.sample.weight * expit(logits) for logits in (rows.raw, rows.logits))
    terms = []
    for columns in dict.fromkeys([*listed, *(effect.groups.columns for effect in active)]):
        groups = rows.groups(columns)
        corrections = groups.sum(calibrated) / (groups.sum(raw) + 1e-300)
        own = [effect for effect in active if effect.groups is groups]
        lines, curves = [e for e in own if not isinstance(e, Curve)], [e for e in own if isinstance(e, Curve)]
        nodes = np.array([pivot, *(rows.spread[0] + rows.spread[1] * np.array([-2, 2]))])
        heights = sum((line.at(nodes) for line in lines), np.full((groups.count, 3), 0.0 if columns else offset))
        terms.append(_term(rows, groups, nodes, heights, corrections, listed.get(columns, 0)))
        if curves:
            nodes = np.array([pivot, *curves[0].grid.nodes])
            heights = np.sum([curve.at(nodes) for curve in curves], axis=0)
            terms.append(_term(rows, groups, nodes, heights, corrections, 0))
    return [term for term in terms if len(term.offsets)]


def _term(rows: Rows, groups: Groups, nodes: Floats, heights: Floats, corrections: Floats, listed: int) -> Term:
    """The term with these heights at the pivot, which comes first, and at the other nodes."""
    moves = np.abs(heights[:, 1:]).max(axis=1) >= SMALLEST_CHANGE
    order = np.argsort(-groups.clicks, kind="stable")
    order = order[groups.support[order] > 0]
    chosen = order[moves[order] | (np.arange(len(order)) < listed)]
    heights = np.where(moves[chosen, None], heights[chosen], 0.0)
    examples = np.zeros(groups.count, np.intp)
    examples[groups.codes] = np.arange(len(groups.codes))
    columns = {name: rows.sample.segments[name] for name in groups.columns}
    return Term(
        values={
            name: tuple(column.values[code] for code in column.codes[examples[chosen]].tolist())
            for name, column in columns.items()
        },
        knots=nodes[2:-1],
        offsets=np.round(heights[:, 0], DECIMALS),
        slopes=np.round(np.diff(heights[:, 1:]) / np.diff(nodes[1:]), DECIMALS),
        clicks=np.round(groups.clicks[chosen], 2),
        corrections=np.round(corrections[chosen], 4),
    )
