"""Sequential drift detection: a bank of CUSUM tests on click arrivals against expected arrivals.

Each test weighs a ratio at the edge of the allowed band against one further out, so a harmless offset inside the band
gathers no evidence, and the false alarm rate does not depend on how often the tests are read.
"""

import numpy as np
from scipy.special import xlogy

from clickcal.calibration.segments import Floats
from clickcal.times import HOUR, SLOT

THRESHOLD = 11.0
"""The evidence at which a test fires."""
_LOG_ODDS_TO_FIRE = np.array([9.0, 10.0, 14.0] * 2)
"""The log likelihood ratio that makes up that evidence. These give the tests about equal false alarm rates: the further
out a test looks, the less the band's width protects it from a calibrated model's noise."""
CEILING = 14.0
"""Evidence stops here, so that a long drift resolves as quickly as a short one."""
RESOLVED = 4.0
TESTS = 6
"""Three tests for scores that are too high, then three for scores that are too low."""
_WANDER = 1e-4
"""The variance of a real segment's hourly rate around its forecast (1%, squared), which no volume averages away."""


def evidence(expected: Floats, clicks: Floats, noise: Floats, tolerance: Floats) -> Floats:
    """What one slot adds to each test (`expected`'s last axis). `noise` is a count's variance over its mean."""
    margin = tolerance[..., None]
    far = np.concatenate([1 + 3 * margin, 1 + 5 * margin, np.maximum(2, 1 + 10 * margin)], axis=-1)
    edge = np.concatenate([1 + margin] * 3 + [1 - margin] * 3, axis=-1)
    other = np.concatenate([far, 1 / far], axis=-1)
    gain = clicks[..., None] * np.log(edge / other) - expected * (1 / other - 1 / edge)
    return gain * (THRESHOLD / _LOG_ODDS_TO_FIRE) / (noise[..., None] + _WANDER * expected * (HOUR / SLOT))


def led_by_largest(tests: Floats) -> Floats:
    """Hold down the tests of small drifts while a larger one fires: they would be the slowest to notice its repair."""
    sides = tests.reshape(-1, 2, TESTS // 2).copy()
    for larger, most in ((2, RESOLVED + 1), (1, RESOLVED + 4)):
        fires = sides[..., larger] >= THRESHOLD
        sides[fires, :larger] = np.minimum(sides[fires, :larger], most)
    return sides.reshape(tests.shape)


def strength(expected: Floats, clicks: Floats, noise: Floats, tolerance: Floats, *, high: bool) -> Floats:
    """The log likelihood ratio of a period's own ratio against the band's edge; zero unless it is past that edge."""
    at_edge = np.maximum(expected / (1 + tolerance if high else 1 - tolerance), 1e-12)
    past = clicks < at_edge if high else clicks > at_edge
    return np.where(past, xlogy(clicks, clicks / at_edge) - clicks + at_edge, 0) / noise


def roughness(expected: Floats, clicks: Floats, weight: Floats) -> Floats:
    """Two sums whose ratio is how much noisier than Poisson the clicks are, over series (rows) and slots (columns).

    Neighbouring slots are compared with each other, so a steady miscalibration is not mistaken for noise.
    """
    before, after = expected[:, :-1], expected[:, 1:]
    share = before / np.maximum(before + after, 1e-12)
    both = clicks[:, :-1] + clicks[:, 1:]
    usable = (np.minimum(before, after) >= weight[:, None]) & (both > 0)
    variance = both * share * (1 - share) * weight[:, None]
    chi_squares = (clicks[:, :-1] - both * share)[usable] ** 2 / variance[usable]
    return np.array([np.minimum(chi_squares, 25).sum(), usable.sum()], float)
