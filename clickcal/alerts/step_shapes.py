"""What kind of change the clicks show: a step or a trend, and everywhere or in some segments."""

import math
from typing import NamedTuple

import numpy as np

from clickcal.alerts.history import History, deviance
from clickcal.calibration.segments import Floats
from clickcal.calibration.tracking.segment_index import WHOLE, SegmentIndex

FASTEST_TREND = 0.08 / 12
"""A change of up to this much a bin is gradual."""


class Part(NamedTuple):
    """Some segments of one dimension, and the size of their step."""

    dimension: str
    size: float


def factor_evidence(clicks: Floats, expected: Floats, factor: Floats | float) -> Floats:
    """The log likelihood ratio of `factor` times the expected clicks against the expected ones."""
    return clicks * np.log(factor) - expected * (factor - 1)


def abruptness(clicks: Floats, fitted: Floats, bins: slice) -> float:
    """The log likelihood of a step over these bins, less that of the best trend which sets in up to 12 h before."""
    near = slice(max(bins.start - 144, 0), None)
    excess, fitted = (clicks - fitted)[near], fitted[near]
    ramps = np.maximum(np.arange(len(fitted)) - np.arange(0, len(fitted), 3)[:, None], 0)
    pull, information = ramps @ excess, ramps**2 @ fitted + 1e-12
    slope = np.clip(pull / information, -FASTEST_TREND, FASTEST_TREND)
    own = slice(bins.start - near.start, bins.stop - near.start)
    step = excess[own].sum() ** 2 / (2 * fitted[own].sum() + 1e-12)
    return float(step - (slope * pull - slope**2 * information / 2).max())


def stepped_part(history: History, index: SegmentIndex, bins: slice, size: float, unit: float) -> Part | None:
    """The dimension in a part of which a larger step explains the clicks better than a step of the whole does."""
    clicks, fitted = history.clicks[bins].sum(axis=0), history.fitted[bins].sum(axis=0)
    names = np.array([each and each.dimension for each in index.segments])
    whole, tracked = deviance(clicks[WHOLE], fitted[WHOLE]) / unit, index.is_tracked & (fitted > 0)
    best, part = whole + np.maximum(1, 0.02 * whole), None
    for name in sorted(set(names[tracked]) - {names[WHOLE]}):
        own = tracked & (names == name)
        count, expected = clicks[own], fitted[own]
        worst = (deviance(count, expected) * (np.sign(count - expected) == np.sign(size))).argmax()
        factors = np.array([(count[worst] + 0.5) / (expected[worst] + 0.5), max(2 * math.exp(size) - 1, 0.02)])
        gains = factor_evidence(count, expected, factors[:, None]) / unit
        shares = np.array([1 / (len(count) + 1), 0.5])[:, None, None]
        each = np.logaddexp(np.log1p(-shares), np.log(shares) + gains).sum(axis=2)
        if (evidence := np.logaddexp.reduce(each.ravel()) - math.log(each.size)) > best:
            best, part = evidence, Part(name, abs(math.log(factors[each.max(axis=0).argmax()])))
    return part
