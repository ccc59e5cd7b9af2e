"""The ratio of predicted to real clicks, and how far chance alone could move it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincc, betaincinv

from clickcal.calibration.segments import OVERALL, Floats
from clickcal.calibration.summary import Summary


def divide(top: ArrayLike, bottom: ArrayLike, otherwise: ArrayLike = np.nan) -> Floats:
    """top / bottom, or `otherwise` where the bottom is not above zero."""
    with np.errstate(all="ignore"):
        return np.where(np.greater(bottom, 0), np.divide(top, bottom), otherwise)


@dataclass(frozen=True)
class Ratios:
    """Expected and real clicks, one entry per segment.

    Clicks are taken to be binomial, after dividing clicks and impressions by `design` (the method of Korn and
    Graubard). That is exact for equal scores, right at zero clicks, and cautious where the scores differ.
    """

    impressions: Floats
    expected: Floats
    clicks: Floats
    design: Floats
    """The variance of `clicks - expected`, as a multiple of the binomial one."""

    @classmethod
    def of(cls, summary: Summary) -> "Ratios":
        return cls(
            summary.sums["impressions"],
            summary.expected,
            summary.sums["clicks"],
            _weight_effects(summary) * user_effects(summary),
        )

    def take(self, rows: ArrayLike) -> "Ratios":
        picked = np.asarray(rows)
        return Ratios(self.impressions[picked], self.expected[picked], self.clicks[picked], self.design[picked])

    @property
    def ratio(self) -> Floats:
        """Σ score / Σ clicks; NaN without clicks."""
        return divide(self.expected, self.clicks)

    @property
    def dispersion(self) -> Floats:
        """The variance of the clicks per expected click, for a calibrated model."""
        return self.design * np.maximum(1 - self.expected / self.impressions, 0.01)

    def _counts(self) -> tuple[Floats, Floats]:
        """As many independent clicks and non-clicks as would tell the same."""
        return self.clicks / self.design, np.maximum(self.impressions - self.clicks, 0) / self.design

    def rate_interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The Clopper–Pearson interval of the click rate."""
        hits, misses = self._counts()
        tail = (1 - level) / 2
        low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0.0)
        return low, np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1.0)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The interval of the ratio. Without clicks it has no upper end, which is then infinite."""
        low, high = self.rate_interval(level)
        mean_score = self.expected / self.impressions
        return divide(mean_score, high, 0.0), divide(mean_score, low, np.inf)

    def _rate_at(self, ratio: float | Floats) -> Floats:
        return np.minimum(self.expected / self.impressions / ratio, 1)

    def p_above(self, ratio: float | Floats) -> Floats:
        """The chance of so few clicks if the true ratio were `ratio`: small where it is really higher."""
        hits, misses = self._counts()
        return np.where(misses > 0, betaincc(hits + 1, misses, self._rate_at(ratio)), 1.0)

    def p_below(self, ratio: float | Floats) -> Floats:
        """The chance of so many clicks if the true ratio were `ratio`: small where it is really lower."""
        hits, misses = self._counts()
        return np.where(hits > 0, betainc(hits, misses + 1, self._rate_at(ratio)), 1.0)


def user_effects(summary: Summary) -> Floats:
    return np.array([summary.design_effects.get(segment, 1.0) for segment in summary.segments])


def _weight_effects(summary: Summary) -> Floats:
    """The design effect of sampling: 1 without weights, and w where every row has weight w.

    With w the mean weight of a click, m = Σ weight × score² / predicted and q = Σ weight² × score² / predicted, it is
    w + (q − w × m) / (1 − m). The second term is the noise in the predicted clicks, from sampled non-clicks.
    """
    sums = summary.sums
    if not summary.segments:
        return np.zeros(0)
    clicks, predicted = sums["clicks"], sums["predicted"]
    # Clicks that were expected but not seen have no weight of their own. They get that of the segment's rows, times
    # what a click weighs against such a row overall (far less, where only the non-clicks were sampled).
    row_weight = divide(sums["predicted_weights"], predicted, 1.0)
    overall = summary.segments.index(OVERALL)
    seen_weight = divide(sums["click_squares"], clicks, row_weight)
    unseen_weight = row_weight * divide(seen_weight[overall], row_weight[overall], 1.0)
    unseen = np.maximum(summary.expected - clicks, 0) + unseen_weight
    click_weight = (sums["click_squares"] + unseen * unseen_weight) / (clicks + unseen)

    m, q = (divide(sums[name], predicted, 0.0) for name in ("score_squares", "predicted_squares"))
    more_than_expected = np.clip(divide(clicks, summary.expected, 1.0), 1, 10)
    return click_weight + np.maximum(q - click_weight * m, 0) * more_than_expected / np.maximum(1 - m, 0.05)
