"""What a refit takes from the current map: which rows it saw, what it found, and terms that it knows better."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clickcal.calibration.maps import Calibrator
from clickcal.calibration.sample import Sample
from clickcal.calibration.terms import Term

THINNED = 0.8
"""A window with less than this share of the clicks that a correction was learnt from cannot replace it."""
WELL_KNOWN_CLICKS = 200
SEGMENTS_CHECKED = 20
MAX_KEPT_KNOTS, MAX_KEPT_TERMS = 96, 200


class Memory(NamedTuple):
    """The entries that a refit leaves in `fitted_on` for the next one."""

    through: float
    effects: list[str]
    shift_times: list[float]

    @classmethod
    def of(cls, calibrator: Calibrator) -> "Memory":
        """A map from elsewhere has seen none of the window, and may hold anything under these names."""
        fitted_on = calibrator.fitted_on
        [through] = _only(float, [fitted_on.get("through")]) or [-math.inf]
        return cls(through, _only(str, fitted_on.get("effects")), _only(float, fitted_on.get("shift_times")))


def _only(kind: type, items: Any) -> list[Any]:
    return [item for item in items if isinstance(item, kind)] if isinstance(items, list) else []


def worth_keeping(current: Calibrator, sample: Sample) -> Calibrator | None:
    """The part of the current map to build on, if it was learnt from clearly more clicks than the window holds.

    That is so for a map uploaded from a long log, and after a hole in a segment's traffic. A fit from nothing
    would lose their corrections for want of evidence.
    """
    knots = {knot for term in current.terms for knot in term.knots}
    if (
        len(knots) > MAX_KEPT_KNOTS
        or len(current.terms) > MAX_KEPT_TERMS
        or set(current.columns) - set(sample.segments)
    ):
        return None
    clicks = sample.take(sample.clicked > 0)
    for terms in ([term for term in current.terms if term.kept], current.terms):
        if any(_outweighs(term, clicks) for term in terms):
            return Calibrator([replace(term, kept=True) for term in terms], current.pivot)
    return None


def _outweighs(term: Term, clicks: Sample) -> bool:
    known = np.flatnonzero(term.moves & (term.clicks >= WELL_KNOWN_CLICKS))
    for segment in known[:SEGMENTS_CHECKED]:
        inside = np.ones(len(clicks), bool)
        for column, values in term.values.items():
            codes, present = clicks.segments[column]
            inside &= codes == (present.index(values[segment]) if values[segment] in present else -1)
        if clicks.weight @ inside < THINNED * term.clicks[segment]:
            return True
    return False
