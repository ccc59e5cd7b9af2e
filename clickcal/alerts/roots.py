"""Name the segment at the root of a drift. One bad format also shifts every country that shows it."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from clickcal.alerts import drift
from clickcal.calibration.segments import Floats

_MOST_ROOTS = 8


def find_root(
    suspect: int,
    *,
    high: bool,
    expected: Floats,
    weights: Floats,
    members: NDArray[np.intp],
    noise: Floats,
    tolerance: Floats,
    firing: Collection[int],
    eligible: Callable[[int], bool],
) -> int | None:
    """The segment to alert on, now that `suspect`'s test has fired; `None` if known drift explains it.

    Over the period since the suspect's test left zero, `expected` holds each segment's expected clicks, `weights` each
    click's weight, and each row of `members` the segment that each click has in one dimension (-1 for none).
    A segment is allowed for by reweighting its clicks until its ratio is 1. Firing segments go first, then whichever
    has the most evidence, until the suspect either is that segment or has lost its evidence.
    """
    weights = weights.copy()

    def totals(values: Floats) -> Floats:
        return np.bincount(members.ravel() + 1, np.tile(values, len(members)), len(expected) + 1)[1:]

    def strengths() -> Floats:
        clicks = totals(weights)
        inflation = np.maximum(totals(weights**2) * plain_clicks / np.maximum(clicks * plain_squares, 1e-12), 1)
        return drift.strength(expected, clicks, noise * inflation, tolerance, high=high)

    def allow_for(segment: int) -> None:
        inside = (members == segment).any(axis=0)
        if inside.any():
            weights[inside] *= expected[segment] / weights[inside].sum()

    plain_clicks, plain_squares = totals(weights), totals(weights**2)
    plain = strengths()
    for segment in sorted((each for each in firing if plain[each] > 0), key=lambda each: -plain[each])[:_MOST_ROOTS]:
        allow_for(segment)

    explainer = None
    for _ in range(_MOST_ROOTS):
        left = np.minimum(strengths(), plain)
        if left[suspect] <= min(drift.THRESHOLD, plain[suspect] / 2):
            return explainer
        best = int(np.argmax(left))
        if best == suspect:
            break
        allow_for(best)
        if explainer is None and best not in firing and eligible(best):
            explainer = best
    return suspect
