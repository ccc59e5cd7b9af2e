"""Name the segment at the root of a drift. One bad format also shifts every country that shows it."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from clickcal.alerts import drift
from clickcal.calibration.segments import Floats

_MOST_ROOTS = 8
_UNEXPLAINED = 0.25
"""A segment is explained once less than this share of its log ratio is left."""
_KEPT = 0.85
"""It is also explained once its evidence is under the threshold, and under this share of what it was."""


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
) -> tuple[int | None, float]:
    """The segment to alert on now that `suspect`'s test has fired, if any, and the ratio that others' drift gives it.

    Over the period in which the suspect gathered its evidence, `expected` holds each segment's expected clicks,
    `weights` each click's weight, and each row of `members` the segment that each click has in one dimension (one past
    the last for none). A segment is allowed for by scaling its clicks until its ratio is 1; every segment's
    expectation is then corrected by the mean scale of its own clicks. Firing segments go first, then whichever has
    the most evidence, until the suspect either is that segment or has lost its evidence.
    """

    def totals(values: Floats) -> Floats:
        return np.sum([np.bincount(row, values, len(expected) + 1)[:-1] for row in members], axis=0, dtype=float)

    def allow_for(segment: int) -> None:
        inside = (members == segment).any(axis=0)
        if inside.any():
            scaled[inside] *= expected[segment] / scaled[inside].sum()

    clicks, scaled = totals(weights), weights.copy()
    plain = drift.strength(expected, clicks, noise, tolerance, high=high)
    for segment in sorted((each for each in firing if plain[each] > 0), key=lambda each: -plain[each])[:_MOST_ROOTS]:
        allow_for(segment)

    explainer = None
    for _ in range(_MOST_ROOTS):
        # One average click is added, so that a segment without clicks is corrected as the whole is.
        typical = scaled.sum() / weights.sum() if weights.any() else 1
        scale = np.maximum((totals(scaled) + typical * noise) / (clicks + noise), 1e-12)  # scores may all be 0
        left = np.minimum(drift.strength(expected / scale, clicks, noise, tolerance, high=high), plain)
        log_ratio = np.log((expected[suspect] + noise[suspect]) / (clicks[suspect] + noise[suspect]))
        mostly_explained = np.log(scale[suspect]) * np.sign(log_ratio) > (1 - _UNEXPLAINED) * abs(log_ratio)
        if mostly_explained or left[suspect] <= min(drift.THRESHOLD, _KEPT * plain[suspect]):
            return explainer, float(scale[suspect])
        if (best := int(np.argmax(left))) == suspect:
            break
        allow_for(best)
        if explainer is None and best not in firing and eligible(best):
            explainer = best
    return suspect, 1.0
