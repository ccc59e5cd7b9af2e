"""The metric set, from sums. A metric that does not exist is NaN."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from clickcal.calibration.ratios import Ratios, divide
from clickcal.calibration.segments import Floats, Ints, band_of
from clickcal.calibration.summary import Bins

_ECE_EDGES = np.arange(1, 10) / 10


def entropy(rate: ArrayLike) -> Floats:
    """The log loss of predicting this click rate for every impression, where it is the true one."""
    rate = np.clip(rate, 0, 1)
    return entr(rate) + entr(1 - rate)


def losses(sums: Mapping[str, Floats]) -> dict[str, Floats]:
    """Log loss, Brier score and relative information gain, 1 − log loss / that of the segment's own click rate."""
    impressions = sums["impressions"]
    log_loss = np.maximum(divide(sums["miss_loss"] + sums["click_loss"], impressions), 0)
    return {
        "log_loss": log_loss,
        "brier": np.maximum(divide(sums["score_squares"] - 2 * sums["click_scores"] + sums["clicks"], impressions), 0),
        "rig": 1 - divide(log_loss, entropy(divide(sums["clicks"], impressions))),
    }


def auc(bins: Bins) -> float:
    """The chance that a click outscores a non-click, where two rows of one fine bin count as a tie."""
    misses = np.maximum(bins.impressions - bins.clicks, 0)
    return float(divide(bins.clicks @ (np.cumsum(misses) - misses / 2), bins.clicks.sum() * misses.sum()))


def ece(bins: Bins) -> float:
    """Σ |predicted − clicks| / impressions, over ten equal bins of the score."""
    gaps = np.bincount(np.searchsorted(_ECE_EDGES, bins.edge, side="right"), bins.predicted - bins.clicks)
    return float(divide(np.abs(gaps).sum(), bins.impressions.sum()))


def by_band(bins: Bins, click_unit: float, miss_units: float) -> tuple[Ints, Ratios]:
    """The occupied bands and their sums: a reliability table."""
    bands, band = np.unique(band_of(bins.edge), return_inverse=True)
    impressions, predicted, clicks = (np.bincount(band, column).astype(float) for column in bins[1:])
    return bands, Ratios(impressions, predicted, clicks, np.full(len(bands), click_unit), miss_units)


class Estimate(NamedTuple):
    value: float
    error: float
    """The standard error."""


def skill(bins: Bins, design: float) -> Estimate:
    """The relative information gain of the bins' mean scores, with its standard error. It needs clicks and misses."""
    impressions, clicks = bins.impressions.sum(), bins.clicks.sum()
    rate, score = clicks / impressions, np.clip(bins.predicted / bins.impressions, 1e-15, 1 - 1e-15)
    gains = np.r_[np.log(score / rate), np.log((1 - score) / (1 - rate))]
    counts = np.r_[bins.clicks, np.maximum(bins.impressions - bins.clicks, 0)]
    mean = counts @ gains / impressions
    error = np.sqrt(design * (counts @ (gains - mean) ** 2)) / impressions
    return Estimate(float(mean / entropy(rate)), float(error / entropy(rate)))
